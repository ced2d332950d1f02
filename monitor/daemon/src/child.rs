//! A worker process and its pipes. Each pipe has a thread, so that no worker can block the daemon.

use std::io::{self, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::{fs, thread};

use procfs::FromRead;
use procfs::process::StatM;
use rustix::process::Signal;

use crate::protocol::{self, Job, News, Order};
use crate::run::Event;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChildId(u64);

pub struct Child {
    pub id: ChildId,
    process: process::Child,
    orders: Option<SyncSender<Order>>,
}

impl Child {
    /// To be called on the main thread only: the worker dies with the thread that started it.
    pub fn spawn(job: Job, service: &str, events: SyncSender<Event>) -> io::Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = ChildId(NEXT.fetch_add(1, Relaxed));
        let (mut input, mut output) = (io::pipe()?, io::pipe()?);
        let (orders, queue) = mpsc::sync_channel(1);
        // Unlike the path, this is still the same binary after an upgrade.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("racewatch").args(["worker", service]).env_remove("NOTIFY_SOCKET").process_group(0);
        command.stdin(input.0).stdout(output.1).stderr(Stdio::inherit());
        thread::Builder::new().name("orders".into()).spawn(move || {
            protocol::send(&mut input.1, &job)?;
            drop(job);
            queue.iter().try_for_each(|order| protocol::send(&mut input.1, &order))
        })?;
        thread::Builder::new().name("news".into()).spawn(move || {
            let mut pipe = BufReader::new(&mut output.0);
            while let Some(news) = protocol::receive::<News>(&mut pipe).unwrap_or_else(|error| {
                tracing::warn!(%error, "a worker's message cannot be read");
                None
            }) {
                events.send(Event::News(id, news)).ok()?;
            }
            events.send(Event::Closed(id)).ok()
        })?;
        Ok(Self { id, process: command.spawn()?, orders: Some(orders) })
    }

    /// False if the worker has yet to read the last one.
    pub fn order(&self, order: Order) -> bool {
        self.orders.as_ref().is_some_and(|orders| orders.try_send(order).is_ok())
    }

    /// Asks it to send its last news and exit.
    pub fn stop(&mut self) {
        self.orders = None;
    }

    pub fn kill(&mut self) {
        self.stop();
        let _ = self.process.kill();
    }

    pub fn reap(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().ok()?
    }

    pub fn resident_bytes(&self) -> u64 {
        let memory = StatM::from_file(format!("/proc/{}/statm", self.process.id()));
        memory.map_or(0, |memory| memory.resident * procfs::page_size())
    }
}

/// The first thing that a worker does. If the daemon has died already, the worker's pipes tell it.
pub fn become_worker() -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(c"rw-worker")?;
    // When the host runs out of memory, a worker goes before any service. A read-only /proc forbids this.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    Ok(())
}
