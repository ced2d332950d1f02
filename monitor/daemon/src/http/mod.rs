//! A small HTTP server with TLS, basic authentication and limits. It knows nothing of what it serves.

mod security;
mod server;

use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};

pub use self::security::{Security, basic_credentials, certificates, crypto};
pub use self::server::{Handler, Screened, Server};

/// A page may style itself, and do nothing else.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn reply(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub fn plain(status: StatusCode, sentence: &str) -> Response<String> {
    reply(status, "text/plain; charset=utf-8", format!("{sentence}\n"))
}

/// Makes a browser ask for a user and a password.
pub fn unauthorized(sentence: &str) -> Response<String> {
    let mut refusal = plain(StatusCode::UNAUTHORIZED, sentence);
    refusal.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"racewatch\""));
    refusal
}
