//! The threads that act on the trap handler's behalf within microseconds, since BPF cannot arm or disarm an event.
//!
//! Each CPU has one, which sleeps until a trap on that CPU calls it. It thereby preempts the thread that trapped,
//! which holds that thread with interrupts on, and leaves the other CPUs to the threads that could collide with it.

use std::cell::RefCell;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use libbpf_rs::{PerfBuffer, PerfBufferBuilder};
use racewatch_model::WatchId;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::armer::Armer;
use crate::bpf::{Bpf, shared, types};
use crate::scheduling;

const STACK_BYTES: usize = 128 << 10;

thread_local! {
    static CALLS: RefCell<Vec<(usize, types::reflex)>> = const { RefCell::new(Vec::new()) };
}

struct Shared {
    buffers: Mutex<PerfBuffer<'static>>,
    bpf: Arc<Bpf>,
    armer: Arc<Mutex<Armer>>,
    stop: OwnedFd,
    cpu_ns: AtomicU64,
}

pub(crate) struct Reflexes {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Reflexes {
    pub fn start(bpf: Arc<Bpf>, armer: Arc<Mutex<Armer>>) -> io::Result<Self> {
        let receive = |cpu: i32, bytes: &[u8]| {
            let call = bytes.get(..size_of::<types::reflex>()).map(bytemuck::pod_read_unaligned);
            CALLS.with_borrow_mut(|calls| calls.extend(call.map(|call| (cpu as usize, call))));
        };
        let builder = PerfBufferBuilder::new(&bpf.skeleton.maps.reflexes).pages(1).sample_cb(receive);
        let buffers = Mutex::new(builder.build().map_err(io::Error::other)?);
        let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
        let shared = Arc::new(Shared { buffers, bpf, armer, stop, cpu_ns: AtomicU64::new(0) });
        // libbpf makes one buffer for each CPU that is online, in order.
        let spawn = |(buffer, cpu)| {
            let shared = shared.clone();
            thread::Builder::new()
                .name("reflex".into())
                .stack_size(STACK_BYTES)
                .spawn(move || shared.serve(buffer, cpu))
        };
        let threads = scheduling::online_cpus()?.into_iter().enumerate().map(spawn).collect::<io::Result<_>>()?;
        Ok(Self { shared, threads })
    }

    pub fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.shared.cpu_ns.load(Relaxed))
    }
}

impl Shared {
    fn serve(&self, buffer: usize, cpu: usize) {
        let buffers = || self.buffers.lock().expect("panics abort");
        let Ok(fd) = buffers().buffer_fd(buffer) else { return };
        // SAFETY: the buffers keep their descriptors open for as long as `self` lives.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        let is_real_time = scheduling::run_at_once();
        if cpu < CpuSet::MAX_CPU {
            let mut only = CpuSet::new();
            only.set(cpu);
            // Outside racewatch's cpuset this fails, and the thread works from another CPU.
            if sched_setaffinity(None, &only).is_ok() && is_real_time {
                shared!(self.bpf, preempting_cpus[cpu / 64]).fetch_or(1 << (cpu % 64), Relaxed);
            }
        }
        let mut fds = [PollFd::new(&self.stop, PollFlags::IN), PollFd::new(&fd, PollFlags::IN)];
        let mut counted = scheduling::thread_cpu_time();
        while fds.iter().all(|fd| !fd.revents().intersects(PollFlags::HUP | PollFlags::ERR))
            && fds[0].revents().is_empty()
        {
            let _ = poll(&mut fds, None);
            let _ = buffers().consume_buffer(buffer);
            let held: Duration = CALLS.take().into_iter().filter_map(|(cpu, call)| self.answer(call, cpu)).sum();
            let used = scheduling::thread_cpu_time();
            let own = (used - std::mem::replace(&mut counted, used)).saturating_sub(held);
            self.cpu_ns.fetch_add(own.as_nanos() as u64, Relaxed);
        }
    }

    /// Returns the time that has been charged to a watch as a hold.
    fn answer(&self, call: types::reflex, cpu: usize) -> Option<Duration> {
        let (id, armer) = (WatchId(call.watch_id), || self.armer.lock().expect("panics abort"));
        if call.address == 0 {
            armer().cut_off(id);
            return None;
        }
        let began = scheduling::thread_cpu_time();
        let vigil = armer().arm_late(&call, sched_getcpu() == cpu)?;
        while vigil.goes_on(&self.bpf) {
            std::hint::spin_loop();
        }
        let held = scheduling::thread_cpu_time() - began;
        armer().held(id, held).then_some(held)
    }
}

impl Drop for Reflexes {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.shared.stop, &1u64.to_ne_bytes());
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
