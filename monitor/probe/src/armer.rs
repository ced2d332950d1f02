//! The life of a watch in the kernel: arming its probes, and taking them down again.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytemuck::bytes_of;
use libbpf_rs::{MapCore, MapFlags};
use racewatch_model::{Addr, Aim, ModuleId, Pid, Stop, Thread, Tid, Usage, Watch, WatchId};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

use crate::bpf::types::{self, hold_state};
use crate::bpf::{Bpf, MAX_WATCHES, shared};
use crate::perf::{Event, Trigger};
use crate::probes::{Setting, setting};
use crate::scheduling::now;
use crate::watchdog::Pulse;

/// A held thread has interrupts off, so this is also how long its CPU stays deaf.
const HOLD: Duration = Duration::from_micros(200);
/// Arming late probes for longer would eat the hold that they are meant to fill.
const LATE_ARMING: Duration = Duration::from_micros(110);
/// A parked thread runs on without a trap, so its watch is ended by the clock.
const LONGEST_PARKED: Duration = Duration::from_millis(3);
/// A call that takes longer than this has had to interrupt a running thread.
const QUICK_CALL: Duration = Duration::from_micros(6);
/// A call that takes longer than this was itself preempted, or waited for a hold that is counted already.
const LONGEST_INTERRUPTION: Duration = Duration::from_micros(20);

pub(crate) struct Armer {
    bpf: Arc<Bpf>,
    pulse: &'static Pulse,
    slots: [Option<Armed>; MAX_WATCHES],
    /// Readable while a watch has expired.
    pub alarm: Arc<OwnedFd>,
    /// Since Linux 6.10 a trap counts against the fuse only if the handler says so. Before, every trap does.
    pub handler_decides_fuse: bool,
}

struct Armed {
    id: WatchId,
    since: Duration,
    fuse: u32,
    events: Vec<Event>,
    keys: Vec<types::probe_key>,
    late: Option<(Vec<Thread>, Setting)>,
    patience: Duration,
    /// When its last hold is given up, if no trap ends the watch before.
    expires: Option<Duration>,
    /// This watch's part of `slowed_threads`.
    slowed: u64,
    usage: Usage,
}

/// The wait for a late probe to be hit.
pub(crate) struct Vigil {
    slot: usize,
    until: Duration,
}

impl Vigil {
    pub fn goes_on(&self, bpf: &Bpf) -> bool {
        let state = shared!(bpf, watches[self.slot].hold).load(SeqCst) % u64::from(hold_state::HOLD_STATES.0);
        state == u64::from(hold_state::HOLD_OPEN.0) && now() < self.until
    }
}

impl Armer {
    pub fn new(bpf: Arc<Bpf>, pulse: &'static Pulse) -> io::Result<Self> {
        let alarm = Arc::new(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?);
        Ok(Self { bpf, pulse, slots: Default::default(), alarm, handler_decides_fuse: true })
    }

    /// Arms what it can: threads come and go, and a debugger may hold some registers. `disarm` tells how many.
    /// Any other failure is returned, with the watch still to be disarmed. Returns when its window began.
    pub fn arm(&mut self, watch: &Watch, bias: &dyn Fn(Pid, ModuleId) -> Option<u64>) -> io::Result<Duration> {
        let slot = self.slots.iter().position(Option::is_none).ok_or(io::ErrorKind::QuotaExceeded)?;
        self.reset(slot, watch);
        let (bpf, pulse) = (&*self.bpf, self.pulse);
        let armed = self.slots[slot].insert(Armed {
            id: watch.id,
            since: now(),
            fuse: if self.handler_decides_fuse { 1 } else { watch.traps },
            events: Vec::new(),
            keys: Vec::new(),
            late: None,
            patience: Duration::ZERO,
            expires: None,
            slowed: 0,
            usage: Usage::default(),
        });
        // Everything is opened first and enabled in one go: a hot site uses up its traps in microseconds.
        let mut opened = Vec::new();
        for (index, probe) in watch.probes.iter().enumerate() {
            let setting = |bias: &dyn Fn(ModuleId) -> Option<u64>| {
                let setting = setting(&probe.aim, bias)?;
                let entry =
                    types::probe { watch_id: watch.id.0, slot: slot as u32, index: index as u32, ..setting.entry };
                Some(Setting { entry, ..setting })
            };
            match probe.aim {
                Aim::Echo { patience, .. } => armed.patience = patience,
                Aim::Late { .. } => {
                    armed.late = setting(&|_| None).map(|setting| (probe.threads.clone(), setting));
                    continue;
                }
                _ => {}
            }
            for &thread in &probe.threads {
                let Some(setting) = setting(&|module| bias(thread.pid, module)) else { continue };
                let inherit = probe.inherited.contains(&thread);
                opened.extend(armed.open(bpf, pulse, thread, &setting, inherit)?.map(|event| (event, inherit)));
            }
        }
        // Opening the host's first event waits for an RCU grace period, which is longer than most windows.
        armed.since = now();
        shared!(bpf, watches[slot].deadline_ns).store(nanos(armed.since + watch.window), SeqCst);
        for (event, inherit) in opened {
            armed.enable(event, inherit);
        }
        let early_traps = shared!(bpf, watches[slot].traps).load(SeqCst);
        shared!(bpf, watches[slot].max_traps).store(early_traps + u64::from(watch.traps), SeqCst);
        shared!(bpf, watches[slot].hold_from_ns).store(nanos(now()), SeqCst);
        Ok(armed.since)
    }

    fn slot_of(&self, id: WatchId) -> Option<usize> {
        self.slots.iter().position(|slot| slot.as_ref().is_some_and(|armed| armed.id == id))
    }

    fn armed(&mut self, id: WatchId) -> Option<&mut Armed> {
        self.slots[self.slot_of(id)?].as_mut()
    }

    fn reset(&self, slot: usize, watch: &Watch) {
        macro_rules! set {
            ($($($field:ident).+ = $value:expr),*) => {$(
                shared!(self.bpf, watches[slot].$($field).+).store($value, SeqCst);
            )*};
        }
        let unfused = watch.probes.iter().any(|probe| !probe.inherited.is_empty());
        set!(hold_from_ns = u64::MAX, hold_ns = nanos(HOLD));
        // Traps that come while threads are still being armed cannot be held, and have an allowance of their own.
        set!(max_traps = 2 * u64::from(watch.traps), max_holds = watch.holds.into(), unfused = unfused.into());
        let parks = watch.probes.iter().any(|probe| matches!(probe.aim, Aim::Echo { stop: Stop::After, .. }));
        set!(parks = parks.into(), traps = 0, holds = 0, held_ns = 0, spent = 0, hold = 0, overtaken = 0);
        set!(seeds = watch.seeds.into(), holder.tid = 0, parking.task = 0, id = watch.id.0);
    }

    /// Arms the watch's late probes at the herald's address, in as many threads but the herald as time allows.
    ///
    /// If the caller has `preempted` the herald, it can hold it with interrupts on by staying on its CPU.
    /// The result says for how long it should.
    pub fn arm_late(&mut self, call: &types::reflex, preempted: bool) -> Option<Vigil> {
        let slot = self.slot_of(WatchId(call.watch_id))?;
        let armed = self.slots[slot].as_mut()?;
        let (began, patience) = (now(), if preempted { armed.patience } else { Duration::ZERO });
        let arming = Vigil { slot, until: began + patience.max(LATE_ARMING) };
        if let Some((mut threads, setting)) = armed.late.take() {
            let newborn = Thread { pid: Pid(call.pid), tid: Tid(call.newborn as u32) };
            if call.newborn != 0 && !threads.contains(&newborn) {
                threads.insert(0, newborn);
            }
            let setting = Setting { address: Addr(call.address), ..setting };
            for thread in threads.into_iter().filter(|thread| thread.tid.0 != call.tid && arming.goes_on(&self.bpf)) {
                if let Ok(Some(event)) = armed.open(&self.bpf, self.pulse, thread, &setting, false) {
                    armed.enable(event, false);
                }
            }
        }
        if shared!(self.bpf, watches[slot].holds).load(SeqCst)
            >= shared!(self.bpf, watches[slot].max_holds).load(SeqCst)
        {
            armed.expires = Some(began + LONGEST_PARKED);
            self.set_alarm();
        }
        preempted.then_some(Vigil { slot, until: began + patience })
    }

    /// Charges the watch for a vigil. False if it has gone meanwhile.
    pub fn held(&mut self, id: WatchId, time: Duration) -> bool {
        self.armed(id).map(|armed| armed.usage.held += time).is_some()
    }

    fn set_alarm(&self) {
        let first = self.slots.iter().flatten().filter_map(|armed| armed.expires).min().unwrap_or_default();
        let alarm = Itimerspec { it_interval: Timespec::default(), it_value: first.try_into().unwrap_or_default() };
        let _ = timerfd_settime(&self.alarm, TimerfdTimerFlags::ABSTIME, &alarm);
    }

    /// The watches whose last hold has been given up.
    pub fn expired(&self) -> impl Iterator<Item = WatchId> {
        self.slots.iter().flatten().filter(|armed| armed.expires.is_some_and(|at| at <= now())).map(|armed| armed.id)
    }

    /// Stops the watch's traps at once, and leaves the rest to `disarm`.
    pub fn cut_off(&mut self, id: WatchId) {
        if let Some(armed) = self.armed(id) {
            armed.close();
        }
    }

    /// None if the watch is not armed.
    pub fn disarm(&mut self, id: WatchId) -> Option<Usage> {
        let slot = self.slot_of(id)?;
        let mut armed = self.slots[slot].take()?;
        let bpf = &self.bpf;
        shared!(bpf, watches[slot].spent).store(1, SeqCst);
        armed.close();
        if armed.expires.is_some() {
            self.set_alarm();
        }
        for key in &armed.keys {
            let _ = bpf.skeleton.maps.probes.delete(bytes_of(key));
        }
        shared!(bpf, slowed_threads)
            .store(self.slots.iter().flatten().fold(0, |all, armed| all | armed.slowed), SeqCst);
        Some(Usage {
            traps: shared!(bpf, watches[slot].traps).load(SeqCst),
            holds: shared!(bpf, watches[slot].holds).load(SeqCst),
            held: armed.usage.held + Duration::from_nanos(shared!(bpf, watches[slot].held_ns).load(SeqCst)),
            armed_for: now() - armed.since,
            ..armed.usage
        })
    }
}

impl Armed {
    fn open(
        &mut self,
        bpf: &Bpf,
        pulse: &Pulse,
        thread: Thread,
        setting: &Setting,
        inherit: bool,
    ) -> io::Result<Option<Event>> {
        let key = types::probe_key { address: setting.address.0, pid: thread.pid.0.into() };
        if !self.keys.iter().any(|ours| bytes_of(ours) == bytes_of(&key)) {
            // The handler tells probes apart by their address, so a second one at the same address must wait.
            if bpf.skeleton.maps.probes.update(bytes_of(&key), bytes_of(&setting.entry), MapFlags::NO_EXIST).is_err() {
                return Ok(None);
            }
            self.keys.push(key);
        }
        if setting.trigger != Trigger::Execute {
            self.slowed |= if inherit { u64::MAX } else { 1 << (thread.tid.0 % 64) };
            shared!(bpf, slowed_threads).fetch_or(self.slowed, SeqCst);
        }
        match Event::breakpoint(thread.tid, setting.address, setting.trigger, inherit, bpf.trap_handler()) {
            Ok(event) => {
                pulse.cover(event.descriptor());
                Ok(Some(event))
            }
            Err(error) => match error.raw_os_error() {
                Some(libc::ENOSPC) => {
                    self.usage.refused += 1;
                    Ok(None)
                }
                // The thread has exited, or the address is no user address.
                Some(libc::ESRCH | libc::EINVAL) => Ok(None),
                _ => Err(error),
            },
        }
    }

    fn enable(&mut self, event: Event, inherited: bool) {
        let began = now();
        if event.enable((!inherited).then_some(self.fuse)).is_ok() {
            self.usage.armed += 1;
            self.events.push(event);
        }
        // Opening interrupted the thread as well, but takes too long in any case to be told apart.
        self.usage.arming += 2 * interruption_since(began);
    }

    fn close(&mut self) {
        for event in self.events.drain(..) {
            let began = now();
            drop(event);
            self.usage.arming += interruption_since(began);
        }
    }
}

/// The caller waits while the thread is interrupted, and the thread loses about half of that time.
fn interruption_since(began: Duration) -> Duration {
    let took = now() - began;
    if took > QUICK_CALL { took.min(LONGEST_INTERRUPTION) / 2 } else { Duration::ZERO }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}
