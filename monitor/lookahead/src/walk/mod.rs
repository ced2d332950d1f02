//! Steers a run: which way branches go, which calls are entered, and when a frame is given up.

mod calls;
mod handover;
mod locks;
mod observe;
mod offspring;

use iced_x86::{ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic};
use racewatch_model::{Addr, FileAddr, Reg, Site, Snapshot};
use rustc_hash::{FxHashMap, FxHashSet};

use self::offspring::{Child, Overlapping};
use crate::cpu::Cpu;
use crate::decoded::{Block, Callee, Decoded};
use crate::memory::Memory;
use crate::route::{Mark, Point};
use crate::trace::Trace;
use crate::value::{Trust, Value};
use crate::{Known, Loaded, View, stack};

/// How often an exploration takes the other side of a branch, by how little it trusts the condition.
const FLIP_GUESSED: f32 = 0.25;
const FLIP_STALE: f32 = 0.03;
const FLIP_STRAYING: f32 = 0.4;
/// How many explorations stay true to their guesses. Only those get through the many branches that hash a guessed key.
const STEADY: f32 = 0.25;
/// How often it starts in an outer frame. Code that calls a busy library is seldom sampled itself.
const START_FURTHER_OUT: f32 = 0.4;
/// A flipped branch that ends in an abort within this many instructions is not flipped again.
const DEAD_END_REACH: u32 = 40;
const MAX_UNWINDS: u32 = 64;
const LOOKUP_ROUNDS: u8 = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Manner {
    /// Mostly takes the likely path, but sometimes the other side of a doubtful branch.
    Exploring,
    /// Takes the likely path only.
    Following,
    /// Takes any path.
    Straying,
}

/// What outlives a run.
pub(crate) struct Knowledge {
    pub decoded: Decoded,
    info: InstructionInfoFactory,
    pub rng: fastrand::Rng,
    dead_ends: FxHashSet<(Site, bool)>,
}

impl Knowledge {
    pub fn new(seed: u64) -> Self {
        let (decoded, dead_ends) = Default::default();
        Self { decoded, info: InstructionInfoFactory::new(), rng: fastrand::Rng::with_seed(seed), dead_ends }
    }
}

/// What it takes to return from a frame that the run has entered, without running it to its end.
struct Caller {
    return_to: u64,
    stack_pointer: u64,
    preserved: [Value; 6],
    /// How many critical sections had begun.
    sections: usize,
}

struct Frame {
    /// None for a frame that was there before the run began.
    caller: Option<Caller>,
    serial: u32,
    /// When the frame is given up.
    deadline: u32,
    /// When a branch of this frame last went a way that it might not have.
    last_doubt: Option<u32>,
    /// When one last went a way that did not follow even from the memory that was read.
    last_guess: u32,
    /// How likely a real thread is to get where this frame has got.
    odds: f32,
}

impl Frame {
    fn new(caller: Option<Caller>, serial: u32, deadline: u32, odds: f32) -> Self {
        Self { caller, serial, deadline, last_doubt: None, last_guess: 0, odds }
    }
}

pub(crate) struct Walk<'a> {
    view: View<'a>,
    knowledge: &'a mut Knowledge,
    manner: Manner,
    cpu: Cpu<'a>,
    ip: u64,
    /// `ip` is a return address that was reached by unwinding or returning.
    returned: bool,
    trace: Trace,
    frames: Vec<Frame>,
    /// Instructions run, and that plus an allowance for those skipped.
    steps: u32,
    time: u32,
    unwinds: u32,
    /// After this many rounds, a loop is left.
    rounds: u8,
    is_steady: bool,
    /// Shared state that leads straight to an abort is taken to be about to change.
    shuns_aborts: bool,
    branches: FxHashMap<(u32, u64), u8>,
    last_choice: Option<(Site, bool, u32)>,
    /// The state at the start of the current block, and its place in the route once something has needed it.
    block_start: Option<(Mark, Option<u32>)>,
    /// The latest call or jump, which stands for whatever a skipped callee does.
    latest_call: Option<Point>,
    /// When the run last skipped code that might wait for another thread.
    last_gap: u32,
    /// A site whose accesses count as shared even if they go to the thread's own memory.
    sought: Option<Site>,
    /// Bytes that count as shared even if they are the thread's own.
    assumed: Option<Addr>,
    /// Pointers to the objects that the run has given to other threads.
    handed_over: Vec<u64>,
    /// A thread that the run has started, whether the two may still run side by side, and what this one did meanwhile.
    child: Option<Child<'a>>,
    is_overlapping: bool,
    overlapping: Vec<Overlapping>,
}

impl<'a> Walk<'a> {
    pub fn new(view: View<'a>, snapshot: &'a Snapshot, knowledge: &'a mut Knowledge, manner: Manner) -> Self {
        let cpu = Cpu::new(&snapshot.registers, Memory::new(view, snapshot));
        Self::with(view, cpu, snapshot.registers.ip, knowledge, manner)
    }

    fn with(view: View<'a>, cpu: Cpu<'a>, ip: u64, knowledge: &'a mut Knowledge, manner: Manner) -> Self {
        let is_steady = manner == Manner::Following || manner == Manner::Exploring && knowledge.rng.f32() < STEADY;
        let rounds = if is_steady { 8 } else { knowledge.rng.u8(2..7) };
        Self {
            view,
            knowledge,
            manner,
            cpu,
            ip,
            returned: false,
            trace: Trace::new(),
            frames: vec![Frame::new(None, 0, 0, 1.0)],
            steps: 0,
            time: 0,
            unwinds: 0,
            rounds,
            is_steady,
            shuns_aborts: false,
            branches: FxHashMap::default(),
            last_choice: None,
            block_start: None,
            latest_call: None,
            last_gap: 0,
            sought: None,
            assumed: None,
            handed_over: Vec::new(),
            child: None,
            is_overlapping: false,
            overlapping: Vec::new(),
        }
    }

    pub fn assume(&mut self, Known { address, size, value }: Known) {
        self.assumed = Some(address);
        self.cpu.memory.store(address.0, size.min(8) as usize, Value::sure(value));
    }

    /// As if the call that the thread is in, if it has just been left, had returned 0.
    pub fn assume_success(&mut self) {
        if self.returned {
            self.cpu.set(Reg::RAX, Value { trust: Trust::Stale, ..Value::default() });
        }
    }

    /// It takes a run that has aborted to learn where not to go.
    pub fn shun_aborts(mut self) -> Self {
        self.shuns_aborts = true;
        self
    }

    pub fn look_out_for(&mut self, site: Site) {
        self.sought = Some(site);
    }

    /// Goes on from another instruction of the same frame. Only the registers that calls preserve still hold.
    pub fn jump_to(&mut self, ip: Addr) {
        (self.ip, self.returned) = (ip.0, false);
        self.guess_results();
    }

    pub fn run(self, steps: u32) -> Trace {
        self.run_until(steps, |_| false)
    }

    pub fn run_until(mut self, steps: u32, is_done: impl Fn(&Trace) -> bool) -> Trace {
        self.go(steps, is_done);
        self.trace.offspring = self.run_child(steps);
        self.trace
    }

    fn go(&mut self, steps: u32, is_done: impl Fn(&Trace) -> bool) {
        self.frames.iter_mut().for_each(|frame| frame.deadline = steps);
        while self.steps < steps && !is_done(&self.trace) && self.advance().is_some() {}
    }

    /// Gives up a random number of the frames that the thread is in, but never the outermost ones.
    pub fn maybe_start_further_out(&mut self) {
        if self.knowledge.rng.f32() >= START_FURTHER_OUT {
            return;
        }
        let (space, memory) = (self.view.space, &mut self.cpu.memory);
        let start = self.cpu.general.map(|value| value.bits);
        let mut registers = racewatch_model::Registers { general: start, ip: self.ip, ..Default::default() };
        let mut depth = 0;
        let mut read = |address: Addr| Some(memory.load(address.0, 8).bits);
        while depth < MAX_UNWINDS / 2
            && let Some(outer) = stack::caller(space, Addr(registers.ip - u64::from(depth > 0)), &registers, &mut read)
            && space.module_at(Addr(outer.ip)).is_some()
        {
            (registers, depth) = (outer, depth + 1);
        }
        let frames = self.knowledge.rng.u32(0..depth.saturating_sub(2).max(1));
        self.start_further_out(frames as usize);
    }

    /// As if so many of the innermost calls had returned.
    pub fn start_further_out(&mut self, frames: usize) {
        for _ in 0..frames {
            self.leave_frame();
        }
    }

    fn mark(&self, loaded: &Loaded, next: Option<FileAddr>) -> Mark {
        let (site, registers) = (loaded.site(Addr(self.ip)), self.cpu.general.map(|value| value.bits));
        Mark { site, next, bias: loaded.bias, time: self.time, registers }
    }

    /// Where the run is.
    fn point(&mut self, loaded: &Loaded) -> Point {
        let route = &mut self.trace.route;
        let block = self.block_start.as_mut().map(|(mark, index)| *index.get_or_insert_with(|| route.mark(*mark)));
        let frame = self.frames.last().map_or(0, |frame| frame.serial);
        Point { frame, site: loaded.site(Addr(self.ip)), time: self.time, block }
    }

    /// When a frame that the run is still in last went a way that was a guess.
    fn last_guess(&self) -> u32 {
        self.frames.iter().map(|frame| frame.last_guess).max().unwrap_or(0)
    }

    /// Runs one block. None when there is nowhere to go.
    fn advance(&mut self) -> Option<()> {
        self.steps += 1;
        let Some(loaded) = self.view.space.module_at(Addr(self.ip)) else { return self.leave_frame() };
        let block = self.knowledge.decoded.block(&loaded.module, loaded.site(Addr(self.ip)).address);
        if block.callee != Callee::Program {
            return self.skip(block.callee);
        }
        if self.steps > self.frames.last()?.deadline || block.ops.is_empty() {
            return self.abandon_frame();
        }
        self.returned = false;
        let second = block.ops.get(1).map(|op| FileAddr(op.instruction.ip()));
        self.block_start = Some((self.mark(loaded, second), None));
        for op in &block.ops {
            let instruction = &op.instruction;
            (self.steps, self.time) = (self.steps + 1, self.time + 1);
            self.ip = instruction.ip().wrapping_add(loaded.bias);
            if op.uses_memory {
                self.aim(loaded, instruction);
            }
            if instruction.condition_code() != ConditionCode::None {
                self.trace.combined(self.cpu.flags.taint, self.time);
            }
            if instruction.flow_control() != FlowControl::Next {
                return self.transfer(loaded, &block, instruction);
            }
            if instruction.is_string_instruction() {
                self.observe_string(loaded, instruction);
            }
            if op.is_fence {
                self.trace.fences.push(self.trace.steps.len());
            }
            if matches!(instruction.condition_code(), ConditionCode::e | ConditionCode::ne) {
                self.trace.compared(self.cpu.compared);
            }
            self.cpu.execute(instruction, loaded.bias, &mut self.knowledge.info);
            if let Some(touch) = self.cpu.touch.take() {
                self.observe(loaded, &block, instruction, touch);
            }
            self.ip = instruction.next_ip().wrapping_add(loaded.bias);
        }
        Some(())
    }

    fn transfer(&mut self, loaded: &Loaded, block: &Block, instruction: &Instruction) -> Option<()> {
        let next = instruction.next_ip().wrapping_add(loaded.bias);
        let flow = instruction.flow_control();
        let target = match flow {
            FlowControl::IndirectCall | FlowControl::IndirectBranch if block.known.is_none() => {
                self.cpu.read(instruction, 0)
            }
            _ => Value::sure(instruction.near_branch_target().wrapping_add(loaded.bias)),
        };
        if let Some(touch) = self.cpu.touch.take() {
            self.observe(loaded, block, instruction, touch);
        }
        match flow {
            FlowControl::ConditionalBranch => self.branch(loaded, instruction, target.bits, next),
            FlowControl::Return => self.return_from_frame(),
            _ if instruction.mnemonic() == Mnemonic::Syscall => {
                (self.ip, self.last_gap, self.trace.calls_kernel) = (next, self.time, true);
                self.guess_results();
                Some(())
            }
            FlowControl::Call
            | FlowControl::IndirectCall
            | FlowControl::UnconditionalBranch
            | FlowControl::IndirectBranch => {
                if let Some(call) = block.known {
                    self.observe_call(loaded, instruction, call);
                }
                if !loaded.module.image.is_stub(FileAddr(instruction.ip())) {
                    self.latest_call = Some(self.point(loaded));
                }
                if matches!(flow, FlowControl::Call | FlowControl::IndirectCall) {
                    self.enter_frame(next);
                } else if target.trust != Trust::Sure {
                    self.doubt();
                }
                match block.known {
                    Some(call) => {
                        let result = block.inspection.map(|inspection| self.inspect(inspection));
                        self.skip(Callee::Known(call))?;
                        result.into_iter().for_each(|result| self.cpu.set(Reg::RAX, result));
                        Some(())
                    }
                    None => {
                        self.ip = target.bits;
                        Some(())
                    }
                }
            }
            // A trap, as after a call that does not return.
            _ => {
                self.note_dead_end();
                self.abandon_frame()
            }
        }
    }

    fn branch(&mut self, loaded: &Loaded, instruction: &Instruction, target: u64, next: u64) -> Option<()> {
        let (site, code) = (loaded.site(Addr(self.ip)), instruction.condition_code());
        let condition = self.cpu.condition(code);
        if matches!(code, ConditionCode::e | ConditionCode::ne) {
            self.trace.compared(self.cpu.compared);
        }
        let frame = self.frames.last()?.serial;
        self.trace.tested(condition.taint, frame, self.time);
        let visits = self.branches.entry((frame, self.ip)).or_default();
        *visits = visits.saturating_add(1);
        let (visits, natural, exploring) = (*visits, condition.bits == 1, self.manner == Manner::Exploring);
        // A lookup under a lock is worth following to its end. A hash that is cut short would lead it astray.
        let is_lookup =
            (self.is_steady || exploring && condition.trust != Trust::Guessed) && self.trace.sections.holds_any();
        let rounds = if is_lookup { LOOKUP_ROUNDS } else { self.rounds };
        let flip = match condition.trust {
            _ if visits > 6 * rounds => return self.abandon_frame(),
            _ if visits > rounds && natural && target < next => 1.0,
            _ if visits > 2 * rounds => 0.4,
            _ if self.manner == Manner::Straying => FLIP_STRAYING,
            _ if self.is_steady => 0.0,
            Trust::Guessed => FLIP_GUESSED,
            Trust::Stale => FLIP_STALE,
            Trust::Sure => 0.0,
        };
        let mut taken = natural != (flip > 0.0 && self.knowledge.rng.f32() < flip);
        let is_guess = taken != natural || condition.trust == Trust::Guessed;
        if is_guess || self.shuns_aborts && condition.trust == Trust::Stale {
            taken ^= self.knowledge.dead_ends.contains(&(site, taken));
            self.last_choice = Some((site, taken, self.time));
        }
        if is_guess {
            self.frames.last_mut()?.last_guess = self.time;
        }
        // When following, the first load's value is known, and what it is compared with is unlikely to have changed.
        let trusted = condition.trust == Trust::Sure || condition.trust == Trust::Stale && condition.taint & 1 == 1;
        if taken != natural || !trusted {
            self.doubt();
        }
        self.frames.last_mut()?.odds *= match condition.trust {
            _ if visits > self.rounds => 1.0,
            Trust::Guessed if visits > 1 => 1.0,
            Trust::Guessed => {
                if taken == natural {
                    0.85
                } else {
                    0.6
                }
            }
            _ => {
                if taken == natural {
                    1.0
                } else {
                    0.1
                }
            }
        };
        self.ip = if taken { target } else { next };
        Some(())
    }

    fn odds(&self) -> f32 {
        self.frames.last().map_or(1.0, |frame| frame.odds)
    }

    fn doubt(&mut self) {
        if let Some(frame) = self.frames.last_mut() {
            frame.last_doubt = Some(self.time);
        }
    }

    fn note_dead_end(&mut self) {
        if let Some((site, taken, _)) = self.last_choice.take().filter(|choice| self.time - choice.2 < DEAD_END_REACH) {
            self.knowledge.dead_ends.remove(&(site, !taken));
            self.trace.has_learned_dead_end |= self.knowledge.dead_ends.insert((site, taken));
        }
    }

    fn enter_frame(&mut self, return_to: u64) {
        let caller = Caller {
            return_to,
            stack_pointer: self.cpu.get(Reg::RSP).bits,
            preserved: Reg::PRESERVED.map(|reg| self.cpu.get(reg)),
            sections: self.trace.sections.all.len(),
        };
        // A callee may use most of what is left, but not all, so that the run always gets past the call.
        let left = self.frames.last().map_or(0, |frame| frame.deadline.saturating_sub(self.steps));
        let deadline = self.steps + (left * 2 / 3).max(30);
        let serial = self.trace.route.enter(self.latest_call);
        self.frames.push(Frame::new(Some(caller), serial, deadline, self.odds()));
        self.cpu.push(Value::sure(return_to));
    }

    /// Ends the innermost frame's record. A frame from before the run makes way for the one that called it.
    fn pop_frame(&mut self, return_to: u64) -> Option<Frame> {
        let frame = self.frames.pop()?;
        if frame.caller.is_none() {
            let call = Addr(return_to.wrapping_sub(1));
            let serial = self.trace.route.unwind(frame.serial, self.view.space.module_at(call).map(|it| it.site(call)));
            let outer = Frame::new(None, serial, frame.deadline, frame.odds.sqrt());
            self.frames.push(outer);
        }
        (self.ip, self.returned) = (return_to, true);
        Some(frame)
    }

    fn return_from_frame(&mut self) -> Option<()> {
        let popped = self.cpu.pop().bits;
        let frame = self.pop_frame(self.frames.last()?.caller.as_ref().map_or(popped, |caller| caller.return_to))?;
        if frame.last_doubt.is_some() {
            // Even a constant result is uncertain if the way to it was.
            let result = self.cpu.get(Reg::RAX);
            self.cpu.set(Reg::RAX, Value { trust: result.trust.max(Trust::Stale), ..result });
        }
        Some(())
    }

    /// Gives up in the middle of a function, as if it had released the locks that it took.
    fn abandon_frame(&mut self) -> Option<()> {
        let earlier = self.frames.last()?.caller.as_ref().map_or(0, |caller| caller.sections);
        self.trace.sections.end_from(earlier, self.time);
        self.last_gap = self.time;
        self.leave_frame()
    }

    /// Returns from the innermost frame without running the rest of it.
    fn leave_frame(&mut self) -> Option<()> {
        let at = Addr(self.ip.wrapping_sub(self.returned.into()));
        let (ip, stack_pointer, preserved) = match &self.frames.last()?.caller {
            Some(caller) => (caller.return_to, caller.stack_pointer, caller.preserved),
            None => {
                self.unwinds += 1;
                let registers = self.cpu.registers(self.ip);
                let mut read = |address: Addr| Some(self.cpu.memory.load(address.0, 8).bits);
                let outer =
                    stack::caller(self.view.space, at, &registers, &mut read).filter(|_| self.unwinds < MAX_UNWINDS)?;
                (outer.ip, outer[Reg::RSP], Reg::PRESERVED.map(|reg| Value::sure(outer[reg])))
            }
        };
        self.pop_frame(ip)?;
        self.cpu.set(Reg::RSP, Value::sure(stack_pointer));
        Reg::PRESERVED.into_iter().zip(preserved).for_each(|(reg, value)| self.cpu.set(reg, value));
        self.guess_results();
        Some(())
    }
}
