//! The daemon's life: start-up, the loop, reloads and the end, with systemd told of each.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::{error, info};

use crate::child::ChildId;
use crate::config::Config;
use crate::fleet::link::{self, Link};
use crate::http::Server;
use crate::protocol::News;
use crate::supervisor::Supervisor;
use crate::{log, unix_time};

/// How long workers get to send their last news. Then they die with the daemon.
const FAREWELL: Duration = Duration::from_secs(3);
/// What the hive has not taken by then, the next daemon delivers.
const LAST_DISPATCH: Duration = Duration::from_secs(1);
/// Workers wait when the daemon is this far behind.
const BACKLOG: usize = 64;

pub enum Event {
    News(ChildId, News),
    Closed(ChildId),
    Reload,
    End,
}

/// What the loop and the HTTP server share.
pub struct Shared {
    supervisor: Mutex<Supervisor>,
    /// When the loop will have come round again at the latest. None until it first has, and once it is ending.
    pub due: Mutex<Option<Instant>>,
}

impl Shared {
    pub fn supervisor(&self) -> MutexGuard<'_, Supervisor> {
        lock(&self.supervisor)
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn run(path: &Path) -> Result<()> {
    let (events, inbox) = mpsc::sync_channel(BACKLOG);
    forward_signals(events.clone())?;
    let (config, security) = Config::load(path)?;
    log::start()?;
    let _claim = claim(&config.state_dir)?;
    let listener = TcpListener::bind(config.listen)
        .with_context(|| format!("cannot listen on {}; stop what has the port, or change `listen`", config.listen))?;
    let address = listener.local_addr()?;
    let (bell, rings) = link::bell();
    let shared =
        Arc::new(Shared { supervisor: Mutex::new(Supervisor::new(config, events, bell)), due: Mutex::new(None) });
    let server = Server::start(listener, security, shared.clone())?;
    info!(%address, version = env!("CARGO_PKG_VERSION"), "listening");
    let link = Link::start(shared.clone(), rings)?;
    notify(NotifyState::Ready);

    let watchdog = sd_notify::watchdog_enabled().map_or(Duration::MAX, |timeout| timeout / 3);
    let mut next_scan = Instant::now();
    loop {
        if Instant::now() >= next_scan {
            let mut supervisor = shared.supervisor();
            supervisor.scan();
            next_scan = Instant::now() + supervisor.config.scan_interval.min(watchdog);
            *lock(&shared.due) = Some(next_scan);
            notify(NotifyState::Watchdog);
        }
        match take_event(&inbox, &shared, next_scan) {
            Some(Event::End) => break,
            Some(Event::Reload) => {
                reload(path, &shared, &server);
                next_scan = Instant::now();
            }
            _ => {}
        }
    }

    notify(NotifyState::Stopping);
    *lock(&shared.due) = None;
    shared.supervisor().begin_to_end();
    let deadline = Instant::now() + FAREWELL;
    while shared.supervisor().has_workers() && Instant::now() < deadline {
        take_event(&inbox, &shared, deadline);
    }
    shared.supervisor().archive.save(unix_time());
    shared.supervisor().bell = None;
    link.finish(LAST_DISPATCH);
    info!("stopped");
    Ok(())
}

/// Hands a worker's event to the supervisor, and returns any other.
fn take_event(inbox: &Receiver<Event>, shared: &Shared, deadline: Instant) -> Option<Event> {
    match inbox.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()? {
        Event::News(child, news) => shared.supervisor().hear(child, news),
        Event::Closed(child) => shared.supervisor().closed(child),
        other => return Some(other),
    }
    None
}

fn forward_signals(events: SyncSender<Event>) -> Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let event = |signal| if signal == SIGHUP { Event::Reload } else { Event::End };
    let forward = move || signals.forever().try_for_each(|signal| events.send(event(signal)).ok());
    thread::Builder::new().name("signals".into()).spawn(forward)?;
    Ok(())
}

/// Two daemons would each spend the budget, and undo each other's guards. The lock is on the folder itself, which
/// takes no room on a full disk.
fn claim(state_dir: &Path) -> Result<File> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(state_dir);
    let folder = made.and_then(|()| File::open(state_dir));
    let name = state_dir.display();
    let folder = folder.with_context(|| format!("cannot use {name}; make the folder, or change `state_dir`"))?;
    let is_open = folder.metadata()?.mode() & 0o002 != 0;
    ensure!(
        !is_open,
        "any user could plant findings or the kill switch in {name}; `chmod o-w` it, or change `state_dir`"
    );
    if let Err(fs::TryLockError::WouldBlock) = folder.try_lock() {
        bail!("another daemon is using {name}; stop it, or change `state_dir`");
    }
    Ok(folder)
}

fn reload(path: &Path, shared: &Shared, server: &Server) {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        let _ = sd_notify::notify(&[NotifyState::Reloading, now]);
    }
    let loaded = Config::load(path);
    let mut supervisor = shared.supervisor();
    let applied = loaded.and_then(|(config, security)| {
        let is_rooted = (config.listen, &config.state_dir) == (supervisor.config.listen, &supervisor.config.state_dir);
        ensure!(is_rooted, "{}: `listen` and `state_dir` change only with a restart", path.display());
        server.secure(security);
        supervisor.reconfigure(config);
        Ok(())
    });
    supervisor.last_reload_succeeded = applied.is_ok();
    match applied {
        Ok(()) => info!(services = supervisor.config.services.len(), "reloaded"),
        Err(error) => error!(cause = ?format!("{error:#}"), "the old configuration stays"),
    }
    notify(NotifyState::Ready);
}

/// Does nothing outside systemd. Under it, a message that is lost shows as a timeout there.
fn notify(state: NotifyState) {
    let _ = sd_notify::notify(&[state]);
}
