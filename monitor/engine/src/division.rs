//! Divides the candidates among the hosts of a fleet. Each host favours those in its lease, and still gets to all the
//! others, so a lease that is wrong or hostile costs time and nothing else.

use racewatch_model::{Lease, ModuleId, Site};

use crate::candidate::Subject;

/// How the turns are shared between a host's own candidates and all the others, were they alike.
const OWN_SHARE: f32 = 0.9;
/// In a large fleet a lease holds a few candidates at most, and they do not need most of a host's budget.
const MOST_FAVOUR: f32 = 256.0;
/// Hosts with the same lessons would take candidates of equal weight in the same order.
const JITTER: f32 = 0.1;

#[derive(Default)]
pub(crate) struct Division {
    pub leases: Vec<(ModuleId, Lease)>,
    /// This host's own.
    pub salt: u64,
}

/// SplitMix64's finaliser. All hosts of a fleet must agree on it.
fn scatter(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

impl Division {
    /// What the candidate's weight is multiplied by when turns are dealt. On average it is at most 1.
    pub fn favour(&self, subject: Subject) -> f32 {
        let Some((lease, name)) = self.lease(subject) else { return 1.0 };
        let hosts = lease.hosts as f32;
        let favour = match lease.covers(scatter(name)) {
            true => (OWN_SHARE * hosts).min(MOST_FAVOUR),
            false => (1.0 - OWN_SHARE) * hosts / (hosts - 1.0),
        };
        favour * (1.0 - JITTER * f32::from(scatter(name ^ self.salt) as u16) / f32::from(u16::MAX))
    }

    /// The lease that decides, and a name for the candidate that is the same on every host.
    fn lease(&self, subject: Subject) -> Option<(Lease, u64)> {
        let of = |site: Site| Some((self.leases.iter().find(|(module, _)| *module == site.module)?.1, site.address.0));
        let found = match subject {
            // All the partners of one write go to one host, as each watch also tells how often the write comes by.
            Subject::Pair((site, _), _) | Subject::Scout(site) | Subject::Nesting(site) => of(site),
            // Modules are loaded at whole pages. The build that the fewest hosts run is the service's own.
            Subject::Word(word) => {
                self.leases.iter().map(|(_, lease)| (*lease, word.offset % 4096)).min_by_key(|(lease, _)| lease.hosts)
            }
            Subject::Guarded(_) => None,
        };
        found.filter(|(lease, _)| lease.hosts > 1 && lease.seat < lease.hosts)
    }
}

#[cfg(test)]
mod tests {
    use racewatch_model::FileAddr;

    use super::*;

    fn favours(seat: u32, hosts: u32) -> Vec<f32> {
        let division = Division { leases: vec![(ModuleId(3), Lease { seat, hosts })], salt: seat.into() };
        let subject = |n: u64| Subject::Scout(Site { module: ModuleId(3), address: FileAddr(0x1000 + 16 * n) });
        (0..4000).map(|n| division.favour(subject(n))).collect()
    }

    #[test]
    fn each_candidate_has_one_host_and_the_parts_are_even() {
        for hosts in [2, 3, 8, 40] {
            let all: Vec<_> = (0..hosts).map(|seat| favours(seat, hosts)).collect();
            assert!((0..4000).all(|n| all.iter().filter(|host| host[n] > 1.0).count() == 1));
            let mut parts = all.iter().map(|host| host.iter().filter(|&&favour| favour > 1.0).count() as u32 * hosts);
            assert!(parts.all(|part| (2800..5200).contains(&part)), "{hosts}");
        }
    }

    #[test]
    fn no_lease_starves_a_candidate() {
        for (seat, hosts) in [(0, 0), (0, 1), (9, 2), (1, 2), (7, 100), (u32::MAX - 1, u32::MAX), (u32::MAX, u32::MAX)]
        {
            let favours = favours(seat, hosts);
            assert!(favours.iter().all(|favour| (0.08..=MOST_FAVOUR).contains(favour)), "{seat} of {hosts}");
            assert!(favours.iter().sum::<f32>() < 1.5 * 4000.0, "{seat} of {hosts}");
        }
    }
}
