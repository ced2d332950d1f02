//! What the hive serves, and to whom. Whatever changes anything is a PUT, which no web page can make a browser send.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode, header};
use percent_encoding::percent_decode_str;
use racewatch_daemon::fleet::wire;
use racewatch_daemon::http::{Handler, Screened, plain, reply, unauthorized};
use racewatch_daemon::lock;
use racewatch_daemon::routes::{FINDINGS_ON_A_PAGE, page_response};
use racewatch_store::Query;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;

use crate::Refusal;
use crate::access::Role;
use crate::replica::Replica;

const CONNECTIONS: usize = 4096;
/// Each may hold a connection to the database.
const THREADS: usize = 12;

impl Handler for Replica {
    fn capacity(&self) -> (usize, usize) {
        (CONNECTIONS, THREADS)
    }

    fn authenticates(&self) -> bool {
        lock(&self.tokens).are_required()
    }

    fn screen(&self, head: &Parts) -> Screened {
        let needed = if head.uri.path() == wire::REPORTS { Role::Host } else { Role::Operator };
        let offered = head.headers.get(header::AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        let role = if self.authenticates() { lock(&self.tokens).role(offered) } else { Some(needed) };
        let refusal = match (head.uri.path(), role) {
            ("/-/ready", _) if !self.is_healthy.load(Relaxed) => {
                return Screened::Answered(plain(StatusCode::SERVICE_UNAVAILABLE, "The hive cannot use its database."));
            }
            ("/-/healthy" | "/-/ready", _) => return Screened::Answered(plain(StatusCode::OK, "The hive is up.")),
            (_, Some(role)) if role == needed => return Screened::Admitted { max_body_bytes: wire::MAX_BODY_BYTES },
            (_, Some(Role::Host)) => {
                plain(StatusCode::FORBIDDEN, "A host's token may only report; give an operator's.")
            }
            (_, Some(Role::Operator)) => {
                plain(StatusCode::FORBIDDEN, "An operator's token may not report; give a host's.")
            }
            (_, None) => unauthorized("The token is missing or wrong. In a browser, give it as any user's password."),
        };
        self.counters.count(refusal.status());
        Screened::Answered(refusal)
    }

    fn answer(&self, request: Request<Vec<u8>>) -> Response<String> {
        let response = self.route(&request).unwrap_or_else(|error| match error.downcast() {
            Ok(Refusal(status, sentence)) => plain(status, &sentence),
            Err(error) => {
                // While the database is away, that has been said once.
                if self.is_healthy.load(Relaxed) {
                    warn!(cause = ?format!("{error:#}"), "a request failed");
                }
                plain(StatusCode::SERVICE_UNAVAILABLE, "The hive cannot use its database; its log has the cause.")
            }
        });
        self.counters.count(response.status());
        response
    }
}

fn json(value: &impl Serialize) -> Result<Response<String>> {
    Ok(reply(StatusCode::OK, "application/json", serde_json::to_string(value)?))
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|error| {
        let cause: String = error.to_string().chars().take(200).collect();
        Refusal::bad(format!("The request is malformed ({cause}); upgrade the hive before its hosts."))
    })
}

impl Replica {
    fn route(&self, request: &Request<Vec<u8>>) -> Result<Response<String>> {
        let (path, body) = (request.uri().path(), request.body());
        let parameter = |name: &str| {
            let mut pairs = request.uri().query()?.split('&').filter_map(|pair| pair.split_once('='));
            Some(percent_decode_str(pairs.find(|pair| pair.0 == name)?.1).decode_utf8_lossy().replace('\0', "\u{fffd}"))
        };
        let (service, id) = (parameter("service"), parameter("id"));
        let (service, id) = (service.as_deref(), id.as_deref());
        let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
        match (method.as_str(), path, path.strip_prefix("/service/"), path.strip_prefix(wire::DEBUG_FILES)) {
            ("PUT", wire::REPORTS, ..) => json(&self.take(parse(body)?)?),
            ("PUT", wire::MUTES, ..) => json(&self.mute(&parse(body)?)?),
            ("PUT", _, _, Some(file)) => match file.split_once('/') {
                Some((digest, piece)) => json(&self.take_piece(digest, parse(piece.as_bytes())?, body)?),
                None => json(&self.take_file(file, &parse(body)?)?),
            },
            ("GET", wire::FINDINGS, ..) => {
                let includes_past = parameter("all").is_some_and(|value| value == "true");
                json(&self.report(Query { service, id, includes_past, limit: None })?)
            }
            ("GET", wire::HISTORY, ..) => json(&self.history(service)?),
            ("GET", "/metrics", ..) => Ok(self.metrics()),
            ("GET", "/", service, _) | ("GET", _, service @ Some(_), _) => {
                let report = self.report(Query { service, limit: Some(FINDINGS_ON_A_PAGE), ..Query::default() })?;
                Ok(page_response(service, &report, &self.history(service)?))
            }
            _ => Ok(racewatch_daemon::routes::not_found()),
        }
    }
}
