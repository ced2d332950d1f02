//! Speaks HTTP to a hive, for a daemon or an operator.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{Method, Request, Uri, header};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use super::Token;
use crate::http::crypto;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(60);
/// Before a larger body the hive is asked whether it wants it, since a refusal in mid-send would show as a reset.
const ASK_FIRST_BYTES: usize = 16 << 10;
const SHOWN_CHARS: usize = 300;

/// Where a hive is, and how to be let in.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    url: String,
    is_loopback: bool,
    pub token: Option<Token>,
    /// The authorities to trust in place of the public ones, in PEM.
    authorities: Option<String>,
}

impl Endpoint {
    pub fn new(url: &str) -> Result<Self> {
        let url = url.trim().trim_end_matches('/');
        let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let host = uri.as_ref().and_then(Uri::host).filter(|host| !host.is_empty() && !url.contains(['@', '?', '#']));
        let host = host.context("give the hive's URL with no user or query, such as https://hive.example:10096")?;
        let is_loopback =
            host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        Ok(Self { url: url.into(), is_loopback, token: None, authorities: None })
    }

    pub fn trust(&mut self, pem: String) -> Result<()> {
        let pem =
            pem.trim_start_matches('\u{feff}').lines().map(|line| format!("{}\n", line.trim())).collect::<String>();
        ensure!(!certificates(&pem).is_empty(), "there is no PEM certificate in it");
        self.authorities = Some(pem);
        Ok(())
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Whether others could read the token and the findings on their way.
    pub fn is_exposed(&self) -> bool {
        !self.is_loopback && !self.url.to_ascii_lowercase().starts_with("https:")
    }
}

fn certificates(pem: &str) -> Vec<ureq::tls::Certificate<'static>> {
    let certificate = |item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None };
    parse_pem(pem.as_bytes()).take_while(Result::is_ok).filter_map(certificate).collect()
}

#[derive(Clone)]
pub struct Client {
    endpoint: Endpoint,
    agent: ureq::Agent,
    max_answer_bytes: u64,
}

impl Client {
    pub fn new(endpoint: Endpoint, max_answer_bytes: u64) -> Self {
        let own = endpoint.authorities.as_deref().map(|pem| RootCerts::Specific(Arc::new(certificates(pem))));
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(crypto());
        // A hive must not be able to send its hosts anywhere else.
        let config = ureq::Agent::config_builder()
            .max_redirects(0)
            .http_status_as_error(false)
            .tls_config(tls.root_certs(own.unwrap_or(RootCerts::WebPki)).build())
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(TIMEOUT))
            .user_agent(concat!("racewatch/", env!("CARGO_PKG_VERSION")));
        let config = if endpoint.is_loopback { config.proxy(None) } else { config };
        Self { endpoint, agent: config.build().new_agent(), max_answer_bytes }
    }

    pub fn url(&self) -> &str {
        self.endpoint.url()
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        parse(&self.send(Method::GET, path, &[])?)
    }

    pub fn put<T: DeserializeOwned>(&self, path: &str, message: &impl Serialize) -> Result<T> {
        parse(&self.send(Method::PUT, path, &serde_json::to_vec(message)?)?)
    }

    pub fn send(&self, method: Method, path: &str, body: &[u8]) -> Result<Vec<u8>> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.endpoint.url));
        if let Some(token) = &self.endpoint.token {
            request = request.header(header::AUTHORIZATION, token.header());
        }
        if body.len() > ASK_FIRST_BYTES {
            request = request.header(header::EXPECT, "100-continue");
        }
        let unreachable =
            |error| anyhow!("no answer ({error}); check the URL, the certificate, and that the hive runs");
        let (head, body) = self.agent.run(request.body(body)?).map_err(unreachable)?.into_parts();
        let body = body.into_with_config().limit(self.max_answer_bytes).read_to_vec().map_err(unreachable)?;
        let said = || String::from_utf8_lossy(&body).trim().chars().take(SHOWN_CHARS).collect::<String>();
        ensure!(head.status.is_success(), "{}: {}", head.status, said());
        Ok(body)
    }
}

pub(super) fn parse<T: DeserializeOwned>(answer: &[u8]) -> Result<T> {
    serde_json::from_slice(answer).map_err(|error| {
        anyhow!("this is not a hive's answer (line {}, column {}); check the URL", error.line(), error.column())
    })
}
