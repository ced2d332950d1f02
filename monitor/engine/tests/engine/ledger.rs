use std::time::Duration;

use racewatch_engine::triage::{Declared, Story};
use racewatch_engine::{Ledger, Witnessed};
use racewatch_model::report::Action::{Read, Write};
use racewatch_model::report::{Event, Finding, Frame, Storage, Verdict};
use racewatch_model::{Location, Memory, Pid, Tid};

use crate::triage::side;

/// A write at one line against a read at another.
fn witnessed(variable: Option<&str>, lines: [u32; 2]) -> Witnessed {
    let event = |action| Event {
        thread: Tid(1),
        thread_name: None,
        process: None,
        action,
        size: None,
        via: None,
        object: None,
        holding: Vec::new(),
        blocked_by: Vec::new(),
        stack: vec![],
    };
    let place = |line| (Frame { file: Some("a.c".into()), line: Some(line), ..Frame::default() }, format!("f{line}"));
    Witnessed {
        pid: Pid(1),
        first_seen: Duration::from_millis(lines[0].into()),
        sides: [side(lines[0].into(), Write), side(lines[1].into(), Read)],
        aims: [side(lines[0].into(), Write).access.id(), side(lines[1].into(), Read).access.id()],
        story: Story::Race,
        span: None,
        events: [Write, Read].map(event).into(),
        places: lines.map(place).into(),
        variable: variable.map(str::to_owned),
        declared: Declared::Unknown,
        storage: Storage::Heap,
        clues: None,
    }
}

fn location(offset: usize) -> Location {
    Location { memory: Memory::Private(Pid(1)), offset: offset as u64 }
}

fn ledger(collisions: &[Witnessed]) -> Ledger<usize> {
    let mut ledger = Ledger::default();
    for (key, witnessed) in collisions.iter().enumerate() {
        assert!(ledger.count(key, location(key), true));
        ledger.explained(key, witnessed.clone());
    }
    assert_eq!(ledger.judge().len(), collisions.len());
    ledger
}

#[test]
fn collisions_on_one_variable_or_at_one_place_are_one_finding_in_any_order() {
    let mut collisions = vec![
        witnessed(Some("conn.state"), [10, 20]),
        witnessed(Some("conn.state"), [11, 21]),
        witnessed(None, [12, 21]),
        witnessed(Some("pool.size"), [30, 40]),
    ];
    let outline = |findings: Vec<Finding>| {
        findings.into_iter().map(|it| (it.id, it.variable, it.count, it.first_seen_ms)).collect::<Vec<_>>()
    };
    let expected = outline(ledger(&collisions).findings());
    assert_eq!(expected.len(), 2);
    assert_eq!((expected[0].1.as_deref(), expected[0].2, expected[0].3), (Some("conn.state"), 3, 10));
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..30 {
        rng.shuffle(&mut collisions);
        assert_eq!(outline(ledger(&collisions).findings()), expected);
    }
}

#[test]
fn an_id_rests_on_the_variable_and_not_on_lines() {
    let id = |variable, lines| ledger(&[witnessed(Some(variable), lines)]).findings().remove(0).id;
    assert_eq!(id("conn.state", [10, 20]), id("conn.state", [55, 66]));
    assert_ne!(id("conn.state", [10, 20]), id("conn.owner", [10, 20]));
}

#[test]
fn later_evidence_changes_a_verdict_and_a_benign_race_hides_no_other() {
    let mut ledger = ledger(&[witnessed(Some("x"), [10, 20]), witnessed(Some("x"), [10, 21])]);
    assert!(ledger.judge().is_empty());
    ledger.synchronises(location(1));
    assert_eq!(ledger.judge()[0].ruling.verdict, Verdict::Benign);
    let findings = ledger.findings();
    assert_eq!(
        findings.iter().map(|finding| finding.verdict).collect::<Vec<_>>(),
        [Verdict::Suspected, Verdict::Benign]
    );
    assert_ne!(findings[0].id, findings[1].id);
}

#[test]
fn what_a_process_used_a_word_for_says_nothing_of_the_next_with_its_id() {
    let mut ledger = ledger(&[witnessed(Some("lock"), [10, 20])]);
    ledger.synchronises(location(0));
    ledger.forget(Pid(1));
    ledger.count(1, location(0), true);
    ledger.explained(1, witnessed(Some("total"), [30, 40]));
    let verdicts: Vec<_> = ledger.judge().iter().map(|judgement| judgement.ruling.verdict).collect();
    assert_eq!(verdicts, [Verdict::Benign, Verdict::Suspected]);
}
