//! A hive that gets its debug files from a server.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use racewatch_code::Image;
use racewatch_model::FileAddr;
use racewatch_model::report::{Frame, Verdict};

use crate::rig::*;
use crate::support::{Program, succeed};

#[test]
fn a_stripped_finding_is_named_and_evidence_that_is_nonsense_changes_no_verdict() {
    let program = Program::build("sessions.c");
    let symbols = succeed(Command::new("nm").arg(&program.path));
    let address = symbols.lines().find_map(|line| line.strip_suffix(" t turn_away")).unwrap();
    let build = Image::open(File::open(&program.path).unwrap()).unwrap().build_id().unwrap().clone();

    let (listener, file) = (TcpListener::bind("127.0.0.1:0").unwrap(), fs::read(&program.path).unwrap());
    let mut hive = Hive::prepare("hive.db");
    hive.arguments.push(format!("--debuginfod=http://{}", listener.local_addr().unwrap()));
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = stream.write_all(&[b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", &file[..]].concat());
        }
    });
    hive.launch();

    let mut tally = tally("bug", Verdict::Suspected, &build.0, 1);
    let (module, address) = ("/bin/shop".into(), FileAddr(u64::from_str_radix(address, 16).unwrap()));
    let finding = tally.evidence.as_mut().unwrap();
    finding.events[0].stack = vec![Frame { module, build_id: Some(build.clone()), address, ..Frame::default() }];
    finding.evidence.push(serde_json::json!({"format": 1, "witnessed": []}).into());
    hive.send(&dispatch("a", &build.0, vec![tally])).unwrap();
    hive.until("it is named", || hive.listed()[0].events[0].stack[0].function.as_deref() == Some("turn_away"));
    let finding = hive.listed().remove(0);
    assert_eq!((&*finding.id, finding.verdict, &finding.events[0].stack[0].source), ("bug", Verdict::Suspected, &None));
}
