//! Tokens, TLS, limits, and input that is not what it should be.

use std::fs;
use std::process::Command;

use racewatch_daemon::fleet::wire::{self, Dispatch, Note, Page};
use racewatch_model::report::Verdict::Confirmed;
use racewatch_model::{BuildId, Standing};
use rustix::process::Signal;

use crate::harness::{FIXTURE, certify, request};
use crate::rig::*;
use crate::support::{racewatch, stderr, stdout, succeed};

/// The status, and what the hive says.
fn put(hive: &Hive, body: &[u8]) -> String {
    fs::write(hive.file("body"), body).unwrap();
    let mut curl = Command::new("curl");
    curl.args(["-s", "--noproxy", "*", "-w", "%{http_code}", "--oauth2-bearer", HOST_TOKEN, "-T", &hive.path("body")]);
    succeed(curl.arg(hive.url() + wire::REPORTS))
}

#[test]
fn hosts_may_only_report_and_operators_only_read_and_mute() {
    let hive = Hive::start("hive.db");
    let routes = [
        "PUT /v1/reports",
        "GET /v1/findings",
        "GET /",
        "GET /metrics",
        "PUT /v1/mutes",
        "PUT /v1/debug-files/ab",
        "GET /-/ready",
    ];
    let statuses = |authorization: &str| {
        routes.map(|route| {
            request(&hive.address, &format!("{route} HTTP/1.0\r\nAuthorization: {authorization}")).unwrap().0
        })
    };
    for wrong in ["", "Bearer ", "Bearer wrong", &format!("Bearer {}", &HOST_TOKEN[1..]), OPERATOR_TOKEN, "Basic !"] {
        assert_eq!(statuses(wrong), [401, 401, 401, 401, 401, 401, 200], "{wrong}");
    }
    for host in [HOST_TOKEN, "the-next-token-of-hosts"] {
        assert_eq!(statuses(&format!("bearer {host}")), [400, 403, 403, 403, 403, 403, 200]);
    }
    assert_eq!(statuses(&format!("Bearer {OPERATOR_TOKEN}")), [403, 200, 200, 200, 400, 400, 200]);
    let browser = ["-sf", "--noproxy", "*", "-u", &format!("anyone:{OPERATOR_TOKEN}"), &hive.url()];
    assert!(succeed(Command::new("curl").args(browser)).contains("No host has reported a service yet"));

    let as_host = racewatch(["findings", "--hive", &hive.url(), "--token-file", &hive.path("hosts"), "list"]);
    assert!(as_host.status.code() == Some(1) && stderr(&as_host).contains("give an operator's"), "{as_host:?}");
    fs::write(hive.file("hosts"), "a-token-that-replaces-them").unwrap();
    hive.process.as_ref().unwrap().signal(Signal::HUP);
    hive.until("a reload", || hive.log().contains("reloaded"));
    assert!(hive.send(&dispatch("a", "aaaa", vec![])).unwrap_err().starts_with("401"));
    assert!(!hive.log().contains("token-"), "{}", hive.log());
}

#[test]
fn it_refuses_to_start_unsafely_and_says_why() {
    let refusal = |change: &dyn Fn(&mut Hive)| {
        let mut hive = Hive::prepare("hive.db");
        change(&mut hive);
        let output = hive.command().output().unwrap();
        assert!(output.status.code() == Some(1) && !hive.file("hive.db").exists(), "{output:?}");
        stderr(&output)
    };
    let open_to_all = |hive: &mut Hive| (hive.address, hive.arguments) = ("0.0.0.0:0".into(), vec![]);
    assert!(refusal(&open_to_all).contains("give --host-token-file"));
    let with_hosts = |text: &'static [u8]| refusal(&|hive| fs::write(hive.file("hosts"), text).unwrap());
    assert!(with_hosts(b"\xef\xbb\xbf \r\n").contains("hosts: the file holds no token"));
    assert!(with_hosts(b"\xff\xfea\0").contains("as UTF-8"));
    assert!(with_hosts(OPERATOR_TOKEN.as_bytes()).contains("in both files"));
    assert!(refusal(&|hive| hive.arguments[1] = "mysql://a:secret@b/c".into()).contains("starts with postgres://"));

    let hive = Hive::prepare("racewatch.db");
    fs::write(hive.file("racewatch.db"), FIXTURE).unwrap();
    assert!(stderr(&hive.command().output().unwrap()).contains("a file of its own"));
    assert!(fs::read(hive.file("racewatch.db")).unwrap() == FIXTURE);
}

#[test]
fn an_oversized_malformed_or_hasty_report_is_refused_and_leaves_nothing() {
    let hive = Hive::start("hive.db");
    assert!(put(&hive, &vec![b' '; wire::MAX_BODY_BYTES + 1]).ends_with("413"));
    let good = || dispatch("a", "aaaa", vec![tally("bug", Confirmed, "aaaa", 1)]);
    let text = serde_json::to_vec(&good()).unwrap();
    for body in [&b""[..], b"null", b"{}", b"\xff", &text[..text.len() - 1], &b"[".repeat(100_000)] {
        assert!(put(&hive, body).ends_with("400"));
    }
    let faults: [fn(&mut Dispatch); 10] = [
        |it| it.host = "a\0b".into(),
        |it| it.stamp = u64::MAX,
        |it| it.services[0].name = "shop\"} 1".into(),
        |it| it.services[0].coverage.cost_percent = 1e308,
        |it| it.findings[0].key.id = "other".into(),
        |it| it.findings[0].summary.last_seen = u64::MAX,
        |it| it.findings[0].evidence.as_mut().unwrap().reason = "x".repeat(wire::MAX_FINDING_BYTES),
        |it| it.findings = vec![it.findings[0].clone(); wire::MAX_TALLIES + 1],
        |it| it.builds = [(BuildId("bbbb".into()), Page::default())].into(),
        |it| {
            it.builds =
                [(BuildId("aaaa".into()), Page { cursor: 0, notes: vec![Note(u64::MAX, 0, Standing::Open, 0)] })].into()
        },
    ];
    for fault in faults {
        let mut dispatch = good();
        fault(&mut dispatch);
        assert!(hive.send(&dispatch).unwrap_err().starts_with("400 Bad Request: The report is refused"));
    }
    assert!(hive.findings(&["export"]).contains("No host has reported") && hive.totals().is_empty());

    let mut greatest = good();
    (greatest.findings[0].summary.count, greatest.interval, greatest.previous) = (u64::MAX, u64::MAX, u64::MAX);
    greatest.services[0].coverage.candidates = u64::MAX;
    hive.send(&greatest).unwrap();
    assert_eq!(hive.totals(), [("bug".into(), 1, 1 << 38)]);
    hive.until("a flood is limited", || {
        (0..40).any(|_| hive.send(&good()).is_err_and(|error| error.starts_with("429")))
    });
    assert!(hive.send(&dispatch("b", "aaaa", vec![])).is_ok());
}

#[test]
fn markup_in_a_name_stays_text() {
    const NAME: &str = "<script>alert('x')</script>\"\u{1b}[2J\0'); DROP TABLE hive_hosts; --";
    let hive = Hive::start("hive.db");
    let mut dispatch = dispatch(&NAME.replace(char::is_control, ""), "aaaa", vec![tally("bug", Confirmed, "aaaa", 1)]);
    dispatch.services[0].coverage.blind.push(NAME.into());
    let finding = dispatch.findings[0].evidence.as_mut().unwrap();
    (finding.variable, finding.events[0].stack[0].function) = (Some(NAME.into()), Some(NAME.into()));
    (finding.tracking.hosts, finding.tracking.muted) = (Some(99), true);
    hive.send(&dispatch).unwrap();

    for page in [hive.get("/").1, hive.findings(&["list", "--format", "html"])] {
        assert!(page.matches("&lt;script&gt;").count() >= 3 && !page.contains("<script"), "{page}");
    }
    for text in [hive.findings(&["list"]), hive.findings(&["show", "bug"])] {
        assert!(text.contains("<script>") && !text.contains(['\u{1b}', '\0']), "{text}");
    }
    let finding = hive.listed().remove(0);
    assert_eq!(
        (finding.variable.as_deref(), finding.tracking.hosts, finding.tracking.muted),
        (Some(NAME), Some(1), false)
    );
    assert!(stderr(&hive.operate(&["findings", "list", "--service", "a&b <c>"])).contains("called a&b <c> has been"));
    fs::write(hive.file("metrics"), hive.get("/metrics").1).unwrap();
    succeed(Command::new("promtool").args(["check", "metrics"]).stdin(fs::File::open(hive.file("metrics")).unwrap()));
}

#[test]
fn over_tls_the_certificate_is_checked() {
    let mut hive = Hive::prepare("hive.db");
    certify(hive.folder.path());
    hive.arguments.extend(["--tls-cert-file=cert.pem".into(), "--tls-key-file=key.pem".into()]);
    hive.launch();
    let (url, token, authority) = (format!("https://{}", hive.address), hive.path("operators"), hive.path("cert.pem"));
    let export = ["findings", "export", "--hive", &url, "--token-file", &token];
    assert!(stderr(&racewatch(export)).contains("invalid peer certificate"));
    assert!(stdout(&racewatch(export.into_iter().chain(["--ca-file", &authority]))).contains("\"schema\": 1"));
    assert_eq!(hive.operate(&["findings", "list"]).status.code(), Some(1));

    let table = hive.table("a").replace("http:", "https:") + &format!("ca_file = '{authority}'");
    crate::harness::Daemon::start(&table).await_metric("racewatch_hive_reachable", 1.0);
}
