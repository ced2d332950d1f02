//! The one handle on everything that racewatch has in the kernel.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use libbpf_rs::{Link, MapCore, MapFlags, RingBuffer, RingBufferBuilder};
use racewatch_model::{Addr, ModuleId, Pid, Registers, Snapshot, Thread, ThreadCounters, Tid, Usage, Watch, WatchId};
use rustix::event::{PollFd, PollFlags, poll};

use crate::armer::Armer;
use crate::bpf::{Bpf, shared, types};
use crate::perf::{Event, Trigger};
use crate::records::{self, Record};
use crate::reflex::Reflexes;
use crate::selftest::{Calibration, calibrate};
use crate::watchdog::{PATIENCE, Watchdog};
use crate::{Error, pmu};

pub struct Kernel {
    pub calibration: Calibration,
    ring: RingBuffer<'static>,
    inbox: Rc<RefCell<Vec<Record>>>,
    reflex: Reflexes,
    armer: Arc<Mutex<Armer>>,
    alarm: Arc<OwnedFd>,
    samplers: Vec<Event>,
    bpf: Arc<Bpf>,
    watchdog: Watchdog,
}

/// Running totals.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub sampling: Duration,
    /// Time in string copies while a data watchpoint slowed them.
    pub slow_copies: Duration,
    pub reflex_cpu: Duration,
    pub pmu_interrupts: u64,
    pub stray_traps: u64,
    pub lost_records: u64,
    /// Processes that targets have started, and those of them that did not fit into the kernel's table.
    pub births: u64,
    pub lost_births: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct ThreadState {
    pub counters: ThreadCounters,
    /// As they were when the thread last entered the kernel.
    pub registers: Registers,
    /// Changes when the process calls `exec`.
    pub exec_id: u64,
    /// Changes when the process maps or unmaps code.
    pub layout: u64,
    /// The context switches of the process's threads that have exited.
    pub past_switches: u64,
    /// The system call that it sleeps in. None also for a thread that is stopped, frozen or waits for a CPU.
    pub call: Option<u64>,
    /// Its id in its own PID namespace, which is the one that locks record.
    pub own_tid: u32,
    /// A listing that lacks this thread is cut short: the kernel ends one when the thread that it stands on exits.
    pub is_youngest: bool,
    name: [u8; 16],
}

impl ThreadState {
    /// A sleeping thread's registers are as it left them, and its stack can be read at leisure.
    pub fn snapshot(&self) -> Snapshot {
        let (thread, name) = (self.counters.thread, records::thread_name(&self.name));
        Snapshot { thread, name, registers: self.registers, stack_start: Addr(0), stack: Vec::new() }
    }
}

/// Lists the threads of one process, without stopping any.
pub struct Threads(Pid, Link);

impl Threads {
    /// Replaces `states`. With thousands of threads, fresh memory for them would cost as much as the listing.
    pub fn read(&self, states: &mut Vec<ThreadState>) -> io::Result<()> {
        states.clear();
        let mut listing = BufReader::with_capacity(1 << 15, libbpf_rs::Iter::new(&self.1).map_err(io::Error::other)?);
        let state = |raw: types::thread| ThreadState {
            counters: ThreadCounters {
                thread: Thread { pid: self.0, tid: Tid(raw.tid) },
                runtime: Duration::from_nanos(raw.runtime_ns),
                switches: raw.switches,
                spawned: raw.spawned,
            },
            registers: records::registers(&raw.registers),
            exec_id: raw.exec_id,
            layout: raw.layout,
            past_switches: raw.past_switches,
            call: Some(raw.call).filter(|&call| call != u64::MAX),
            own_tid: raw.own_tid,
            is_youngest: raw.is_youngest != 0,
            name: raw.name,
        };
        let mut bytes = [0; size_of::<types::thread>()];
        while !listing.fill_buf()?.is_empty() {
            listing.read_exact(&mut bytes)?;
            states.push(state(bytemuck::pod_read_unaligned(&bytes)));
        }
        Ok(())
    }
}

impl Kernel {
    /// Loads the BPF programs and sees real watchpoints hit. To be called from the thread that outlives
    /// the others, and early, as it forks the watchdog.
    pub fn start() -> Result<Self, Error> {
        let watchdog = Watchdog::start().map_err(Error::doing("start the watchdog"))?;
        let bpf = Arc::new(Bpf::load()?);
        // The first listing also tells the programs which PID namespace we are in.
        threads_of(&bpf, Pid(std::process::id()))?.read(&mut Vec::new()).map_err(Error::doing("list threads"))?;

        let inbox = Rc::new(RefCell::new(Vec::new()));
        let ring = ring(&bpf, inbox.clone()).map_err(Error::Bpf)?;
        let mut armer = Armer::new(bpf.clone(), watchdog.pulse).map_err(Error::doing("create a timer"))?;
        let alarm = armer.alarm.clone();
        let calibration = calibrate(&bpf, &mut armer)?;
        let armer = Arc::new(Mutex::new(armer));
        let reflex = Reflexes::start(bpf.clone(), armer.clone()).map_err(Error::doing("open perf events"))?;
        let kernel = Self { calibration, ring, inbox, reflex, armer, alarm, samplers: Vec::new(), bpf, watchdog };
        kernel.records();
        Ok(kernel)
    }

    /// Makes `pid` a target. Processes that it starts from now on become targets too.
    pub fn follow(&self, pid: Pid) -> Result<Threads, Error> {
        let targets = &self.bpf.skeleton.maps.targets;
        let threads = threads_of(&self.bpf, pid)?;
        targets.update(&pid.0.to_ne_bytes(), &[0; 4], MapFlags::ANY).map_err(Error::Bpf)?;
        Ok(threads)
    }

    pub fn forget(&self, pid: Pid) {
        let _ = self.bpf.skeleton.maps.targets.delete(&pid.0.to_ne_bytes());
    }

    pub fn targets(&self) -> Vec<Pid> {
        self.bpf.skeleton.maps.targets.keys().map(|key| Pid(bytemuck::pod_read_unaligned(&key))).collect()
    }

    /// Whether `thread` has a debug register free. It takes no trap, as nothing is enabled.
    pub fn has_free_slot(&self, thread: Thread) -> Result<bool, Error> {
        match Event::breakpoint(thread.tid, Addr(0), Trigger::Write, false, self.bpf.trap_handler()) {
            Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => Ok(false),
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => {
                Err(Error::doing("set a watchpoint in the target")(error))
            }
            _ => Ok(true),
        }
    }

    fn armer(&self) -> MutexGuard<'_, Armer> {
        self.armer.lock().expect("panics abort")
    }

    /// `bias` says where a process has loaded a module. Whatever the result, the watch is to be disarmed.
    /// Returns when its window began.
    pub fn arm(&self, watch: &Watch, bias: &dyn Fn(Pid, ModuleId) -> Option<u64>) -> Result<Duration, Error> {
        self.watchdog.pulse.beat();
        self.armer().arm(watch, bias).map_err(Error::doing("arm a watch"))
    }

    /// None if the watch is not armed.
    pub fn disarm(&self, watch: WatchId) -> Option<Usage> {
        self.armer().disarm(watch)
    }

    /// Asks for clock samples at the next timer interrupts that find a target running.
    pub fn want_samples(&self, count: u32) {
        shared!(self.bpf, samples_wanted).store(count.into(), Relaxed);
    }

    /// Opens `source`, still disabled, on each CPU that takes it. False if none does.
    pub fn open_pmu(&mut self, source: &pmu::Source) -> bool {
        let handler = self.bpf.skeleton.progs.on_precise_sample.as_fd();
        let cpus = crate::scheduling::online_cpus().into_iter().flatten().map(|cpu| cpu as i32);
        self.samplers = cpus.filter_map(|cpu| Event::open(source.attributes(), -1, cpu, handler).ok()).collect();
        self.samplers.iter().for_each(|event| self.watchdog.pulse.cover(event.descriptor()));
        !self.samplers.is_empty()
    }

    pub fn run_pmu(&self, on: bool) {
        for event in &self.samplers {
            if on { drop(event.enable(None)) } else { event.disable() }
        }
    }

    /// Sleeps until the programs call, one of `others` is readable or `timeout` passes, and tells which
    /// of `others` are readable. It may return early. The watchdog takes each call as a sign of life.
    pub fn wait<const N: usize>(&self, timeout: Duration, others: [BorrowedFd; N]) -> [bool; N] {
        self.watchdog.pulse.beat();
        let fds = others.into_iter().chain([self.bpf.skeleton.maps.records.as_fd(), self.alarm.as_fd()]);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ = poll(&mut fds, timeout.min(PATIENCE * 3 / 4).try_into().ok().as_ref());
        std::array::from_fn(|index| !fds[index].revents().is_empty())
    }

    pub fn records(&self) -> Vec<Record> {
        self.ring.consume_raw();
        self.inbox.borrow_mut().extend(self.armer().expired().map(Record::Spent));
        self.inbox.take()
    }

    pub fn counters(&self) -> Counters {
        let bpf = &self.bpf;
        Counters {
            sampling: Duration::from_nanos(shared!(bpf, sampling_ns).load(Relaxed)),
            slow_copies: Duration::from_nanos(shared!(bpf, slow_copy_ns).load(Relaxed)),
            reflex_cpu: self.reflex.cpu_time(),
            pmu_interrupts: shared!(bpf, precise_interrupts).load(Relaxed),
            stray_traps: shared!(bpf, stray_traps).load(Relaxed),
            lost_records: shared!(bpf, lost_records).load(Relaxed),
            births: shared!(bpf, births).load(Relaxed),
            lost_births: shared!(bpf, lost_births).load(Relaxed),
        }
    }
}

fn threads_of(bpf: &Bpf, pid: Pid) -> Result<Threads, Error> {
    Ok(Threads(pid, bpf.thread_iterator(pid).map_err(Error::doing("list threads with BPF (Linux 6.1 or later)"))?))
}

fn ring(bpf: &Bpf, inbox: Rc<RefCell<Vec<Record>>>) -> libbpf_rs::Result<RingBuffer<'static>> {
    let mut builder = RingBufferBuilder::new();
    builder.add(&bpf.skeleton.maps.records, move |bytes| {
        inbox.borrow_mut().extend(records::decode(bytes));
        0
    })?;
    builder.build()
}
