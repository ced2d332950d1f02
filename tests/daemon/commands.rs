//! `findings` on a stored database with no daemon, and `manuals`.

use std::fs;

use serde_json::Value;

use crate::harness::{Daemon, FIXTURE};
use crate::support::{parse, racewatch, stderr};

#[test]
fn findings_are_listed_shown_and_exported_in_every_format() {
    let daemon = Daemon::with_findings("");
    let table = "\
ID            VERDICT    KIND       SERVICE  COUNT  LAST SEEN             WHERE
cf69447eaaf0  confirmed  data-race  shop     2      2027-01-02T15:55:34Z  delivered_kwh
";
    assert_eq!(daemon.findings(&["list", "--service", "shop"]), table);
    let shown = daemon.findings(&["show", "cf69447eaaf0"]);
    assert!(shown.contains("delivered_kwh += PULSE_KWH;") && !shown.contains("bank"), "{shown}");
    assert_eq!(parse(&daemon.findings(&["export"])).findings, daemon.listed());
    let sarif: Value = serde_json::from_str(&daemon.findings(&["export", "--format", "sarif"])).unwrap();
    assert_eq!(sarif["runs"][0]["results"][0]["ruleId"], "data-race");
    assert!(daemon.findings(&["list", "--format", "html"]).contains("</html>"));
}

#[test]
fn a_mistake_is_named_and_changes_nothing() {
    let daemon = Daemon::with_findings("");
    let refusal = |folder: &str, words: &str| {
        let folder = daemon.file(folder).display().to_string();
        let output = racewatch(["findings", "--state-dir", &folder].into_iter().chain(words.split(' ')));
        assert_eq!(output.status.code(), Some(1));
        stderr(&output)
    };
    assert!(refusal("state", "mute cf69447eaaf0 \u{1b}[2J").contains("no finding has the id \\u{1b}[2J;"));
    assert!(refusal("state", "show cf69447eaaf0 --service bank").contains("no finding has the id"));
    assert!(refusal("state", "list --service shoop").contains("there are: bank, shop"));
    assert!(refusal("elsewhere", "list").contains("there is no database; name the daemon's `state_dir`"));
    assert!(fs::read(daemon.file("state/racewatch.db")).unwrap() == FIXTURE && !daemon.file("elsewhere").exists());
}

#[test]
fn manuals_cover_the_commands_that_users_see() {
    let folder = tempfile::tempdir().unwrap();
    assert!(racewatch(["manuals".as_ref(), folder.path().as_os_str()]).status.success());
    let read = |name: &str| fs::read_to_string(folder.path().join(name));
    assert!(read("man/racewatch-daemon.1").unwrap().contains(r"\-\-check\-config"));
    assert!(read("man/racewatch-worker.1").is_err());
    for name in ["racewatch.bash", "_racewatch", "racewatch.fish"] {
        assert!(read(&format!("completions/{name}")).unwrap().contains("check-config"), "{name}");
    }
}
