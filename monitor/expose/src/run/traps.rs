//! A thread's way through a breakpoint: what it is about to do, and letting it go on.

use std::rc::Rc;

use iced_x86::Mnemonic;
use racewatch_lookahead::stack;
use racewatch_model::{Addr, Form, Lock, Reg, Registers, Site, Snapshot, Stored, Thread, Tid, glibc};

use super::arming::MANY_HITS;
use super::{Ending, Moment, Run};
use crate::arrival::{Arrival, Taken, Touch};
use crate::code::{Decoded, Op, update};
use crate::direct::Release;
use crate::trace::breakpoints::Breakpoints;
use crate::trace::kernel::{self, Regs};

const MAX_CALLERS: usize = 15;
const PAGE: u64 = 4096;
const MAX_STACK: u64 = 8 << 20;
/// New threads are news to a site only while there are few.
const FEW_THREADS: u32 = 16;
const ENOUGH_VISITORS: usize = 3;

pub(super) fn unwind(space: &Breakpoints, thread: Thread, registers: Registers, callers: usize) -> Vec<Site> {
    let ip = Addr(registers.ip);
    let snapshot = Snapshot { thread, name: String::new(), registers, stack_start: Addr(0), stack: Vec::new() };
    let own = space.space.module_at(ip).map(|loaded| loaded.site(ip));
    own.into_iter().chain(stack::frames(space.view(), &snapshot).take(callers).map(|(it, at, _)| it.site(at))).collect()
}

impl Run<'_> {
    /// False if the trap is not one of racewatch's.
    pub(super) fn trap(&mut self, tid: Tid) -> bool {
        let (now, Some(task), Some(regs)) = (self.now(), self.tasks.get_mut(&tid), kernel::regs(tid)) else {
            return false;
        };
        let (regs, memory) = (Regs { rip: regs.rip.wrapping_sub(1), ..regs }, task.memory);
        let (address, thread, registers) = (Addr(regs.rip), Thread { pid: task.pid, tid }, kernel::registers(&regs));
        let (Some(space), code) = (self.spaces.get_mut(&memory), &mut self.stage.code) else { return false };
        let Some((site, decoded)) = space.hit(address, code).map(|it| (it.site, it.decoded.clone())) else {
            return false;
        };
        (task.regs, task.descriptor) = (Some(regs), regs.fs_base);
        self.outcome.traps += 1;

        let point = code.points.intern(&unwind(space, thread, registers, MAX_CALLERS), &decoded);
        let actor =
            if decoded.is_go { self.actors.goroutine(thread.pid, regs.r14, &mut self.history) } else { task.actor };
        let persona = self.actors.persona(actor);
        let visit = *persona.visits.entry(point).and_modify(|visits| *visits = visits.saturating_add(1)).or_insert(1);
        // The site that released a lock may have had no breakpoint.
        if !persona.holds.iter().all(|taken| is_still_held(space, taken, tid)) {
            persona.holds = persona.holds.iter().filter(|taken| is_still_held(space, taken, tid)).cloned().collect();
        }
        let arrival = Arrival {
            thread,
            actor,
            number: persona.number,
            point,
            stack: code.points[point].stack.clone(),
            visit,
            touches: touches(space, &decoded, &registers, address.0.wrapping_sub(site.address.0)).collect(),
            wants: wanted_lock(space, &decoded, &registers, address.0.wrapping_sub(site.address.0)),
            holds: persona.holds.clone(),
        };

        let (allowance, is_needed) = (self.allowance(decoded.op), self.director.sites(now).any(|it| it == site));
        let Some(space) = self.spaces.get_mut(&memory) else { return false };
        if let Some(breakpoint) = space.hit(address, &mut self.stage.code).filter(|_| !is_needed) {
            // While acquisitions are seen, so must the releases be.
            let releases = released_lock(&decoded, &arrival, &regs).is_some_and(|lock| arrival.is_holding(lock));
            let is_new_thread = breakpoint.visitors.len() < ENOUGH_VISITORS && !breakpoint.visitors.contains(&tid);
            breakpoint.visitors.extend(is_new_thread.then_some(tid));
            // In a large program the same access has too many callers to see each, but a lock's do matter.
            let is_thrifty = self.pace.hits >= MANY_HITS && arrival.wants.is_none();
            let is_first = if is_thrifty { is_new_thread } else { visit == 1 && arrival.number < FEW_THREADS };
            let is_news = releases || is_first;
            breakpoint.dull_hits = if is_news { 0 } else { breakpoint.dull_hits.saturating_add(1) };
            self.pace.hits += u32::from(allowance < u32::MAX);
            if breakpoint.dull_hits >= allowance {
                space.clear(address);
            }
        }
        match decoded.op {
            Op::Loader => self.take_in_modules(memory),
            Op::Exit if regs.rdi as u8 != 0 && matches!(self.setup.ending, Ending::Debugger(_)) => {
                self.hand_over(thread, Some(crate::Failure::Exit { status: (regs.rdi as u8).into() }));
                return true;
            }
            Op::Exit => {
                self.director.arrive_at_exit(now, arrival);
                return true;
            }
            Op::Lock { may_fail: true, .. } => {}
            _ if self.setup.learns => self.history.nest(now, &arrival, &mut self.stage.knowledge),
            _ => {}
        }
        self.director.arrive(now, arrival);
        true
    }

    /// Lets go the threads that the director has released.
    pub(super) fn carry_out(&mut self) {
        while !self.director.releases.is_empty() {
            for release in std::mem::take(&mut self.director.releases) {
                self.release(release);
            }
        }
    }

    fn release(&mut self, Release { arrival, leads, overtaken }: Release) {
        let (now, tid) = (self.now(), arrival.thread.tid);
        let Some((memory, Some(mut regs))) = self.tasks.get(&tid).map(|task| (task.memory, task.regs)) else { return };
        let decoded = self.stage.code.points[arrival.point].decoded.clone();
        self.note_passing(memory, &arrival, &decoded, &regs);
        let Some(space) = self.spaces.get_mut(&memory) else { return };
        space.memory.0.look_through(tid);

        let has_changed = |touch: &&Touch| touch.value != space.read(touch.bytes.address, touch.bytes.size);
        let changed = overtaken.and_then(|_| arrival.touches.iter().find(has_changed));
        if let Some(cue) = overtaken.filter(|_| changed.is_some()) {
            self.director.cues[cue].tally.changed += 1;
        }
        let is_done = changed.is_some_and(|touch| finish_update(space, &decoded, touch, &mut regs));
        let is_last = overtaken.is_some() && self.director.cues.iter().all(|cue| cue.tally.forced > 0);
        if let Some(task) = self.tasks.get_mut(&tid) {
            task.regs = Some(regs);
        }
        if is_last && self.setup.ending == Ending::Debugger(Moment::Race) {
            return self.hand_over(arrival.thread, None);
        }
        if !is_done {
            regs.rip = space.way_past(tid, &regs, &mut self.stage.events);
        }
        kernel::set_regs(tid, &regs);
        let is_stepping = leads && !decoded.is_branch();
        if let Some(task) = self.tasks.get_mut(&tid) {
            (task.regs, task.is_stepping) = (None, is_stepping);
        }
        if is_stepping {
            kernel::step(tid, 0);
        } else {
            kernel::resume(tid, 0);
            self.director.has_passed(now, tid);
        }
    }

    fn note_passing(&mut self, memory: racewatch_model::Pid, arrival: &Arrival, decoded: &Decoded, regs: &Regs) {
        let Arrival { actor, thread, point, visit, .. } = *arrival;
        if let Some(space) = self.spaces.get(&memory).filter(|_| self.setup.learns) {
            self.history.pass(self.began.elapsed(), arrival, &space.space, &mut self.stage.knowledge);
            match decoded.op {
                Op::Join => self
                    .actors
                    .with_handle(thread.pid, regs.rdi)
                    .into_iter()
                    .for_each(|it| self.history.join(actor, it)),
                Op::Go => self.actors.expect_goroutine(thread.pid, self.history.fork(actor)),
                _ => {}
            }
        }
        let (holds, step) = (&mut self.actors.persona(actor).holds, self.history.step_of(actor));
        if let Some(lock) = arrival.wants {
            if !arrival.is_holding(lock.address) {
                let taken =
                    Taken { lock, at: point, stack: arrival.stack.clone(), step, visit, has_owner: decoded.has_owner };
                *holds = holds.iter().cloned().chain([taken]).collect();
            }
        } else if let Some(address) = released_lock(decoded, arrival, regs).filter(|&lock| arrival.is_holding(lock)) {
            *holds = holds.iter().filter(|taken| taken.lock.address != address).cloned().collect::<Rc<[_]>>();
        }
    }
}

fn is_still_held(space: &Breakpoints, taken: &Taken, tid: Tid) -> bool {
    let word = |offset| space.read(Addr(taken.lock.address.0.wrapping_add(offset)), 4);
    if taken.has_owner { word(glibc::MUTEX_OWNER) == Some(tid.0.into()) } else { word(0).is_some_and(|word| word != 0) }
}

fn touches(space: &Breakpoints, decoded: &Decoded, registers: &Registers, bias: u64) -> impl Iterator<Item = Touch> {
    decoded.accesses.iter().filter_map(move |&access| {
        let (address, frees) = (access.operand.address(registers, bias), decoded.op == Op::Free);
        let size = if frees { block_size(space, address)? } else { access.operand.size(registers) };
        let value = (access.writes() && access.form != Form::Bulk).then(|| space.read(address, size)).flatten();
        let clears = frees
            || match access.stored {
                Some(Stored::Constant(value)) => value == 0,
                Some(Stored::Register(reg)) => registers[reg] == 0,
                None => false,
            };
        // A thread's stack and thread-local storage lie just below its descriptor. A goroutine's stack is small.
        let rsp = registers[Reg::RSP];
        let top =
            if decoded.is_go { rsp.saturating_add(PAGE) } else { registers.fs_base.min(rsp.saturating_add(MAX_STACK)) };
        let is_own = (rsp.saturating_sub(PAGE)..top).contains(&address.0);
        (size > 0).then(|| Touch { access, bytes: space.space.bytes(address, size), value, clears, is_own })
    })
}

/// As glibc's allocator records it before the block. With another allocator it is a guess, which costs only a try.
fn block_size(space: &Breakpoints, block: Addr) -> Option<u64> {
    let header = space.read(Addr(block.0.checked_sub(8)?), 8).unwrap_or(0) & !0xf;
    Some(if (32..1 << 32).contains(&header) { header - 8 } else { 16 })
}

/// Rust and Go take a free lock by turning a zero word into something else.
fn wanted_lock(space: &Breakpoints, decoded: &Decoded, registers: &Registers, bias: u64) -> Option<Lock> {
    let operand = decoded.accesses.first()?.operand;
    let swaps_zero = decoded.instruction.mnemonic() == Mnemonic::Cmpxchg && registers[Reg::RAX] as u32 == 0;
    let shared = match decoded.op {
        Op::Lock { shared, .. } => shared,
        _ => (swaps_zero && operand.least_size() == 4).then_some(false)?,
    };
    let address = operand.address(registers, bias);
    Some(Lock { address, location: space.space.location(address), shared })
}

fn released_lock(decoded: &Decoded, arrival: &Arrival, regs: &Regs) -> Option<Addr> {
    let source = decoded.instruction.op1_register();
    let is_zero = || source.is_gpr() && kernel::registers(regs)[Reg(source.full_register().number() as u8)] as u32 == 0;
    match (decoded.op, decoded.instruction.mnemonic()) {
        (Op::Unlock, _) => Some(Addr(regs.rdi)),
        // A thread that finds the lock taken marks it as contended.
        (Op::Access, Mnemonic::Xchg | Mnemonic::Cmpxchg) if !is_zero() => None,
        (Op::Access, _) => arrival.touches.iter().find(|it| it.access.writes()).map(|it| it.bytes.address),
        _ => None,
    }
}

/// Ends a load-modify-store instruction whose load was made before another thread wrote. False if it is none.
fn finish_update(space: &Breakpoints, decoded: &Decoded, touch: &Touch, regs: &mut Regs) -> bool {
    let loaded = touch.value.filter(|_| touch.access.form == Form::Update);
    let result = loaded.and_then(|loaded| update::finish(&decoded.instruction, &kernel::registers(regs), loaded));
    let Some((value, eflags)) = result else { return false };
    let is_stored = space.write(touch.bytes.address, &value.to_le_bytes()[..touch.bytes.size as usize]);
    if is_stored {
        *regs = Regs { rip: regs.rip + decoded.bytes.len() as u64, eflags, ..*regs };
    }
    is_stored
}
