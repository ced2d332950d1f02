//! From a bug to a page, through the real Prometheus and Alertmanager and the rules in `deploy/`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::*;
use crate::support::{Program, Started, succeed};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/prometheus/alerts.yml");

/// Its URL, and the labels of each alert that it receives.
fn webhook() -> (String, Receiver<Value>) {
    let (listener, (sender, alerts)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}/", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            (&mut reader).lines().map_while(Result::ok).find(String::is_empty);
            let message = Value::deserialize(&mut serde_json::Deserializer::from_reader(reader)).unwrap_or_default();
            let _ = (&stream).write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
            message["alerts"]
                .as_array()
                .into_iter()
                .flatten()
                .for_each(|alert| _ = sender.send(alert["labels"].clone()));
        }
    });
    (url, alerts)
}

/// JSON is YAML too.
fn serve(daemon: &Daemon, program: &str, config: Value, options: &[&str]) -> (Started, String) {
    let (address, file) = (free_address(), daemon.file(&format!("{program}.yml")));
    fs::write(&file, config.to_string()).unwrap();
    let mut command = Command::new(program);
    command.arg("--config.file").arg(file).args(["--web.listen-address", &address]).args(options);
    let server = Started::spawn(command.current_dir(daemon.folder.path()).stderr(Stdio::null()));
    daemon.until(program, || request(&address, "GET /-/ready HTTP/1.0").is_some_and(|(status, _)| status == 200));
    (server, address)
}

#[test]
#[ignore = "needs root"]
fn a_race_and_a_deadlock_page_within_a_minute_and_a_clean_service_stays_silent() {
    let [racy, hanging, clean] = [RACY, HANGING, "clean_ticket_one_word.c"].map(Program::build);
    let daemon = Daemon::start(&(service("racy", &racy) + &service("hanging", &hanging) + &service("clean", &clean)));
    let _clean = run(&clean);
    let (url, alerts) = webhook();
    let config = json!({
        "route": {"receiver": "hook", "group_by": ["..."], "group_wait": "0s"},
        "receivers": [{"name": "hook", "webhook_configs": [{"url": url}]}],
    });
    let (_manager, manager) =
        serve(&daemon, "prometheus-alertmanager", config, &["--cluster.listen-address=", "--storage.path=manager"]);
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [RULES],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager]}]}]},
        "scrape_configs": [{"job_name": "racewatch", "static_configs": [{"targets": [daemon.address]}]}],
    });
    let _prometheus =
        serve(&daemon, "prometheus", config, &["--storage.tsdb.path=series", "--rules.alert.resend-delay=1s"]);

    let (began, _targets) = (Instant::now(), [run(&racy), run(&hanging)]);
    let mut paged = BTreeSet::new();
    while paged.len() < 2 {
        let labels = alerts.recv_timeout(Duration::from_secs(60).saturating_sub(began.elapsed()));
        let labels = labels.unwrap_or_else(|_| panic!("only {paged:?} within a minute\n{}", daemon.log()));
        eprintln!("{labels} after {:.1?}", began.elapsed());
        paged.insert(format!("{} {}", labels["service"].as_str().unwrap(), labels["kind"].as_str().unwrap()));
    }
    assert_eq!(Vec::from_iter(&paged), ["hanging deadlock", "racy data-race"]);
    let metrics = daemon.metrics();
    assert!(metrics[&of("watches_total", "clean")] > 0.0 && metrics[&of("cost_ratio", "clean")] > 0.0);
    assert!(metrics.iter().all(|(series, &value)| !series.contains(r#""clean",verdict="confirmed""#) || value == 0.0));

    fs::write(daemon.file("metrics"), daemon.get("/metrics").1).unwrap();
    succeed(Command::new("promtool").args(["check", "metrics"]).stdin(fs::File::open(daemon.file("metrics")).unwrap()));
}
