//! TLS and authentication, from a web configuration file in the format of Prometheus's exporters. A key that is not
//! supported is an error, so that no protection is silently left out.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, RootCertStore, ServerConfig};

use crate::config::{folder_of, read};
use crate::run::lock;

const MAX_REMEMBERED: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    tls_server_config: Option<Tls>,
    #[serde(default)]
    basic_auth_users: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tls {
    cert_file: PathBuf,
    key_file: PathBuf,
    #[serde(default)]
    client_auth_type: ClientAuth,
    client_ca_file: Option<PathBuf>,
    #[serde(default)]
    min_version: Version,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum ClientAuth {
    #[default]
    NoClientCert,
    RequireAndVerifyClientCert,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Version {
    #[default]
    Tls12,
    Tls13,
}

#[derive(Default)]
pub struct Security {
    pub(super) tls: Option<Arc<ServerConfig>>,
    verifies_clients: bool,
    /// From name to bcrypt hash.
    users: BTreeMap<String, String>,
    /// Digests of headers that have passed. bcrypt is too slow, by design, to run at every scrape.
    admitted: Mutex<HashSet<Vec<u8>>>,
}

impl Security {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&read(path)?, &folder_of(path)?).with_context(|| path.display().to_string())
    }

    fn parse(text: &str, folder: &Path) -> Result<Self> {
        let File { tls_server_config: tls, basic_auth_users: users } =
            serde_norway::from_str(text.trim_start_matches('\u{feff}'))?;
        for (user, hash) in &users {
            let is_hash = hash.parse::<bcrypt::HashParts>().is_ok_and(|parts| (4..=31).contains(&parts.get_cost()));
            ensure!(is_hash, "the password of {user} is not a bcrypt hash; make one with `htpasswd -nBC 10 {user}`");
        }
        let verifies_clients = tls.as_ref().is_some_and(|tls| tls.client_ca_file.is_some());
        let tls = tls.map(|tls| tls.load(folder).map(Arc::new)).transpose()?;
        Ok(Self { tls, verifies_clients, users, ..Self::default() })
    }

    /// TLS alone, for a server that has its own way to tell who may come in.
    pub fn encrypted(cert_file: PathBuf, key_file: PathBuf) -> Result<Self> {
        let (client_auth_type, client_ca_file, min_version) = Default::default();
        let tls = Tls { cert_file, key_file, client_auth_type, client_ca_file, min_version };
        Ok(Self { tls: Some(Arc::new(tls.load(Path::new(""))?)), ..Self::default() })
    }

    pub fn authenticates(&self) -> bool {
        self.verifies_clients || !self.users.is_empty()
    }

    /// Whether the `Authorization` header is known to be good, which is quick to tell.
    pub(super) fn remembers(&self, header: &[u8]) -> bool {
        self.users.is_empty() || lock(&self.admitted).contains(digest(&SHA256, header).as_ref())
    }

    pub(super) fn verify(&self, header: &[u8]) -> Option<()> {
        let (user, password) = basic_credentials(header)?;
        // An unknown user takes as long as a known one.
        let hash = self.users.get(&user).or(self.users.values().next())?;
        (bcrypt::verify(password, hash).ok()? && self.users.contains_key(&user)).then_some(())?;
        let mut admitted = lock(&self.admitted);
        if admitted.len() >= MAX_REMEMBERED {
            admitted.clear();
        }
        admitted.insert(digest(&SHA256, header).as_ref().into());
        Some(())
    }
}

/// The user and the password in an `Authorization` header.
pub fn basic_credentials(header: &[u8]) -> Option<(String, String)> {
    let (scheme, encoded) = str::from_utf8(header).ok()?.split_once(' ')?;
    let credentials = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let (user, password) = str::from_utf8(&credentials).ok()?.split_once(':')?;
    Some((user.into(), password.into()))
}

#[allow(deprecated, reason = "the successor adds post-quantum key exchange, and minutes to every build")]
pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

impl Tls {
    fn load(self, folder: &Path) -> Result<ServerConfig> {
        let provider = crypto();
        let versions = match self.min_version {
            Version::Tls12 => rustls::ALL_VERSIONS,
            Version::Tls13 => &[&rustls::version::TLS13],
        };
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(versions)?;
        let builder = match (self.client_auth_type, self.client_ca_file) {
            (ClientAuth::NoClientCert, None) => builder.with_no_client_auth(),
            (ClientAuth::RequireAndVerifyClientCert, Some(path)) => {
                let mut roots = RootCertStore::empty();
                certificates(&folder.join(path))?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?,
                )
            }
            _ => bail!("give `client_ca_file` and `client_auth_type: RequireAndVerifyClientCert` together, or neither"),
        };
        let key_file = folder.join(self.key_file);
        let key = PrivateKeyDer::from_pem_file(&key_file)
            .with_context(|| format!("cannot read a PEM private key from {}", key_file.display()))?;
        let chain = certificates(&folder.join(self.cert_file))?;
        builder
            .with_single_cert(chain, key)
            .context("the certificate file and the key file must be a certificate and its own key")
    }
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let problem = || format!("cannot read PEM certificates from {}", path.display());
    let all: Vec<_> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect).with_context(problem)?;
    ensure!(!all.is_empty(), problem());
    Ok(all)
}
