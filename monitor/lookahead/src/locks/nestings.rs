//! Locks that a thread takes while it holds another.

use iced_x86::FlowControl;
use racewatch_model::{FileAddr, NestedLocks, Nesting, Site, Snapshot};

use crate::memory::is_fresh;
use crate::sections::{Acquisition, Section, Taking};
use crate::trace::Trace;
use crate::walk::Manner;
use crate::{FOLLOWED_STEPS, Lookahead, View, access, stack};

/// How soon after a failed compare-and-swap a lock that blocks calls its slow path.
const SLOW_PATH: usize = 6;
/// Below these odds, the way to the inner lock rests on too many guesses.
const LIKELY: f32 = 0.6;

type Taken<'a> = (&'a Section, Acquisition);

/// A thread that fails to get a lock that it merely tries cannot deadlock there.
fn blocks(view: View, acquisition: &Acquisition) -> bool {
    let site = acquisition.point.site;
    let calls_on_failure = || {
        let module = &view.space.module(site.module)?.module;
        let from = |start: FileAddr| {
            let next = |it: &iced_x86::Instruction| Some(access::instruction_at(module, FileAddr(it.next_ip())));
            let code = std::iter::successors(Some(access::instruction_at(module, start)), next);
            code.take(SLOW_PATH).find(|it| it.flow_control() != FlowControl::Next)
        };
        let branch = from(site.address).filter(|it| it.flow_control() == FlowControl::ConditionalBranch)?;
        let failure = match branch.condition_code() {
            iced_x86::ConditionCode::e => branch.next_ip(),
            _ => branch.near_branch_target(),
        };
        Some(matches!(from(FileAddr(failure))?.flow_control(), FlowControl::Call | FlowControl::IndirectCall))
    };
    match acquisition.taking {
        Taking::Blocks => true,
        Taking::Inline => calls_on_failure().unwrap_or(false),
        Taking::MayFail | Taking::Again => false,
    }
}

/// Each outer and inner section.
fn pairs<'a>(view: View<'a>, trace: &'a Trace) -> impl Iterator<Item = (Taken<'a>, Taken<'a>)> {
    let taken = || trace.sections.all.iter().filter_map(|section| Some((section, section.acquired?)));
    let pairs = taken().flat_map(move |outer| taken().map(move |inner| (outer, inner)));
    pairs.filter(move |((outer, _), (inner, acquisition))| {
        outer.covers(acquisition.point.time)
            && outer.lock.location != inner.lock.location
            && [outer, inner].iter().all(|section| !is_fresh(section.lock.address.0))
            && blocks(view, acquisition)
    })
}

/// For each nesting that a run has come across, the place before both acquisitions at which to look at a real thread.
pub(crate) fn nesting_places(view: View, trace: &Trace) -> Vec<NestedLocks> {
    let place = |((outer, first), (inner, second)): (Taken, Taken)| {
        // The lock may be taken in a wrapper that serves the whole program.
        let common = trace.route.in_common_frame(first.point, second.point).map(|(call, _)| call);
        let at: Site = common.filter(|call| call.block.is_some()).unwrap_or(first.point).site;
        NestedLocks { at, outer: outer.lock.location, inner: inner.lock.location }
    };
    pairs(view, trace).map(place).collect()
}

impl Lookahead {
    /// The nestings that a thread is about to make, with the first lock that it takes as the outer one. Their `gates`
    /// are only those that this one run shows.
    pub fn nestings(&mut self, view: View, snapshot: &Snapshot) -> Vec<Nesting> {
        let is_done =
            |trace: &Trace| trace.sections.all.first().is_some_and(|it| it.acquired.and(it.released).is_some());
        let trace = self.walk_from(view, snapshot, 0, Manner::Following).run_until(FOLLOWED_STEPS, is_done);
        let first = trace.sections.all.iter().find_map(|section| section.acquired).map(|it| it.point.time);
        let mut callers = None;
        let real = pairs(view, &trace).filter(|((outer, began), (inner, acquisition))| {
            first == Some(began.point.time) && outer.lock.is_sure && inner.lock.is_sure && acquisition.odds >= LIKELY
        });
        real.map(|((outer, first), (inner, second))| {
            let callers = callers.get_or_insert_with(|| stack::caller_sites(view, snapshot));
            Nesting {
                thread: snapshot.thread,
                thread_name: snapshot.name.clone(),
                locks: [outer.as_lock(), inner.as_lock()],
                stacks: [first, second].map(|it| trace.route.stack(it.point, callers)),
                gates: trace
                    .sections
                    .at(second.point.time)
                    .filter(|it| it.lock != outer.lock)
                    .map(Section::as_lock)
                    .collect(),
            }
        })
        .collect()
    }
}
