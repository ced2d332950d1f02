//! The thread that acts on the trap handler's behalf within microseconds, since BPF cannot arm or disarm an event.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use libbpf_rs::RingBufferBuilder;
use racewatch_model::{Addr, Pid, Thread, Tid, WatchId};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use crate::armer::Armer;
use crate::bpf::{Bpf, types};
use crate::scheduling;

pub(crate) struct Reflex {
    stop: OwnedFd,
    cpu_ns: Arc<AtomicU64>,
    thread: Option<JoinHandle<()>>,
}

impl Reflex {
    pub fn start(bpf: Arc<Bpf>, armer: Arc<Mutex<Armer>>) -> io::Result<Self> {
        let mut builder = RingBufferBuilder::new();
        let answer = move |bytes: &[u8]| {
            let call: types::reflex = bytemuck::pod_read_unaligned(bytes);
            let (id, herald) = (WatchId(call.watch_id), Thread { pid: Pid(call.pid), tid: Tid(call.tid) });
            let mut armer = armer.lock().expect("panics abort");
            match call.address {
                0 => armer.cut_off(id),
                address => armer.arm_late(id, herald, Addr(address)),
            }
            0
        };
        builder.add(&bpf.skeleton.maps.reflexes, answer).map_err(io::Error::other)?;
        let calls = builder.build().map_err(io::Error::other)?;
        let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
        let cpu_ns = Arc::new(AtomicU64::new(0));
        let (stopped, used) = (stop.try_clone()?, cpu_ns.clone());
        let thread = thread::Builder::new().name("reflex".into()).spawn(move || {
            scheduling::run_at_once();
            let ring = bpf.skeleton.maps.reflexes.as_fd();
            let mut fds = [PollFd::new(&stopped, PollFlags::IN), PollFd::new(&ring, PollFlags::IN)];
            while fds[0].revents().is_empty() {
                let _ = poll(&mut fds, None);
                calls.consume_raw();
                used.store(scheduling::thread_cpu_time().as_nanos() as u64, Relaxed);
            }
        })?;
        Ok(Self { stop, cpu_ns, thread: Some(thread) })
    }

    pub fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.cpu_ns.load(Relaxed))
    }
}

impl Drop for Reflex {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.stop, &1u64.to_ne_bytes());
        self.thread.take().map(JoinHandle::join);
    }
}
