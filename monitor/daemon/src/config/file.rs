//! The TOML file, key for key, with its defaults.

use std::num::{NonZeroU16, NonZeroU32};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use racewatch_report::suppressions::Suppressions;
use serde::Deserialize;
use toml::Spanned;

use super::values::{Listen, Name, Percent, Time};
use super::{Config, DEFAULT_STATE_DIR, ServiceConfig};
use crate::fleet::wire::is_host_name;
use crate::fleet::{Endpoint, HiveConfig, Token};
use crate::prevention::Prevent;
use crate::protocol::WatchSettings;
use crate::rota::Limits;
use crate::select::{Cgroup, Container, Exe, Pod, Selector, Unit};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    listen: Listen,
    allow_unauthenticated: bool,
    web_config_file: Option<PathBuf>,
    state_dir: PathBuf,
    store_size_mb: NonZeroU32,
    budget: Percent,
    host_budget: Percent,
    scan_interval: Time<10>,
    kubelet_log_dir: PathBuf,
    debug_dirs: Vec<PathBuf>,
    debuginfod: Vec<String>,
    workers: Workers,
    service: Vec<Service>,
    hive: Option<Hive>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Hive {
    url: Spanned<String>,
    token_file: Option<Spanned<PathBuf>>,
    ca_file: Option<Spanned<PathBuf>>,
    host: Option<Spanned<String>>,
    interval: Option<Time<250>>,
    accept_mutes: Option<bool>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Workers {
    max: NonZeroU16,
    turn: Time<1000>,
    lifetime: Time<1000>,
    stall_timeout: Time<3000>,
    memory_mb: NonZeroU32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Service {
    name: Spanned<Name>,
    exe: Option<Exe>,
    unit: Option<Unit>,
    cgroup: Option<Cgroup>,
    container: Option<Container>,
    pod: Option<Pod>,
    budget: Option<Percent>,
    #[serde(default)]
    prevent: Prevent,
    suppressions: Option<Spanned<PathBuf>>,
}

impl Default for File {
    fn default() -> Self {
        Self {
            listen: Listen(([127, 0, 0, 1], 10095).into()),
            allow_unauthenticated: false,
            web_config_file: None,
            state_dir: DEFAULT_STATE_DIR.into(),
            store_size_mb: const { NonZeroU32::new(256).unwrap() },
            budget: Percent(0.01),
            host_budget: Percent(0.01),
            scan_interval: Time(Duration::from_secs(2)),
            kubelet_log_dir: "/var/log".into(),
            debug_dirs: Vec::new(),
            debuginfod: Vec::new(),
            workers: Workers::default(),
            service: Vec::new(),
            hive: None,
        }
    }
}

impl Default for Workers {
    fn default() -> Self {
        Self {
            max: const { NonZeroU16::new(8).unwrap() },
            turn: Time(Duration::from_secs(120)),
            lifetime: Time(Duration::from_secs(6 * 3600)),
            stall_timeout: Time(Duration::from_secs(60)),
            memory_mb: const { NonZeroU32::new(1024).unwrap() },
        }
    }
}

pub fn parse(text: &str, folder: &Path, read: impl Fn(&Path) -> Result<String>) -> Result<Config> {
    let at = |span: Range<usize>, cause: &str| {
        let line = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        let written = text.lines().nth(line).unwrap_or_default().trim_start_matches('\u{feff}').trim();
        anyhow!("line {} (`{}`): {cause}", line + 1, written.chars().take(80).collect::<String>())
    };
    let file: File = toml::from_str(text).map_err(|error| at(error.span().unwrap_or_default(), error.message()))?;
    let with_file = |path: Option<Spanned<PathBuf>>, take: &mut dyn FnMut(String) -> Result<()>| {
        let Some(path) = path else { return Ok(()) };
        let whole = folder.join(path.get_ref());
        let taken = read(&whole).and_then(|text| take(text).with_context(|| whole.display().to_string()));
        taken.map_err(|error| at(path.span(), &format!("{error:#}")))
    };
    let hive = file.hive.map(|Hive { url, token_file, ca_file, host, interval, accept_mutes }| {
        let mut endpoint = Endpoint::new(url.get_ref()).map_err(|error| at(url.span(), &error.to_string()))?;
        with_file(token_file, &mut |text| Token::parse(&text).map(|all| endpoint.token = all.into_iter().next()))?;
        with_file(ca_file, &mut |text| endpoint.trust(text))?;
        let (span, host) = host.map_or_else(|| (url.span(), host_name()), |host| (host.span(), host.into_inner()));
        if !is_host_name(host.trim()) {
            return Err(at(span, "give `host` a name of 1 to 255 bytes that no other host has"));
        }
        let interval = interval.map_or(Duration::from_secs(60), |time| time.0);
        Ok(HiveConfig { endpoint, host: host.trim().into(), interval, accepts_mutes: accept_mutes.unwrap_or(true) })
    });
    let mut services: Vec<ServiceConfig> = Vec::new();
    for Service { name, exe, unit, cgroup, container, pod, budget, prevent, suppressions: path } in file.service {
        let (span, Name(name)) = (name.span(), name.into_inner());
        let selector = Selector { exe, unit, cgroup, container, pod };
        if selector == Selector::default() {
            return Err(at(
                span,
                "this service selects nothing; give it `exe`, `unit`, `cgroup`, `container` or `pod`",
            ));
        }
        if services.iter().any(|earlier| earlier.name == name) {
            return Err(at(span, "an earlier service has this name; give each its own"));
        }
        let mut suppressions = String::new();
        with_file(path, &mut |text| Ok(Suppressions::parse(&text).map(|_| suppressions = text)?))?;
        let watch = WatchSettings {
            suppressions,
            debug_dirs: file.debug_dirs.iter().map(|path| folder.join(path)).collect(),
            debuginfod: file.debuginfod.clone(),
        };
        services.push(ServiceConfig { name, selector, budget: budget.unwrap_or(file.budget).0, prevent, watch });
    }
    let Workers { max, turn, lifetime, stall_timeout, memory_mb } = file.workers;
    Ok(Config {
        listen: file.listen.0,
        allow_unauthenticated: file.allow_unauthenticated,
        web_config_file: file.web_config_file.map(|path| folder.join(path)),
        state_dir: folder.join(file.state_dir),
        store_bytes: u64::from(file.store_size_mb.get()) << 20,
        host_budget: file.host_budget.0,
        scan_interval: file.scan_interval.0,
        kubelet_log_dir: folder.join(file.kubelet_log_dir),
        limits: Limits { workers: max.get().into(), turn: turn.0, lifetime: lifetime.0, stall: stall_timeout.0 },
        worker_memory_bytes: u64::from(memory_mb.get()) << 20,
        services,
        hive: hive.transpose()?,
    })
}

/// A pod's own host name does not outlast it, so the environment can give the node's.
fn host_name() -> String {
    std::env::var("RACEWATCH_HOST").unwrap_or_else(|_| rustix::system::uname().nodename().to_string_lossy().into())
}
