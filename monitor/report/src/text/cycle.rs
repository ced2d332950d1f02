//! A deadlock or an inversion, drawn: what each thread holds, what it waits for, and who has that.

use racewatch_model::Tid;
use racewatch_model::report::{Action, Event, Finding, Kind, Object, ObjectKind};

use super::event::{Teller, object, objects};
use super::{FAINT, STRONG, stack};

/// One wait, and the locks that its thread holds meanwhile.
struct Link<'a> {
    wait: &'a Event,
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

    fn holds_what(&self, other: &Link) -> bool {
        other.wait.object.as_ref().is_some_and(|wanted| self.held.iter().any(|lock| lock.name == wanted.name))
    }

    fn blocks(&self, other: &Link) -> bool {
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

/// The line down the left side is drawn only when the waits do close a circle.
pub(super) fn cycle(finding: &Finding, teller: Teller) -> Vec<String> {
    let links = chain(finding);
    let verb = if finding.kind == Kind::Deadlock { "waits" } else { "may wait" };
    let mut rows = Vec::new();
    for link in &links {
        let holds = objects(link.held.iter().copied()).map(|locks| format!(" holds {locks}"));
        rows.push(teller.style.paint(STRONG, teller.thread(link.wait)) + &holds.unwrap_or_default());
        let wanted = link.wait.object.as_ref().map(|wanted| format!(" for {}", object(wanted)));
        let blame = blame(link, &links, finding).unwrap_or_default();
        rows.push(format!("  {verb}{}{blame}", wanted.unwrap_or_default()));
        let place = stack::own_frame(&link.wait.stack);
        rows.extend(place.map(|frame| format!("  in {}", stack::call(frame, teller.style))));
    }
    let closed = links.iter().zip(links.iter().cycle().skip(1)).all(|(link, next)| next.blocks(link));
    let drawn = rows.iter().enumerate().map(|(index, row)| {
        let rail = match index {
            _ if !closed => return format!("  {row}"),
            0 => "+->",
            _ if index + 1 == rows.len() => "+--",
            _ => "|  ",
        };
        format!("  {} {row}", teller.style.paint(FAINT, rail))
    });
    (!rows.is_empty()).then(String::new).into_iter().chain(drawn).collect()
}

/// `, held by thread 4712`. None if nobody is known, or if the wait is a join and so names its thread already.
fn blame(link: &Link, links: &[Link], finding: &Finding) -> Option<String> {
    let mut blockers = link.wait.blocked_by.clone();
    if blockers.is_empty() {
        blockers.extend(links.iter().filter(|other| other.blocks(link)).map(|other| other.wait.thread));
    }
    // A reader can be kept out by a writer that only waits for the lock itself.
    let is_queued = |thread: Tid| {
        let name = |link: &Link| link.wait.object.as_ref().map(|wanted| wanted.name.clone());
        let reads = link.wait.object.as_ref().is_some_and(|wanted| wanted.kind == ObjectKind::ReadLock);
        let queues = |other: &Link| other.wait.thread == thread && name(other) == name(link) && !other.holds_what(link);
        reads && thread != link.wait.thread && links.iter().any(queues)
    };
    let relation = match link.wait.object.as_ref().map(|wanted| wanted.kind) {
        Some(ObjectKind::Thread) => return None,
        Some(ObjectKind::Condition) => "to be signalled by",
        None => "blocked by",
        _ if blockers.iter().copied().any(is_queued) => "queued behind",
        _ => "held by",
    };
    let name = |&thread: &Tid| match thread {
        _ if thread == link.wait.thread && finding.kind == Kind::Deadlock => "this same thread".to_owned(),
        _ if finding.events.iter().any(|event| event.thread == thread) => format!("thread {thread}"),
        _ => format!("thread {thread} (exited, or not seen)"),
    };
    let names = blockers.iter().map(name).reduce(|list, next| format!("{list} and {next}"))?;
    Some(format!(", {relation} {names}"))
}
