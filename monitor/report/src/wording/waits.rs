//! The waits of a deadlock or an inversion: what each thread holds, what it waits for, and who has that.

use racewatch_model::Tid;
use racewatch_model::report::{Action, Event, Finding, Kind, Object, ObjectKind};

use super::event::{object, objects};

pub const UNSEEN: &str = "exited, or not seen";

/// One wait, and the locks that its thread holds meanwhile.
pub struct Link<'a> {
    pub wait: &'a Event,
    held: Vec<&'a Object>,
}

impl<'a> Link<'a> {
    fn new(wait: &'a Event, earlier: &'a [Event]) -> Self {
        // One thread can supply several nestings of an inversion, so only what it took since its last wait counts.
        let own = earlier.iter().rev().filter(|event| event.thread == wait.thread);
        let taken = own.take_while(|event| event.action == Action::Acquire).filter_map(|event| event.object.as_ref());
        let mut held: Vec<_> = taken.filter(|lock| !wait.holding.contains(lock)).collect();
        held.reverse();
        held.dedup();
        held.extend(&wait.holding);
        Self { wait, held }
    }

    /// `holds mutex pool`
    pub fn holds(&self) -> Option<String> {
        objects(self.held.iter().copied()).map(|locks| format!("holds {locks}"))
    }

    fn holds_what(&self, other: &Link) -> bool {
        other.wait.object.as_ref().is_some_and(|wanted| self.held.iter().any(|lock| lock.name == wanted.name))
    }

    pub fn blocks(&self, other: &Link) -> bool {
        let named = &other.wait.blocked_by;
        if named.is_empty() { self.holds_what(other) } else { named.contains(&self.wait.thread) }
    }
}

/// The waits, each followed by one that blocks it where there is one.
fn chain(finding: &Finding) -> Vec<Link<'_>> {
    let events = &finding.events;
    // In an inversion nobody need have waited: a thread's last acquisition is where it could.
    let could_wait = |index: usize| {
        let mut later = events[index + 1..].iter();
        finding.kind == Kind::LockOrderInversion && later.all(|event| event.thread != events[index].thread)
    };
    let waits = events.iter().enumerate().filter(|&(index, event)| event.action == Action::Wait || could_wait(index));
    let mut links: Vec<_> = waits.map(|(index, wait)| Link::new(wait, &events[..index])).collect();
    for placed in 1..links.len() {
        let next = links[placed..].iter().position(|link| link.blocks(&links[placed - 1]));
        links[placed..=placed + next.unwrap_or(0)].rotate_right(1);
    }
    links
}

pub struct Waits<'a> {
    pub links: Vec<Link<'a>>,
    finding: &'a Finding,
}

impl<'a> Waits<'a> {
    /// None for the kinds that are not about threads waiting for one another.
    pub fn of(finding: &'a Finding) -> Option<Self> {
        finding.kind.is_cycle().then(|| Self { links: chain(finding), finding })
    }

    pub fn close_a_circle(&self) -> bool {
        self.links.iter().zip(self.links.iter().cycle().skip(1)).all(|(link, next)| next.blocks(link))
    }

    pub fn verb(&self) -> &'static str {
        if self.finding.kind == Kind::Deadlock { "waits" } else { "may wait" }
    }

    /// `waits for mutex pool, held by thread 4712`
    pub fn sentence(&self, link: &Link) -> String {
        let wanted = link.wait.object.as_ref().map(|wanted| format!(" for {}", object(wanted)));
        format!("{}{}{}", self.verb(), wanted.unwrap_or_default(), self.blame(link).unwrap_or_default())
    }

    fn blockers(&self, link: &Link) -> Vec<Tid> {
        if !link.wait.blocked_by.is_empty() {
            return link.wait.blocked_by.clone();
        }
        self.links.iter().filter(|other| other.blocks(link)).map(|other| other.wait.thread).collect()
    }

    /// What the blockers are to the wait. None for a join, whose object is its blocker.
    pub fn relation(&self, link: &Link) -> Option<&'static str> {
        // A reader can be kept out by a writer that only waits for the lock itself.
        let is_queued = |thread: Tid| {
            let name = |link: &Link| link.wait.object.as_ref().map(|wanted| wanted.name.clone());
            let reads = link.wait.object.as_ref().is_some_and(|wanted| wanted.kind == ObjectKind::ReadLock);
            let queues =
                |other: &Link| other.wait.thread == thread && name(other) == name(link) && !other.holds_what(link);
            reads && thread != link.wait.thread && self.links.iter().any(queues)
        };
        match link.wait.object.as_ref().map(|wanted| wanted.kind) {
            Some(ObjectKind::Thread) => None,
            Some(ObjectKind::Condition) => Some("to be signalled by"),
            None => Some("blocked by"),
            _ if self.blockers(link).into_iter().any(is_queued) => Some("queued behind"),
            _ => Some("held by"),
        }
    }

    /// `, held by thread 4712`
    fn blame(&self, link: &Link) -> Option<String> {
        let finding = self.finding;
        let name = |&thread: &Tid| match thread {
            _ if thread == link.wait.thread && finding.kind == Kind::Deadlock => "this same thread".to_owned(),
            _ if finding.events.iter().any(|event| event.thread == thread) => format!("thread {thread}"),
            _ => format!("thread {thread} ({UNSEEN})"),
        };
        let names = self.blockers(link).iter().map(name).reduce(|list, next| format!("{list} and {next}"))?;
        Some(format!(", {} {names}", self.relation(link)?))
    }
}
