//! The thread that carries the courier's dispatches. It holds no lock while it waits for the hive, so a hive that is
//! slow or away holds up nothing else.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Result;
use tracing::{info, warn};
use ureq::http::Method;

use super::wire::{self, Answer, Dispatch};
use super::{Client, Endpoint, client};
use crate::run::Shared;
use crate::unix_ms;

/// News waits this long for more, and so do dispatches that follow one another.
const GAP: Duration = Duration::from_millis(250);
/// No budget covers the time that bytes take, so a hive may cause this many a second: answered, and sent.
const RATES: [f64; 2] = [50_000.0, 500_000.0];

pub struct Link {
    ended: Receiver<()>,
}

/// Says that there is news. One ring stands for any number.
pub fn bell() -> (SyncSender<()>, Receiver<()>) {
    mpsc::sync_channel(1)
}

impl Link {
    /// It goes on until the bell is dropped, and then tells the hive what is left.
    pub fn start(shared: Arc<Shared>, bell: Receiver<()>) -> io::Result<Self> {
        let (running, ended) = mpsc::channel();
        thread::Builder::new().name("hive".into()).spawn(move || {
            let _running = running;
            let mut client = None;
            while wait(&bell, exchange(&shared, &mut client)) {}
            while exchange(&shared, &mut client).latest.is_zero() {}
        })?;
        Ok(Self { ended })
    }

    pub fn finish(self, patience: Duration) {
        let _ = self.ended.recv_timeout(patience);
    }
}

struct Pause {
    /// Even if there is news.
    earliest: Duration,
    latest: Duration,
}

/// False once the bell is gone.
fn wait(bell: &Receiver<()>, Pause { earliest, latest }: Pause) -> bool {
    let (began, mut pause) = (Instant::now(), latest.max(earliest));
    loop {
        match bell.recv_timeout(pause.saturating_sub(began.elapsed())) {
            Ok(()) => pause = earliest,
            Err(error) => return error == RecvTimeoutError::Timeout,
        }
    }
}

fn exchange(shared: &Shared, client: &mut Option<(Endpoint, Client)>) -> Pause {
    let unconfigured = Pause { earliest: GAP, latest: Duration::MAX };
    let Some((config, dispatch)) = shared.supervisor().dispatch(unix_ms()) else { return unconfigured };
    client.take_if(|(endpoint, _)| *endpoint != config.endpoint);
    let url = config.endpoint.url();
    let (_, client) = client.get_or_insert_with(|| {
        if config.endpoint.is_exposed() {
            warn!(url, "the token and the findings go to the hive in the clear; use https");
        }
        (config.endpoint.clone(), Client::new(config.endpoint.clone(), wire::MAX_BODY_BYTES as u64))
    });
    let mut bytes = [0; 2];
    let answer = send(client, &dispatch, &mut bytes);
    let earliest = GAP.max(Duration::from_secs_f64(bytes[0] as f64 / RATES[0] + bytes[1] as f64 / RATES[1]));

    let mut supervisor = shared.supervisor();
    let supervisor = &mut *supervisor;
    // A reload may have named another hive meanwhile, and has then rung the bell.
    let Some(courier) = supervisor.courier.as_mut().filter(|it| it.config == config) else { return unconfigured };
    // Hosts that started together must not stay in step.
    let spread = 1.0 - fastrand::f64() / 5.0;
    let pause = match answer {
        Ok(answer) => {
            if !courier.is_in_touch() {
                info!(url, host = config.host, "in touch with the hive");
            }
            Pause { earliest, latest: courier.answered(&dispatch, answer, &mut supervisor.archive).mul_f64(spread) }
        }
        Err(error) => {
            let cause = format!("{error:#}");
            if courier.trouble.as_ref() != Some(&cause) {
                warn!(url, ?cause, "the hive is out of reach; watching goes on, and findings will be delivered later");
            }
            let latest = courier.failed(cause).mul_f64(spread).max(earliest);
            Pause { earliest: latest, latest }
        }
    };
    supervisor.pass_on_counsel();
    pause
}

fn send(client: &Client, dispatch: &Dispatch, bytes: &mut [usize; 2]) -> Result<Answer> {
    let body = serde_json::to_vec(dispatch)?;
    let answer = client.send(Method::PUT, wire::REPORTS, &body)?;
    *bytes = [answer.len(), body.len()];
    client::parse(&answer)
}
