//! The configuration, and the files that it names. All are read and checked together, so that a reload takes effect
//! whole or not at all.

mod file;
mod values;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use self::values::{Name, fraction};
use crate::fleet::HiveConfig;
use crate::http::Security;
use crate::prevention::Prevent;
use crate::protocol::WatchSettings;
use crate::rota::Limits;
use crate::select::Selector;

pub const DEFAULT_STATE_DIR: &str = "/var/lib/racewatch";

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub listen: SocketAddr,
    /// The page and the metrics may be served beyond loopback to anyone who can connect.
    pub allow_unauthenticated: bool,
    pub web_config_file: Option<PathBuf>,
    pub state_dir: PathBuf,
    pub store_bytes: u64,
    /// A fraction of all the host's CPUs.
    pub host_budget: f64,
    pub scan_interval: Duration,
    pub kubelet_log_dir: PathBuf,
    pub limits: Limits,
    pub worker_memory_bytes: u64,
    pub services: Vec<ServiceConfig>,
    pub hive: Option<HiveConfig>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceConfig {
    pub name: String,
    pub selector: Selector,
    /// A fraction of the CPU time that the service uses.
    pub budget: f64,
    pub prevent: Prevent,
    pub watch: WatchSettings,
}

impl Config {
    pub fn load(path: &Path) -> Result<(Self, Security)> {
        let text = read(path)?;
        let config = Self::parse(&text, &folder_of(path)?, read).with_context(|| path.display().to_string())?;
        let security = config.web_config_file.as_deref().map(Security::load).transpose()?.unwrap_or_default();
        config.check_exposure(&security).with_context(|| path.display().to_string())?;
        Ok((config, security))
    }

    /// Paths count from `folder`, and `read` fetches the files that they name.
    pub fn parse(text: &str, folder: &Path, read: impl Fn(&Path) -> Result<String>) -> Result<Self> {
        file::parse(text, folder, read)
    }

    fn check_exposure(&self, security: &Security) -> Result<()> {
        let listen = self.listen;
        ensure!(
            listen.ip().to_canonical().is_loopback() || security.authenticates() || self.allow_unauthenticated,
            "on {listen} anyone who can connect could read the findings, with their lines of source; name a \
             `web_config_file` with users or client certificates, or set `allow_unauthenticated = true`"
        );
        Ok(())
    }
}

pub fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {} as UTF-8 text", path.display()))
}

pub(crate) fn folder_of(file: &Path) -> Result<PathBuf> {
    Ok(std::path::absolute(file)?.parent().unwrap_or(Path::new("/")).to_owned())
}
