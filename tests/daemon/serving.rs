//! HTTP, reloads and systemd's protocol. Nothing is watched here, so no test needs root.

use std::fs;
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use crate::harness::*;
use crate::support::{racewatch, stderr, stdout, succeed};

const RELOADED: &str = "racewatch_config_last_reload_successful";
const HASH_OF_SECRET: &str = "$2b$04$m.rNBEEdGz5wKrm.D69qxe32R1VSzq4CGjP3W4.JnDKYsPIoOL6dW";

#[test]
fn it_answers_while_clients_dawdle_and_changes_nothing() {
    let daemon = Daemon::start("");
    let _silent: Vec<_> = (0..50).map(|_| TcpStream::connect(&daemon.address).unwrap()).collect();
    daemon.until("ready", || daemon.get("/-/ready").0 == 200);
    let paths = ["/-/healthy", "/metrics", "/", "/service/none", "/racewatch.db"];
    assert_eq!(paths.map(|path| daemon.get(path).0), [200, 200, 200, 404, 404]);
    let heads = ["POST / HTTP/1.1\r\nHost: localhost", "GET / HTTP/1.1\r\nHost: pages.example", "nonsense"];
    assert_eq!(heads.map(|head| request(&daemon.address, head).unwrap().0), [405, 421, 400]);
    let head = succeed(Command::new("curl").args(["-sI", "--noproxy", "*", &daemon.address]));
    assert!(head.contains("content-security-policy: default-src 'none';"), "{head}");
}

#[test]
fn a_reload_takes_effect_whole_or_not_at_all() {
    let daemon = Daemon::start(&absent("old"));
    let services = || ["old", "new"].map(|name| daemon.metrics().contains_key(&of("processes", name)));
    daemon.reload(&(absent("new") + "budget = 'plenty'"));
    assert_eq!((daemon.metric(RELOADED), services()), (0.0, [true, false]));
    assert!(
        daemon.log().contains("racewatch.toml: line 7 (`budget = 'plenty'`): give a percentage"),
        "{}",
        daemon.log()
    );
    daemon.reload(&absent("new"));
    assert_eq!((daemon.metric(RELOADED), services()), (1.0, [false, true]));
}

#[test]
fn a_second_daemon_is_refused_but_a_check_is_not() {
    let daemon = Daemon::start(&absent("shop"));
    let config = daemon.file("racewatch.toml").display().to_string();
    let second = racewatch(["daemon", "--config", &config]);
    assert!(second.status.code() == Some(1) && stderr(&second).contains("another daemon is using"));
    assert_eq!(
        stdout(&racewatch(["daemon", "--config", &config, "--check-config"])),
        format!("{config} is valid. Services: shop\n")
    );
    daemon.configure("[[service]]");
    assert_eq!(racewatch(["daemon", "--config", &config, "--check-config"]).status.code(), Some(1));
}

#[test]
fn a_state_folder_that_anyone_may_write_to_is_refused() {
    let daemon = Daemon::with_findings("");
    fs::set_permissions(daemon.file("state"), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    let refused = racewatch(["daemon".as_ref(), "--config".as_ref(), daemon.file("racewatch.toml").as_os_str()]);
    assert!(refused.status.code() == Some(1) && stderr(&refused).contains("`chmod o-w` it"), "{}", stderr(&refused));
}

#[test]
fn systemd_hears_of_each_step() {
    let mut daemon = Daemon::prepare("");
    let socket = UnixDatagram::bind(daemon.file("notify")).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let next = |skipped: &str| loop {
        let mut message = [0; 256];
        let length = socket.recv(&mut message).unwrap();
        let first = String::from_utf8_lossy(&message[..length]).lines().next().unwrap().to_owned();
        if first != skipped {
            break first;
        }
    };
    daemon.launch(&[&format!("NOTIFY_SOCKET={}", daemon.file("notify").display())]);
    assert_eq!([next(""), next(""), next("")], ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
    daemon.process.as_ref().unwrap().signal(rustix::process::Signal::HUP);
    assert_eq!([next("WATCHDOG=1"), next("")], ["RELOADING=1", "READY=1"]);
    daemon.process.as_ref().unwrap().signal(rustix::process::Signal::TERM);
    assert_eq!(next("WATCHDOG=1"), "STOPPING=1");
}

#[test]
fn tls_passwords_and_client_certificates_are_enforced() {
    let mut daemon = Daemon::prepare("web_config_file = 'web.yml'");
    let folder = daemon.folder.path().to_owned();
    certify(&folder);
    let tls = "tls_server_config:\n  cert_file: cert.pem\n  key_file: key.pem\n";
    fs::write(daemon.file("web.yml"), format!("{tls}basic_auth_users:\n  scraper: {HASH_OF_SECRET}\n")).unwrap();
    daemon.launch(&[]);
    let status = |scheme: &str, options: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-so", "/dev/null", "-w", "%{http_code}", "--noproxy", "*", "--cacert", "cert.pem"]);
        let url = format!("{scheme}://{}/metrics", daemon.address);
        stdout(&curl.args(options.split_whitespace()).arg(url).current_dir(&folder).output().unwrap())
    };
    let logins = ["-u scraper:secret", "-u scraper:secret", "-u scraper:wrong", "-u other:secret", ""];
    assert_eq!(logins.map(|login| status("https", login)), ["200", "200", "401", "401", "401"]);
    assert_eq!(status("http", logins[0]), "000");

    let clients = "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: cert.pem\n";
    fs::write(daemon.file("web.yml"), format!("{tls}{clients}")).unwrap();
    daemon.reload("web_config_file = 'web.yml'");
    assert_eq!([logins[0], "--cert cert.pem --key key.pem"].map(|login| status("https", login)), ["000", "200"]);
}
