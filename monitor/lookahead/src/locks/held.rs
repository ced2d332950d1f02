//! Which locks a thread holds, and where it took them.

use iced_x86::{FlowControl, Instruction, Mnemonic};
use racewatch_model::{Addr, FileAddr, Site, Snapshot};

use crate::memory::is_fresh;
use crate::route::is_inside_call;
use crate::sections::Section;
use crate::trace::Trace;
use crate::walk::{Manner, Walk};
use crate::{FOLLOWED_STEPS, Lookahead, View, access, stack};

const MAX_FRAMES: usize = 32;
const STEPS_OF_A_FRAME: u32 = 900;
const STRAYING_RUNS: usize = 32;
/// One straying run may skip a release that the real thread always makes.
const AGREEING_RUNS: usize = 2;
const ABORTS: usize = 4;
/// How many calls before the one that a frame waits in are tried as the acquisition, and how long each is run for.
const CALLS_TRIED: usize = 24;
const STEPS_TO_A_LOCK: u32 = 90;
/// How many instructions before a call can be setting up its arguments.
const SET_UP: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    pub lock: Addr,
    /// False also for a pthread read-write lock, whose release does not say how it was held.
    pub shared: bool,
    /// How often the thread is going to release it. A lock that it is waiting for counts once.
    pub releases: usize,
    /// No guess lies on the way to the release.
    pub is_sure: bool,
}

/// A place in one of a thread's frames from which to run it again.
#[derive(Clone, Copy)]
pub(super) struct Start {
    frame: usize,
    ip: Addr,
    is_sure: bool,
}

impl Lookahead {
    pub(super) fn walk_from<'a>(
        &'a mut self,
        view: View<'a>,
        snapshot: &'a Snapshot,
        frame: usize,
        manner: Manner,
    ) -> Walk<'a> {
        let mut walk = Walk::new(view, snapshot, &mut self.knowledge, manner);
        walk.start_further_out(frame);
        walk.assume_success();
        walk
    }

    /// One run may not get out of the inner frames, so each frame gets a run of its own.
    pub fn held(&mut self, view: View, snapshot: &Snapshot) -> Vec<Holding> {
        let (mut held, mut taken_first) = (Vec::<Holding>::new(), Vec::new());
        let callers = stack::callers(view, snapshot);
        let is_run = |frame: usize| {
            let caller = frame.checked_sub(1).map(|caller| callers[caller]);
            caller.is_none_or(|(loaded, at)| !loaded.module.runs_runtime_at(loaded.site(at).address))
        };
        for frame in (0..=callers.len().min(MAX_FRAMES)).filter(|&frame| is_run(frame)) {
            let trace = self.past_wait(view, snapshot, frame);
            let sections = &trace.sections.all;
            for (index, section) in sections.iter().enumerate() {
                let lock = section.lock.address;
                let mut earlier = sections[..index].iter().filter(|it| it.lock.address == lock);
                if !section.lock.is_sure || is_fresh(lock.0) || earlier.clone().any(|it| it.acquired.is_some()) {
                    continue;
                }
                if section.acquired.is_some() || is_taken_unnoticed(&trace, section) {
                    // So a run from further out, which misses the acquisition, must not count the release.
                    let is_in_frame = section.acquired.is_none_or(|it| trace.route.is_within_older(frame, it.point));
                    taken_first.extend((is_in_frame && earlier.next().is_none()).then_some(lock));
                    continue;
                }
                let (releases, is_sure) = (earlier.count() + 1, section.last_guess == 0);
                match held.iter_mut().find(|known| known.lock == lock) {
                    Some(known) => {
                        (known.releases, known.is_sure) = (known.releases.max(releases), known.is_sure || is_sure)
                    }
                    None if releases == 1 && taken_first.contains(&lock) => {}
                    None => held.push(Holding { lock, shared: section.shared, releases, is_sure }),
                }
            }
        }
        held
    }

    /// What a thread waits for has not happened, so the code after its wait may find that and abort, as Rust's `join` does.
    fn past_wait(&mut self, view: View, snapshot: &Snapshot, frame: usize) -> Trace {
        let mut run = || self.walk_from(view, snapshot, frame, Manner::Following).shun_aborts().run(STEPS_OF_A_FRAME);
        let first = run();
        (0..ABORTS).fold(first, |trace, _| if trace.has_learned_dead_end { run() } else { trace })
    }

    /// The stack at which the thread took `lock`, and whether the address is sure to be that lock's.
    pub fn acquisition(&mut self, view: View, snapshot: &Snapshot, lock: Addr) -> Option<(Vec<Site>, bool)> {
        let start = self.before_acquisition(view, snapshot, lock)?;
        let trace = self.rerun(view, snapshot, start, Manner::Following, STEPS_TO_A_LOCK);
        let point = trace.sections.all.first()?.acquired?.point;
        Some((trace.route.stack(point, &stack::caller_sites(view, snapshot)), start.is_sure))
    }

    /// Whether the thread took `lock` as a reader, in the function that it is in or further out.
    pub fn holds_as_reader(&mut self, view: View, snapshot: &Snapshot, lock: Addr) -> bool {
        let ip = Addr(snapshot.registers.ip);
        let nearby = view.space.module_at(ip).into_iter().flat_map(|loaded| {
            let at = loaded.site(ip).address;
            let blocks = starts(&access::code_before(&loaded.module, at), at).into_iter();
            blocks.map(|block| Start { frame: 0, ip: loaded.runtime_address(block), is_sure: true })
        });
        let mut shares = nearby.chain(self.before_acquisition(view, snapshot, lock)).filter_map(|start| {
            let trace = self.rerun(view, snapshot, start, Manner::Following, STEPS_TO_A_LOCK);
            trace.sections.all.first().filter(|it| it.lock.address == lock && it.acquired.is_some()).map(|it| it.shared)
        });
        shares.next() == Some(true)
    }

    /// Whether the thread took the lock that it waits for earlier, as a reader, and no way from there to its wait releases it.
    pub fn takes_twice(&mut self, view: View, snapshot: &Snapshot, lock: Addr) -> bool {
        let Some(start) = self.before_acquisition(view, snapshot, lock).filter(|start| start.is_sure) else {
            return false;
        };
        let callers = stack::caller_sites(view, snapshot);
        let mut holds_at_wait = (0..STRAYING_RUNS).filter_map(|_| {
            let trace = self.rerun(view, snapshot, start, Manner::Straying, STEPS_OF_A_FRAME);
            let mut sections = trace.sections.all.iter().filter(|it| it.lock.address == lock);
            let mut again = sections.clone().filter_map(|it| it.acquired);
            let wait = again.find(|it| callers.iter().any(|&caller| is_inside_call(caller, it.point.site)))?;
            Some(sections.any(|section| section.shared && section.covers(wait.point.time)))
        });
        holds_at_wait.try_fold(0, |agreeing, holds| holds.then_some(agreeing + 1)) >= Some(AGREEING_RUNS)
    }

    pub(super) fn rerun(&mut self, view: View, snapshot: &Snapshot, start: Start, manner: Manner, steps: u32) -> Trace {
        let mut walk = self.walk_from(view, snapshot, start.frame, manner);
        walk.jump_to(start.ip);
        walk.run(steps)
    }

    /// Each frame's earlier calls are tried with the registers that the frame has now. If none is sure to take `lock`,
    /// the nearest one whose lock cannot be worked out stands in, if it leads on to the same release.
    pub(super) fn before_acquisition(&mut self, view: View, snapshot: &Snapshot, lock: Addr) -> Option<Start> {
        let mut stand_ins: Vec<Start> = Vec::new();
        let callers = stack::callers(view, snapshot).into_iter().take(MAX_FRAMES).enumerate();
        for (index, (loaded, at)) in callers.filter(|(_, (loaded, _))| !loaded.module.is_runtime) {
            let at = loaded.site(at).address;
            for block in starts(&access::code_before(&loaded.module, at), at) {
                let start = Start { frame: index + 1, ip: loaded.runtime_address(block), is_sure: false };
                let trace = self.rerun(view, snapshot, start, Manner::Following, STEPS_TO_A_LOCK);
                match trace.sections.all.first().filter(|it| stays_held(&trace, it, block)) {
                    Some(first) if first.lock.address == lock => return Some(Start { is_sure: true, ..start }),
                    Some(first) if !first.lock.is_sure => stand_ins.push(start),
                    _ => {}
                }
            }
        }
        stand_ins.sort_by_key(|start| std::cmp::Reverse(start.frame));
        stand_ins.into_iter().find(|&start| {
            let onwards = self.walk_from(view, snapshot, start.frame, Manner::Following).run(STEPS_OF_A_FRAME);
            let mut held = onwards.sections.all.iter().filter(|it| it.lock.address == lock && it.acquired.is_none());
            let Some(release) = held.next_back().and_then(|section| section.released) else { return false };
            let again = self.rerun(view, snapshot, start, Manner::Following, FOLLOWED_STEPS);
            let ends_there = |section: &Section| section.released.is_some_and(|point| point.site == release.site);
            again.sections.all.iter().any(ends_there)
        })
    }
}

/// Whether the run wrote to the lock before it released it, in some way that was not taken for an acquisition.
fn is_taken_unnoticed(trace: &Trace, section: &Section) -> bool {
    let releases = |time: u32| trace.sections.all.iter().any(|it| it.released.is_some_and(|point| point.time == time));
    let mut earlier = trace.steps.iter().take_while(|step| section.covers(step.time()));
    earlier.any(|step| step.address() == Some(section.lock.address) && step.access().writes() && !releases(step.time()))
}

/// Whether the section begins in the block at `start`, or in its call, and lasts beyond that.
fn stays_held(trace: &Trace, section: &Section, start: FileAddr) -> bool {
    let in_block = |point| {
        let mut blocks = trace.route.outwards(point).filter_map(|point| point.block);
        blocks.any(|block| trace.route.marks[block as usize].site.address == start)
    };
    section.acquired.is_some_and(|it| in_block(it.point)) && !section.released.is_some_and(in_block)
}

/// Where the set-up of each call or compare-and-swap before `at` starts, the nearest first.
fn starts(code: &[Instruction], at: FileAddr) -> Vec<FileAddr> {
    let may_lock = |instruction: &Instruction| {
        matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
            || instruction.mnemonic() == Mnemonic::Cmpxchg
    };
    let start = |end: usize| {
        let set_up = code[..end].iter().rev().take(SET_UP).take_while(|it| it.flow_control() == FlowControl::Next);
        FileAddr(set_up.last().unwrap_or(&code[end]).ip())
    };
    let earlier = (0..code.len()).rev().filter(|&n| code[n].next_ip() <= at.0 && may_lock(&code[n]));
    earlier.take(CALLS_TRIED).map(start).collect()
}
