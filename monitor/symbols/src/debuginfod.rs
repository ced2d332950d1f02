//! Downloads debug files by build ID, into the cache that other debuginfod clients share.

use std::error::Error;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use racewatch_code::Image;
use racewatch_model::BuildId;
use tempfile::NamedTempFile;

const MAX_DOWNLOAD_BYTES: u64 = 2 << 30;

/// How many times longer than the wait for an answer the whole download may take.
const DOWNLOAD_PATIENCE: u32 = 30;

pub(crate) fn standard_cache() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")))
}

pub(crate) fn cached(cache: &Path, id: &BuildId) -> PathBuf {
    cache.join(&id.0).join("debuginfo")
}

/// `None` if the server does not have the file.
pub(crate) fn download(
    server: &str,
    id: &BuildId,
    cache: Option<&Path>,
    timeout: Duration,
) -> Result<Option<Image>, Box<dyn Error>> {
    #[allow(deprecated, reason = "the successor adds post-quantum key exchange, and minutes to every build")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let config = ureq::Agent::config_builder()
        .tls_config(ureq::tls::TlsConfig::builder().unversioned_rustls_crypto_provider(crypto).build())
        .timeout_resolve(Some(timeout))
        .timeout_connect(Some(timeout))
        .timeout_recv_response(Some(timeout))
        .timeout_global(Some(timeout.saturating_mul(DOWNLOAD_PATIENCE)));
    let url = format!("{}/buildid/{}/debuginfo", server.trim().trim_end_matches('/'), id.0);
    let body = match config.build().new_agent().get(url).call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(None),
        response => response?.into_body(),
    };
    let mut file = match cache {
        Some(cache) => fs::create_dir_all(cache.join(&id.0)).and_then(|()| NamedTempFile::new_in(cache))?,
        None => NamedTempFile::new()?,
    };
    io::copy(&mut body.into_with_config().limit(MAX_DOWNLOAD_BYTES).reader(), &mut file)?;
    let image = Image::open(File::try_clone(file.as_file())?)?;
    if image.build_id() != Some(id) {
        return Err("it sent a file with another build ID".into());
    }
    if let Some(cache) = cache {
        file.persist(cached(cache, id))?;
    }
    Ok(Some(image))
}
