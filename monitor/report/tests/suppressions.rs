mod common;

use proptest::prelude::*;
use racewatch_model::report::{Finding, Kind, Storage};
use racewatch_report::suppressions::{Error, Suppressions};

fn race() -> Finding {
    common::sample().findings.remove(0)
}

fn hides(rules: &str, finding: &Finding) -> bool {
    Suppressions::parse(rules).unwrap().matches(finding)
}

#[test]
fn rules_that_match() {
    let rules = "race:sell race:^walk$ race:src/*.c$ race:libc.so race:^stock$ race:stock.items race:memcpy race:* \
                 race:^s*p*t$ race_top:take race_top:libpay race_top:^memcpy$ called_from_lib:libpay.so";
    for rule in rules.split(' ') {
        assert!(hides(rule, &race()), "{rule}");
    }
}

#[test]
fn rules_that_do_not() {
    let rules = "race:Sell race:^ell race:sel$ race:^$ race:^sel*ell$ race_top:sell race_top:^stock$ \
                 called_from_lib:shop deadlock:* mutex:* thread:* signal:*";
    for rule in rules.split(' ') {
        assert!(!hides(rule, &race()), "{rule}");
    }
    assert!(!Suppressions::default().matches(&race()));
}

#[test]
fn a_rule_applies_to_its_own_kind_and_a_name_to_globals() {
    let deadlock = Finding { kind: Kind::Deadlock, ..race() };
    assert!(hides("deadlock:walk", &deadlock));
    assert!(!hides("race:walk", &deadlock));
    assert!(!hides("race:items", &Finding { storage: Some(Storage::Heap), ..race() }));
}

#[test]
fn lock_rules_hide_lock_bugs_and_race_rules_memory_bugs() {
    for finding in common::kinds().findings {
        let memory_bug = finding.kind == Kind::AtomicityViolation;
        let hidden = ["race:*", "race_top:*", "deadlock:*", "mutex:*"].map(|rule| hides(rule, &finding));
        assert_eq!(hidden, [memory_bug, memory_bug, !memory_bug, !memory_bug], "{}", finding.id);
    }
}

#[test]
fn a_lock_rule_matches_a_lock_but_not_a_bystander() {
    let deadlock = common::kinds().findings.remove(1);
    assert!(hides("mutex:^index_lock$", &deadlock));
    assert!(!hides("deadlock:status_page", &deadlock));
}

#[test]
fn untidy_files_work() {
    assert!(hides("\u{feff}# known\r\n\r\n  \t# race:x\r\n  race: ^sell$ \t\r\n", &race()));
    assert!(hides("# known\rrace:^sell$\r", &race()));
}

#[test]
fn errors_name_the_line() {
    let error = |text| Suppressions::parse(text).unwrap_err();
    assert_eq!(error("# a\n\nsell"), Error::NoType { line: 3, text: "sell".into() });
    assert_eq!(error("race:a\nleak:b"), Error::UnknownType { line: 2, name: "leak".into() });
    assert_eq!(error("race: "), Error::NoPattern { line: 1, name: "race".into() });
}

fn glob(pattern: &[u8], name: &[u8]) -> bool {
    match pattern {
        [] => name.is_empty(),
        [b'*', rest @ ..] => (0..=name.len()).any(|skip| glob(rest, &name[skip..])),
        [first, rest @ ..] => name.first() == Some(first) && glob(rest, &name[1..]),
    }
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn matching_agrees_with_backtracking(body in "[ab*]{1,5}", start: bool, end: bool, name in "[ab]{1,6}") {
        let mut finding = Finding { storage: None, ..race() };
        finding.events.remove(0);
        finding.events[0].stack.clear();
        finding.events[0].via = Some(name.clone());
        let rule = format!("race:{}{body}{}", if start { "^" } else { "" }, if end { "$" } else { "" });
        let whole = format!("{}{body}{}", if start { "" } else { "*" }, if end { "" } else { "*" });
        prop_assert_eq!(hides(&rule, &finding), glob(whole.as_bytes(), name.as_bytes()));
    }
}
