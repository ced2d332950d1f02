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
use hyper::http::request::Parts;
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

use super::{Security, plain, unauthorized};
use crate::run::lock;

const MAX_HEAD_BYTES: usize = 16 << 10;
/// For the bodies of all requests that are being read or answered.
const MAX_HELD_BYTES: usize = 128 << 20;
/// For the TLS handshake, and again for the head of the request.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);

pub trait Handler: Send + Sync + 'static {
    /// How many connections it serves at once, and how many requests it answers at once.
    fn capacity(&self) -> (usize, usize);

    /// Whether it tells by itself who may come in.
    fn authenticates(&self) -> bool;

    /// Sees a request before its body is read. It must not block.
    fn screen(&self, head: &Parts) -> Screened;

    fn answer(&self, request: Request<Vec<u8>>) -> Response<String>;
}

pub enum Screened {
    Admitted { max_body_bytes: usize },
    Answered(Response<String>),
}

pub struct Server(Arc<Site>);

struct Site {
    handler: Arc<dyn Handler>,
    security: Mutex<Arc<Security>>,
    is_loopback: bool,
    /// One password is hashed at a time, so wrong ones cannot take the threads that answer.
    hashing: Semaphore,
    memory: Arc<Semaphore>,
}

impl Server {
    pub fn start(listener: TcpListener, security: Security, handler: Arc<dyn Handler>) -> io::Result<Self> {
        let (connections, threads) = handler.capacity();
        let site = Arc::new(Site {
            handler,
            security: Mutex::new(Arc::new(security)),
            is_loopback: listener.local_addr()?.ip().to_canonical().is_loopback(),
            hashing: Semaphore::new(1),
            memory: Arc::new(Semaphore::new(MAX_HELD_BYTES)),
        });
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(threads).build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let accepting = site.clone().accept(listener, connections);
        thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(accepting))?;
        Ok(Self(site))
    }

    /// Takes effect from the next connection on.
    pub fn secure(&self, security: Security) {
        *lock(&self.0.security) = Arc::new(security);
    }
}

impl Site {
    async fn accept(self: Arc<Self>, listener: tokio::net::TcpListener, connections: usize) {
        let room = Arc::new(Semaphore::new(connections));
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
            && !self.handler.authenticates()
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
                return unauthorized("Give a user and a password.");
            }
        }
        let limit = match self.handler.screen(&head) {
            Screened::Admitted { max_body_bytes } => max_body_bytes,
            Screened::Answered(response) => return response,
        };
        let too_large = || {
            plain(
                StatusCode::PAYLOAD_TOO_LARGE,
                &format!("The request is larger than {limit} bytes, or was cut short."),
            )
        };
        let expected = body.size_hint().exact().unwrap_or(limit as u64);
        if expected > limit as u64 {
            return too_large();
        }
        let Ok(held) = self.memory.clone().try_acquire_many_owned(expected as u32 + MAX_HEAD_BYTES as u32) else {
            return plain(StatusCode::SERVICE_UNAVAILABLE, "The server is busy; try again later.");
        };
        let Some(body) = read(body, limit).await else { return too_large() };
        let answered = spawn_blocking(move || {
            let _held = held;
            self.handler.answer(Request::from_parts(head, body))
        });
        answered.await.unwrap_or_else(|_| plain(StatusCode::INTERNAL_SERVER_ERROR, "The request failed."))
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

async fn read(mut body: Incoming, limit: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        bytes.extend(frame.ok()?.into_data().unwrap_or_default());
        (bytes.len() <= limit).then_some(())?;
    }
    Some(bytes)
}
