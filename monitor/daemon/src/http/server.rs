//! Connections are served on one thread, and requests are answered on a few others, so a slow client holds up nobody.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::{IpAddr, TcpListener};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::{Security, plain};
use crate::run::lock;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_BODY_BYTES: usize = 64 << 10;
const THREADS: usize = 4;
/// For the TLS handshake, and again for the head of the request.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);

type Handler = dyn Fn(Request<Vec<u8>>) -> Response<String> + Send + Sync;

pub struct Server(Arc<Site>);

struct Site {
    handler: Box<Handler>,
    security: Mutex<Arc<Security>>,
    is_loopback: bool,
    /// One password is hashed at a time, so wrong ones cannot take the threads that answer.
    hashing: Semaphore,
}

impl Server {
    pub fn start(
        listener: TcpListener,
        security: Security,
        handler: impl Fn(Request<Vec<u8>>) -> Response<String> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let site = Arc::new(Site {
            handler: Box::new(handler),
            security: Mutex::new(Arc::new(security)),
            is_loopback: listener.local_addr()?.ip().to_canonical().is_loopback(),
            hashing: Semaphore::new(1),
        });
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(THREADS).build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let accepting = site.clone().accept(listener);
        thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(accepting))?;
        Ok(Self(site))
    }

    /// Takes effect from the next connection on.
    pub fn secure(&self, security: Security) {
        *lock(&self.0.security) = Arc::new(security);
    }
}

impl Site {
    async fn accept(self: Arc<Self>, listener: tokio::net::TcpListener) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = room.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // Such as too many open files, which trying again at once would not cure.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (site, security) = (self.clone(), lock(&self.security).clone());
            tokio::spawn(timeout(CONNECTION_TIMEOUT, async move {
                let _place = place;
                stream.set_nodelay(true).ok()?;
                match security.tls.clone().map(TlsAcceptor::from) {
                    Some(tls) => {
                        site.serve(timeout(GREETING_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?, security).await
                    }
                    None => site.serve(stream, security).await,
                }
            }));
        }
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        security: Arc<Security>,
    ) -> Option<()> {
        let service = service_fn(|request| {
            let answer = self.clone().answer(request, security.clone());
            async { Ok::<_, Infallible>(answer.await) }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(GREETING_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .keep_alive(false);
        http.serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>, security: Arc<Security>) -> Response<String> {
        let (head, body) = request.into_parts();
        if self.is_loopback
            && security.tls.is_none()
            && !security.authenticates()
            && !is_local(head.headers.get(header::HOST))
        {
            return plain(
                StatusCode::MISDIRECTED_REQUEST,
                "Ask for localhost or an IP address, or set up authentication.",
            );
        }
        let credentials = head.headers.get(header::AUTHORIZATION).map(|it| it.as_bytes().to_vec()).unwrap_or_default();
        if !security.remembers(&credentials) {
            let _turn = self.hashing.acquire().await;
            if !matches!(spawn_blocking(move || security.verify(&credentials)).await, Ok(Some(()))) {
                let mut refusal = plain(StatusCode::UNAUTHORIZED, "Give a user and a password.");
                refusal
                    .headers_mut()
                    .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"racewatch\""));
                return refusal;
            }
        }
        let Some(body) = read(body).await else {
            return plain(StatusCode::PAYLOAD_TOO_LARGE, "The request is too large, or was cut short.");
        };
        let answered = spawn_blocking(move || (self.handler)(Request::from_parts(head, body))).await;
        answered.unwrap_or_else(|_| plain(StatusCode::INTERNAL_SERVER_ERROR, "The request failed."))
    }
}

/// A web page can point its own name at 127.0.0.1, and so read what trusts loopback alone. It cannot hide that name.
fn is_local(host: Option<&HeaderValue>) -> bool {
    host.is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let name = authority.host();
            name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        })
    })
}

async fn read(mut body: Incoming) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        bytes.extend(frame.ok()?.into_data().unwrap_or_default());
        (bytes.len() <= MAX_BODY_BYTES).then_some(())?;
    }
    Some(bytes)
}
