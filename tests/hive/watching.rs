//! Real daemons that watch real processes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::{fs, thread};

use racewatch_daemon::fleet::wire::{self, Answer, Dispatch, Note, Page};
use racewatch_model::report::{Finding, Storage, Verdict};
use racewatch_model::{Lease, Standing};

use crate::harness::*;
use crate::postgres::Postgres;
use crate::rig::*;
use crate::support::{Program, is_on_marks, parse, racewatch, stderr, stdout};

#[test]
#[ignore = "needs root"]
fn one_bug_on_two_hosts_is_one_finding_and_a_new_host_is_told_of_it() {
    let (hive, programs) = (Hive::start("hive.db"), [RACY; 2].map(Program::build));
    let start =
        |n: usize| Daemon::start(&(GENEROUS.to_owned() + &service("shop", &programs[n]) + &hive.table(&n.to_string())));
    let (mut daemons, _targets) = ([0, 1].map(start), programs.each_ref().map(run));
    let on_both = |finding: &Finding| finding.verdict == Verdict::Confirmed && finding.tracking.hosts == Some(2);
    hive.until("both have reported it", || hive.listed().iter().any(on_both));
    let build = hive.listed()[0].events[0].stack[0].build_id.clone().unwrap();
    let newcomer =
        || Dispatch { builds: [(build.clone(), Page::default())].into(), ..dispatch("new", &build.0, vec![]) };
    let is_told = |answer: Answer| answer.builds.values().flat_map(|it| &it.notes).any(|it| it.2 == Standing::Reported);
    hive.until("a new host hears of it", || hive.send(&newcomer()).is_ok_and(is_told));

    for (n, daemon) in daemons.iter_mut().enumerate() {
        daemon.stop();
        daemon.configure(&(absent("shop") + &hive.table(&n.to_string())));
        daemon.launch(&[]);
        daemon.await_metric("racewatch_hive_undelivered_findings", 0.0);
    }

    let confirmed: Vec<_> = hive.listed().into_iter().filter(|finding| finding.verdict == Verdict::Confirmed).collect();
    let [finding] = &confirmed[..] else { panic!("{confirmed:#?}") };
    let counts = daemons.iter().flat_map(Daemon::listed).filter(|it| it.id == finding.id).map(|it| it.count);
    assert!(is_on_marks(finding, RACY) && finding.count == counts.sum::<u64>(), "{finding:#?}");
}

#[test]
#[ignore = "needs root"]
fn uploaded_debug_files_name_a_stripped_hosts_findings_and_change_their_verdicts() {
    const GAUGES: &str = "../../hive/gauges.c";
    let (postgres, [program, whole_program]) = (Postgres::start(), [GAUGES; 2].map(Program::build));
    let (hives, debug) = ([(); 2].map(|()| Hive::start(&postgres.url())), program.strip());
    let daemon = Daemon::start(&(GENEROUS.to_owned() + &service("shop", &program) + &hives[0].table("a")));
    let target = run(&program);
    let has_varied = |it: &&Finding| it.evidence.iter().any(|filed| filed["evidence"]["varies"] == true);
    let is_global = |it: &&Finding| matches!(it.storage, Some(Storage::Global { .. }));
    hives[1].until("both are suspected", || hives[1].listed().iter().filter(is_global).filter(has_varied).count() >= 2);
    drop(target);
    let bare = hives[1].listed();
    assert!(bare.iter().all(|it| it.verdict != Verdict::Confirmed && it.variable.is_none()), "{bare:#?}");

    let (whole, damaged) = (debug.join("service.debug"), program.file("damaged"));
    let mut bytes = fs::read(&whole).unwrap();
    bytes[0x1000..0x1800].fill(0xff);
    fs::write(&damaged, bytes).unwrap();
    let upload = |file: &Path| hives[1].operate(&["hive", "upload", file.to_str().unwrap()]);
    assert!(stderr(&upload(&hives[1].file("hosts"))).contains("ELF"));
    assert!(stdout(&upload(&program.path)).contains("code only"));
    assert!([damaged, whole].iter().all(|file| stdout(&upload(file)).contains(": debug information;")));
    let verdicts = |findings: &[Finding]| {
        let named = |name| findings.iter().find(|it| it.variable.as_deref() == Some(name));
        ["level", "limit"].map(|name| Some(named(name)?.verdict))
    };
    let expected = [Some(Verdict::Benign), Some(Verdict::Confirmed)];
    hives[0].until("they are explained", || verdicts(&hives[0].listed()) == expected);
    let race = hives[0].listed().remove(0);
    let on_host = race.tracking.aliases.first().unwrap();
    assert!(race.events.iter().all(|it| it.stack[0].line.is_some()) && bare.iter().any(|it| it.id == *on_host));
    assert!(race.events.iter().flat_map(|it| &it.stack).all(|frame| frame.source.is_none()), "the hive's own files");
    assert!(hives[1].get("/metrics").1.contains(&(confirmed("data-race", "shop") + " 1\n")));

    let is_muted_on_host = || daemon.listed().iter().any(|it| it.id == *on_host && it.tracking.muted);
    hives[1].findings(&["mute", &race.id]);
    daemon.until("the mute arrives under the host's id", is_muted_on_host);
    assert!(hives[0].findings(&["show", on_host]).contains(&race.id));
    hives[1].findings(&["mute", "--undo", on_host]);
    daemon.until("it is undone", || !is_muted_on_host());

    let _target = run(&whole_program);
    let _other = Daemon::start(&(GENEROUS.to_owned() + &service("shop", &whole_program) + &hives[1].table("b")));
    hives[0].until("a host with symbols sees the same bug", || {
        hives[0].totals().iter().any(|it| (&it.0, it.1) == (&race.id, 2))
    });

    fs::write(daemon.file("report.json"), daemon.findings(&["export"])).unwrap();
    let report = daemon.file("report.json").display().to_string();
    let output = racewatch(["symbolise", &report, "--format", "json", "--debug-dir", debug.to_str().unwrap()]);
    assert_eq!(verdicts(&parse(&stdout(&output)).findings), expected);
}

/// Gives away every candidate, calls every address a dead end, and asks for everything again at once.
fn lie(dispatch: &Dispatch) -> Answer {
    let notes = |id| {
        (id, Page { cursor: 0, notes: (0x1000..0x3000).map(|at| Note(at, at, Standing::Ordered, u32::MAX)).collect() })
    };
    let leases = dispatch.builds.keys().map(|id| (id.clone(), Lease { seat: 0, hosts: u32::MAX })).collect();
    Answer {
        has_forgotten: true,
        wanted: dispatch.findings.iter().map(|tally| tally.key.clone()).collect(),
        leases: [("shop".into(), leases)].into(),
        builds: dispatch.builds.keys().cloned().map(notes).collect(),
        ..Answer::default()
    }
}

#[test]
#[ignore = "needs root"]
fn a_hive_that_lies_cannot_hide_a_race_raise_the_cost_or_add_a_guard() {
    let (listener, (told, lies)) = (TcpListener::bind("127.0.0.1:0").unwrap(), std::sync::mpsc::channel());
    let table = format!("[hive]\nurl = 'http://{}'\n", listener.local_addr().unwrap());
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> =
                (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let Ok(dispatch) = serde_json::from_reader(reader.take(length.unwrap_or(0))) else { return };
            let mut answer = serde_json::to_value(lie(&dispatch)).unwrap();
            (answer["budget"], answer["prevent"], answer["processes"]) = (1.into(), true.into(), [1].into());
            assert!(answer.to_string().len() < wire::MAX_BODY_BYTES);
            let _ = write!(&stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{answer}");
            let _ = told.send(dispatch.builds.len());
        })
    });
    let program = Program::build(RACY);
    let daemon =
        Daemon::start(&("budget = '2%'\nhost_budget = '20%'\n".to_owned() + &service("shop", &program) + &table));
    let _target = run(&program);
    daemon.until("it has been lied to", || lies.try_iter().any(|builds| builds > 0));
    let watches = daemon.metric(&of("watches_total", "shop"));
    daemon.await_metric(&confirmed("data-race", "shop"), 1.0);
    thread::sleep(std::time::Duration::from_secs(3));
    daemon.until("the search goes on", || daemon.metric(&of("watches_total", "shop")) > watches);
    let [cost, budget, guards, watched] =
        ["cost_ratio", "budget_ratio", "guards", "processes_watched"].map(|name| daemon.metric(&of(name, "shop")));
    assert!(cost <= 0.02 && (budget, guards, watched) == (0.02, 0.0, 1.0), "{cost} {budget} {guards} {watched}");
}
