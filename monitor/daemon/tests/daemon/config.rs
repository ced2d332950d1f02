use std::fs;

use racewatch_daemon::prevention::Prevent;

use super::*;

const SAMPLE: &str = r#"budget = "0.5%"
[[service]]
name = "cache"
exe = "/usr/bin/memcached"
[[service]]
name = "shop"
unit = "shop"
budget = "2%"
prevent = ["3f9a1c07be42"]
suppressions = "shop.supp"
"#;

#[test]
fn the_defaults_watch_nothing_and_listen_on_loopback() {
    let config = parse("").unwrap();
    assert_eq!(config.listen.to_string(), "127.0.0.1:10095");
    assert_eq!(
        (config.state_dir.to_str(), config.host_budget, config.services),
        (Some("/var/lib/racewatch"), 0.01, vec![])
    );
}

#[test]
fn services_inherit_the_budget_and_prevent_nothing_unasked() {
    let services = parse(SAMPLE).unwrap().services;
    let read: Vec<_> = services.iter().map(|it| (&*it.name, it.budget, &it.prevent, &*it.watch.suppressions)).collect();
    let chosen = Prevent::These(["3f9a1c07be42".into()].into());
    assert_eq!(read, [("cache", 0.005, &Prevent::All(false), ""), ("shop", 0.02, &chosen, "race:stats")]);
}

#[test]
fn an_editors_habits_change_nothing() {
    for (start, end) in [("\u{feff}", "\n"), ("", "\r\n"), ("\n\n", " \t\n\n"), ("\u{feff}", "  \r\n\r\n")] {
        assert_eq!(parse(&format!("{start}{}", SAMPLE.replace('\n', end))), parse(SAMPLE), "{start:?} {end:?}");
    }
}

#[test]
fn a_fault_is_named_with_its_line_and_remedy() {
    let faults = [
        ("budget = \"2%\"", "budget = \"2\"", 8, "with its sign"),
        ("budget = \"2%\"", "budgte = \"2%\"", 8, "unknown field `budgte`, expected one of `name`"),
        ("budget = \"0.5%\"", "listen = \"10095\"", 1, "an IP address and a port"),
        ("budget = \"0.5%\"", "scan_interval = \"0s\"", 1, "from 10ms to a year"),
        ("name = \"shop\"", "name = \"cache\"", 6, "give each its own"),
        ("name = \"shop\"", "name = \"a\\\"} 1\"", 6, "letters, digits"),
        ("name = \"shop\"", "name = shop", 6, "quoted"),
        ("unit = \"shop\"", "", 6, "selects nothing"),
        ("unit = \"shop\"", "cgroup = \"/\"", 7, "every process on the host"),
        ("unit = \"shop\"", "pod = \"shop\"", 7, "the namespace and the name"),
        ("/usr/bin/memcached", "memcached", 4, "the whole path"),
        ("[\"3f9a1c07be42\"]", "\"yes\"", 9, "give true, false, or a list"),
        ("shop.supp", "bad.supp", 10, "/etc/racewatch/bad.supp: line 1"),
    ];
    for (good, bad, line, cause) in faults {
        let error = parse(&format!("\u{feff}{}", SAMPLE.replace(good, bad).replace('\n', "\r\n"))).unwrap_err();
        assert!(error.starts_with(&format!("line {line} ")) && error.contains(cause), "{error}");
    }
}

#[test]
fn no_edit_of_a_file_panics() {
    let mut rng = fastrand::Rng::with_seed(1);
    let edited = |_| {
        let mut letters: Vec<_> = SAMPLE.chars().collect();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..letters.len());
            letters[at] = rng.choice(['"', '\n', '[', '=', 'é', '\0', '9', '\r', '\u{feff}']).unwrap();
        }
        parse(&String::from_iter(letters))
    };
    assert!((0..1000).map(edited).filter_map(Result::err).all(|error| error.starts_with("line ")));
}

#[test]
fn listening_beyond_loopback_takes_a_decision_and_a_web_file_is_checked() {
    let folder = tempfile::tempdir().unwrap();
    let load = |lines: &str, web: &str| {
        fs::write(folder.path().join("main.toml"), format!("listen = \"0.0.0.0:10095\"\n{lines}")).unwrap();
        fs::write(folder.path().join("web.yml"), web).unwrap();
        Config::load(&folder.path().join("main.toml")).map(drop).map_err(|error| format!("{error:#}"))
    };
    let with_web = |web: &str| load("web_config_file = \"web.yml\"", web);
    assert!(load("", "").unwrap_err().contains("allow_unauthenticated = true"));
    assert!(with_web("").unwrap_err().contains("allow_unauthenticated = true"));
    assert_eq!(load("allow_unauthenticated = true", ""), Ok(()));
    let hash = bcrypt::hash("secret", 4).unwrap();
    assert_eq!(with_web(&format!("\u{feff}basic_auth_users:  \r\n\r\n  scraper: {hash} \r\n")), Ok(()));
    let error = with_web("basic_auth_users:\n  scraper: hunter2\n").unwrap_err();
    assert!(error.contains("not a bcrypt hash") && !error.contains("hunter2"), "{error}");
    assert!(with_web("tls_server_config:\n  client_allowed_sans: [a]\n").unwrap_err().contains("unknown field"));
    assert!(with_web("tls_server_config: {cert_file: a, key_file: b}").unwrap_err().contains("PEM private key"));
}
