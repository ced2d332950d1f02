//! Which hosts there are and what they run, and from that the leases.
//!
//! A lease is a host's place in the list of those that watch a build. It is computed and never stored, so replicas that
//! know the same hosts hand out parts that fit together, and a host that falls silent has nothing to give back.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use racewatch_daemon::fleet::wire::{self, Presence};
use racewatch_model::{BuildId, Lease};
use racewatch_store::Build;

/// A host whose services have all been heard of from others for this many milliseconds longer has left the fleet.
const OUTLIVED: u64 = 15 * 60 * 1000;
/// A service that nobody speaks of keeps its last hosts, and so its findings, for this long.
pub const REMEMBERED: u64 = 7 * 24 * 3600 * 1000;
/// No request is under way for this many milliseconds, so an older stamp then means that a host's clock was set back.
pub const LONGEST_DELAY: u64 = 300_000;
const MAX_HOSTS: usize = 100_000;
/// Each has its series in the metrics.
const MAX_SERVICES: usize = 2000;
/// As JSON.
const MAX_BYTES: usize = 512 << 20;

/// A host, as its last dispatch showed it. Times are milliseconds.
#[derive(Debug)]
pub struct Member {
    pub stamp: u64,
    pub seen: u64,
    /// When its leases end.
    pub expires: u64,
    pub services: Vec<Presence>,
    pub bytes: usize,
}

/// Stands for one service on one host. Its order is the same on every replica.
type Seat = u64;

#[derive(Default)]
pub struct Roster {
    /// Each with whether it has its seats.
    members: HashMap<String, (Arc<Member>, bool)>,
    /// By build ID, sorted.
    seats: HashMap<String, Vec<Seat>>,
    /// When each service was last heard of.
    services: BTreeMap<String, u64>,
    bytes: usize,
    /// When a host last began or ceased to watch a build.
    pub stirred: u64,
}

fn seat(host: &str, service: &str) -> Seat {
    u64::from_str_radix(&wire::digest(format!("{host}\n{service}").as_bytes())[..16], 16).unwrap_or_default()
}

impl Member {
    fn watched(&self) -> impl Iterator<Item = &BTreeSet<Build>> {
        self.services.iter().filter(|it| it.is_watching).map(|it| &it.builds)
    }

    fn seats(&self, host: &str) -> impl Iterator<Item = (&Presence, Seat)> {
        self.services.iter().filter(|it| it.is_watching).map(move |it| (it, seat(host, &it.name)))
    }
}

impl Roster {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_behind(&self, host: &str, stamp: u64, seen: u64) -> bool {
        let is_older = |known: &Member| (known.stamp, known.seen) < (stamp, seen) || known.seen + LONGEST_DELAY < seen;
        self.members.get(host).is_none_or(|(known, _)| is_older(known))
    }

    /// What there would be too many of with this member.
    pub fn excess(&self, host: &str, member: &Member) -> Option<String> {
        let known = self.members.get(host).map(|(known, _)| known.bytes);
        let new_services = member.services.iter().filter(|it| !self.services.contains_key(&it.name)).count();
        match () {
            _ if known.is_none() && self.len() >= MAX_HOSTS => Some(format!("{MAX_HOSTS} hosts")),
            _ if new_services > MAX_SERVICES.saturating_sub(self.services.len()) => {
                Some(format!("{MAX_SERVICES} services"))
            }
            _ if member.bytes > known.unwrap_or(0).max(MAX_BYTES.saturating_sub(self.bytes)) => {
                Some(format!("{} MB of builds", MAX_BYTES >> 20))
            }
            _ => None,
        }
    }

    pub fn enter(&mut self, host: &str, member: Arc<Member>) {
        if !self.is_behind(host, member.stamp, member.seen) {
            return;
        }
        let known = self.members.get(host).filter(|(_, is_seated)| *is_seated);
        if !known.into_iter().flat_map(|(known, _)| known.watched()).eq(member.watched()) {
            self.stirred = self.stirred.max(member.seen);
        }
        self.remove(host);
        for (presence, seat) in member.seats(host) {
            for build in &presence.builds {
                let seats = self.seats.entry(build.id.clone()).or_default();
                seats.binary_search(&seat).err().into_iter().for_each(|place| seats.insert(place, seat));
            }
        }
        for presence in &member.services {
            let heard = self.services.entry(presence.name.clone()).or_default();
            *heard = member.seen.max(*heard);
        }
        self.bytes += member.bytes;
        self.members.insert(host.into(), (member, true));
    }

    fn unseat(&mut self, host: &str) {
        let Some((member, is_seated @ true)) = self.members.get_mut(host) else { return };
        *is_seated = false;
        for (presence, seat) in member.seats(host) {
            for build in &presence.builds {
                let Some(seats) = self.seats.get_mut(&build.id) else { continue };
                seats.binary_search(&seat).into_iter().for_each(|place| _ = seats.remove(place));
                if seats.is_empty() {
                    self.seats.remove(&build.id);
                }
            }
        }
    }

    fn remove(&mut self, host: &str) {
        self.unseat(host);
        self.bytes -= self.members.remove(host).map_or(0, |(member, _)| member.bytes);
    }

    /// Ends the leases of hosts that are late, and forgets those that have left.
    pub fn expire(&mut self, now: u64) {
        let is_outlived = |member: &Member, service: &Presence| {
            self.services.get(&service.name).is_some_and(|heard| *heard > member.seen + OUTLIVED)
        };
        let late = self.members.iter().filter(|(_, (member, _))| member.expires <= now);
        let due = late.filter_map(|(host, (member, is_seated))| {
            let has_left = now > member.seen + REMEMBERED || member.services.iter().all(|it| is_outlived(member, it));
            (has_left || *is_seated).then(|| (host.clone(), has_left))
        });
        for (host, has_left) in due.collect::<Vec<_>>() {
            if has_left { self.remove(&host) } else { self.unseat(&host) }
        }
        self.services.retain(|_, heard| now <= *heard + REMEMBERED);
    }

    /// By service. A build that only one watches needs none.
    pub fn leases(&self, host: &str, member: &Member) -> BTreeMap<String, BTreeMap<BuildId, Lease>> {
        let lease = |id: &String, seat| {
            let seats = self.seats.get(id).filter(|seats| seats.len() > 1)?;
            let lease = Lease { seat: seats.binary_search(&seat).ok()? as u32, hosts: seats.len() as u32 };
            Some((BuildId(id.clone()), lease))
        };
        let of_service = |(presence, seat): (&Presence, Seat)| {
            (presence.name.clone(), presence.builds.iter().filter_map(|build| lease(&build.id, seat)).collect())
        };
        member.seats(host).map(of_service).collect()
    }

    /// A copy that can be read at leisure.
    pub fn fleet(&self) -> Fleet {
        Fleet { members: self.members.values().cloned().collect(), heard: self.services.clone() }
    }
}

pub struct Fleet {
    members: Vec<(Arc<Member>, bool)>,
    heard: BTreeMap<String, u64>,
}

/// One service, over all its hosts.
#[derive(Default)]
pub struct Deployment<'a> {
    pub builds: BTreeSet<&'a Build>,
    /// On the hosts that watch it now.
    pub watched: Vec<&'a Presence>,
}

impl Fleet {
    pub fn services(&self) -> BTreeMap<&str, Deployment<'_>> {
        let mut services: BTreeMap<_, _> = self.heard.keys().map(|name| (&**name, Deployment::default())).collect();
        for (member, is_seated) in &self.members {
            for presence in &member.services {
                let is_recent = self.heard.get(&presence.name).is_some_and(|heard| *heard <= member.seen + OUTLIVED);
                let Some(service) = services.get_mut(&*presence.name).filter(|_| is_recent) else { continue };
                service.builds.extend(&presence.builds);
                service.watched.extend((*is_seated && presence.is_watching).then_some(presence));
            }
        }
        services
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(build: &str, seen: u64) -> Arc<Member> {
        let builds = [Build::new("/bin/shop", build.into())].into();
        let services = vec![Presence { name: "shop".into(), builds, is_watching: true, ..Presence::default() }];
        Arc::new(Member { stamp: seen, seen, expires: seen + 100, services, bytes: 1 })
    }

    #[test]
    fn replicas_that_hear_in_any_order_hand_out_each_part_once() {
        for seed in 0..30 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut heard: Vec<_> = (0..150)
                .map(|time| (rng.u8(..40).to_string(), member(if rng.bool() { "aa" } else { "bb" }, time)))
                .collect();
            let latest: BTreeMap<_, _> = heard.iter().cloned().collect();
            let replicas = [(); 2].map(|()| {
                let mut roster = Roster::default();
                rng.shuffle(&mut heard);
                heard.iter().for_each(|(host, member)| roster.enter(host, member.clone()));
                roster.expire(200);
                roster
            });
            let mut parts: BTreeMap<BuildId, Vec<Lease>> = BTreeMap::new();
            for (host, member) in &latest {
                let leases = replicas[rng.usize(..2)].leases(host, member).into_values().flatten();
                let had = leases.map(|(build, lease)| parts.entry(build).or_default().push(lease)).count();
                assert_eq!(had == 1, member.expires > 200, "{seed}");
            }
            for mut leases in parts.into_values() {
                leases.sort_by_key(|lease| lease.seat);
                let hosts = leases.len() as u32;
                assert!(leases.into_iter().eq((0..hosts).map(|seat| Lease { seat, hosts })), "{seed}");
            }
        }
    }

    #[test]
    fn a_build_runs_until_its_hosts_are_outlived_by_others() {
        let mut roster = Roster::default();
        let mut running = |news: Option<(&str, &str)>, now| {
            news.into_iter().for_each(|(host, build)| roster.enter(host, member(build, now)));
            roster.expire(now);
            let fleet = roster.fleet();
            fleet.services().values().flat_map(|it| &it.builds).map(|build| build.id.clone()).collect::<Vec<_>>()
        };
        running(Some(("old", "aa")), 0);
        assert_eq!(running(Some(("new", "bb")), 1000), ["aa", "bb"]);
        assert_eq!(running(None, 10 * OUTLIVED), ["aa", "bb"]);
        assert_eq!(running(Some(("new", "bb")), 11 * OUTLIVED), ["bb"]);
        assert!(running(None, 2 * REMEMBERED).is_empty());
    }
}
