//! What the daemon serves. Nothing can be changed over HTTP.

use std::time::{Duration, Instant};

use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use racewatch_model::Sample;
use racewatch_model::report::Report;
use racewatch_report::html;
use racewatch_store::Query;

use crate::families::Families;
use crate::http::{Handler, Screened, plain, reply};
use crate::run::{Shared, lock};

/// The loop may be this late before the daemon calls itself unhealthy.
const GRACE: Duration = Duration::from_secs(30);
pub const FINDINGS_ON_A_PAGE: usize = 200;

impl Handler for Shared {
    fn capacity(&self) -> (usize, usize) {
        (256, 4)
    }

    fn authenticates(&self) -> bool {
        false
    }

    fn screen(&self, head: &Parts) -> Screened {
        if matches!(head.method, Method::GET | Method::HEAD) {
            return Screened::Admitted { max_body_bytes: 64 << 10 };
        }
        let mut refusal = plain(StatusCode::METHOD_NOT_ALLOWED, "This server is read-only.");
        refusal.headers_mut().insert(hyper::header::ALLOW, hyper::header::HeaderValue::from_static("GET, HEAD"));
        Screened::Answered(refusal)
    }

    fn answer(&self, request: Request<Vec<u8>>) -> Response<String> {
        let due = *lock(&self.due);
        match request.uri().path() {
            "/-/healthy" if due.is_some_and(|due| Instant::now() > due + GRACE) => {
                plain(StatusCode::SERVICE_UNAVAILABLE, "racewatch is stuck.")
            }
            "/-/healthy" => plain(StatusCode::OK, "racewatch is healthy."),
            "/-/ready" if due.is_none() => plain(StatusCode::SERVICE_UNAVAILABLE, "racewatch is starting or stopping."),
            "/-/ready" => plain(StatusCode::OK, "racewatch is ready."),
            "/metrics" => {
                let families = Families::of(&self.supervisor());
                families.response()
            }
            "/" => show(self, None),
            path => path.strip_prefix("/service/").map_or_else(not_found, |name| show(self, Some(name))),
        }
    }
}

pub fn not_found() -> Response<String> {
    plain(StatusCode::NOT_FOUND, "There are /, /service/NAME, /metrics, /-/healthy and /-/ready.")
}

fn show(shared: &Shared, name: Option<&str>) -> Response<String> {
    let mut supervisor = shared.supervisor();
    let services: Vec<_> =
        supervisor.services().iter().filter(|it| name.is_none_or(|name| name == it.config.name)).collect();
    if name.is_some() && services.is_empty() {
        return not_found();
    }
    let mut blind =
        Vec::from_iter(supervisor.is_off.then(|| "The kill switch is engaged, so nothing is watched.".to_owned()));
    if services.is_empty() {
        blind.push("The configuration selects nothing, so nothing is watched.".into());
    }
    let trouble = supervisor.courier.as_ref().and_then(|courier| courier.trouble.as_ref());
    blind.extend(trouble.map(|cause| format!("The hive is out of reach, so this host searches alone: {cause}")));
    for service in services {
        let name = &service.config.name;
        blind.extend(supervisor.blindness(service).map(|(_, cause)| format!("{name} is blind: {cause}.")));
        if service.processes.is_empty() {
            blind.push(format!("{name} has no process."));
        } else if service.seat.is_waiting() && service.blind.is_none() {
            blind.push(format!("{name} is waiting for its turn."));
        }
    }
    let mut report =
        supervisor.archive.report(Query { service: name, limit: Some(FINDINGS_ON_A_PAGE), ..Query::default() });
    let history = supervisor.archive.history(name);
    drop(supervisor);
    report.coverage.blind.splice(..0, blind);
    page_response(name, &report, &history)
}

pub fn page_response(service: Option<&str>, report: &Report, history: &[Sample]) -> Response<String> {
    reply(StatusCode::OK, "text/html; charset=utf-8", page(service, report, history))
}

pub fn page(service: Option<&str>, report: &Report, history: &[Sample]) -> String {
    html::render(&html::Page { title: service.unwrap_or("All services"), report, history })
}
