//! A replica's life: start-up, its chores, reloads and the end.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use racewatch_daemon::http::{Security, Server};
use racewatch_daemon::{lock, log};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::{error, info, warn};

use crate::access::Tokens;
use crate::explainer::Sources;
use crate::replica::Replica;

const SECOND: Duration = Duration::from_secs(1);

pub struct Settings {
    pub listen: SocketAddr,
    /// A path or a URL.
    pub database: String,
    pub database_ca_file: Option<PathBuf>,
    /// The hosts' and the operators'.
    pub token_files: Option<(PathBuf, PathBuf)>,
    /// A certificate and its key.
    pub tls_files: Option<(PathBuf, PathBuf)>,
    pub debug_dirs: Vec<PathBuf>,
    pub debuginfod: Vec<String>,
}

impl Settings {
    fn is_exposed(&self) -> bool {
        !self.listen.ip().to_canonical().is_loopback()
    }

    fn secrets(&self) -> Result<(Tokens, Security)> {
        let tokens = self.token_files.as_ref().map(|(hosts, operators)| Tokens::load(hosts, operators));
        let tokens = tokens.transpose()?.unwrap_or_default();
        ensure!(
            tokens.are_required() || !self.is_exposed(),
            "on {} anyone who can connect could read, forge and mute findings; give --host-token-file and \
             --operator-token-file, or listen on loopback",
            self.listen
        );
        let security = self.tls_files.clone().map(|(certificate, key)| Security::encrypted(certificate, key));
        Ok((tokens, security.transpose()?.unwrap_or_default()))
    }
}

/// Returns at SIGTERM or SIGINT. A request that is cut off then is repeated by its host.
pub fn serve(settings: Settings) -> Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let (tokens, security) = settings.secrets()?;
    log::start()?;
    if settings.is_exposed() && settings.tls_files.is_none() {
        warn!("tokens and findings come in the clear; give --tls-cert-file, or put a proxy with TLS in front");
    }
    if settings.is_exposed() && tokens.are_guessable() {
        warn!("a token is short enough to be guessed; make one with `openssl rand -hex 32`");
    }
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let listener = TcpListener::bind(settings.listen)
        .with_context(|| format!("cannot listen on {}; stop what has the port, or change --listen", settings.listen))?;
    let address = listener.local_addr()?;

    let replica = Arc::new(Replica::open(&settings.database, settings.database_ca_file.as_deref())?);
    *lock(&replica.tokens) = tokens;
    start_chores(
        &replica,
        Sources { debug_dirs: settings.debug_dirs.clone(), debuginfod: settings.debuginfod.clone() },
    )?;
    let server = Server::start(listener, security, replica.clone())?;
    info!(%address, database = replica.database.name(), version = env!("CARGO_PKG_VERSION"), "listening");

    for _ in signals.forever().take_while(|signal| *signal == SIGHUP) {
        match settings.secrets() {
            Ok((tokens, security)) => {
                *lock(&replica.tokens) = tokens;
                server.secure(security);
                info!("reloaded");
            }
            Err(error) => error!(cause = ?format!("{error:#}"), "the old tokens and certificate stay"),
        }
    }
    info!("stopped");
    Ok(())
}

fn start_chores(replica: &Arc<Replica>, sources: Sources) -> Result<()> {
    repeat(replica, "renew", SECOND, |replica| {
        let renewed = replica.renew();
        match (replica.is_healthy.swap(renewed.is_ok(), Relaxed), renewed) {
            (true, Err(error)) => {
                error!(cause = ?format!("{error:#}"), "the database is away; hosts will deliver later")
            }
            (false, Ok(())) => info!("the database works again"),
            _ => {}
        }
        Ok(())
    })?;
    repeat(replica, "sample", 30 * SECOND, Replica::sample)?;
    repeat(replica, "prune", 900 * SECOND, Replica::prune)?;
    repeat(replica, "explain", SECOND, move |replica| {
        while replica.explain_some(&sources)? {}
        Ok(())
    })
}

fn repeat(
    replica: &Arc<Replica>,
    chore: &'static str,
    pause: Duration,
    work: impl Fn(&Replica) -> Result<()> + Send + 'static,
) -> Result<()> {
    let replica = replica.clone();
    thread::Builder::new().name(chore.into()).spawn(move || {
        loop {
            if let Some(error) = work(&replica).err().filter(|_| replica.is_healthy.load(Relaxed)) {
                warn!(chore, cause = ?format!("{error:#}"), "a chore failed");
            }
            thread::sleep(pause);
        }
    })?;
    Ok(())
}
