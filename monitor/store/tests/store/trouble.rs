//! A file that cannot be used is left as it is, and nothing that was found meanwhile is lost.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use racewatch_model::report::Verdict::Confirmed;
use racewatch_store::FILE_NAME;

use super::*;

fn assert_refused(spoil: impl Fn(&Path), cause: &str) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(FILE_NAME);
    let mut archive = open(folder.path());
    (0..200).for_each(|n| _ = archive.record("shop", sighting(&n.to_string(), Confirmed, "v1", 1)));
    archive.save(1);
    drop(archive);
    spoil(&file);
    let spoiled = fs::read(&file).unwrap();

    let mut archive = open(folder.path());
    archive.record("shop", sighting("new", Confirmed, "v1", 2));
    archive.tend(100);
    let trouble = archive.trouble().unwrap().to_owned();
    assert!(trouble.starts_with(file.to_str().unwrap()) && trouble.contains(cause), "{trouble}");
    let report = archive.report(Query::default());
    assert_eq!(ids(&report.findings), ["new"]);
    assert_eq!(report.coverage.blind, [format!("Findings are not being stored: {trouble}.")]);
    assert!(fs::read(&file).unwrap() == spoiled);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

    fs::rename(&file, folder.path().join("aside")).unwrap();
    archive.tend(200);
    assert_eq!((archive.take_recovery(), archive.trouble()), (true, None));
    assert_eq!(ids(&stored(folder.path(), false)), ["new"]);
}

fn run(sql: &str) -> impl Fn(&Path) {
    move |file| rusqlite::Connection::open(file).unwrap().execute_batch(sql).unwrap()
}

#[test]
fn a_newer_format_is_refused() {
    assert_refused(run("PRAGMA user_version = 99"), "has format 99 and this racewatch reads up to 1; upgrade");
}

#[test]
fn another_programs_database_is_refused() {
    assert_refused(run("PRAGMA application_id = 0; PRAGMA user_version = 0"), "another program's");
}

#[test]
fn damage_of_any_kind_is_refused() {
    let edit = |change: fn(&mut Vec<u8>)| {
        move |file: &Path| {
            let mut bytes = fs::read(file).unwrap();
            change(&mut bytes);
            fs::write(file, bytes).unwrap();
        }
    };
    assert_refused(edit(|bytes| *bytes = b"Not a database, but someone's notes.\n".repeat(9)), "is damaged");
    assert_refused(edit(|bytes| bytes.truncate(bytes.len() / 2)), "is damaged");
    assert_refused(edit(|bytes| bytes[49_152..61_440].fill(0xff)), "is damaged");
    assert_refused(run("UPDATE findings SET summary = '{' WHERE id = '7'"), "is damaged");
}

#[test]
fn the_files_are_private() {
    let folder = tempfile::tempdir().unwrap();
    let state_dir = folder.path().join("new");
    open(&state_dir);
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&state_dir), mode(&state_dir.join(FILE_NAME))), (0o700, 0o600));
}

#[test]
fn memory_is_bounded_while_nothing_can_be_stored() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join(FILE_NAME)).unwrap();
    let mut archive = open(folder.path());
    let mut record = |id: u64| archive.record("shop", sighting(&id.to_string(), Confirmed, "v1", id));
    assert_eq!((0..1500).filter_map(&mut record).count(), 1000);
    assert_eq!((0..1500).filter_map(|_| record(7)).count(), 1500);
}

#[test]
fn a_database_that_is_restored_keeps_what_it_knew_of_guards() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(FILE_NAME);
    let mut archive = open(folder.path());
    archive.change("shop", |state| state.guarded.insert("old".into()));
    archive.save(1);
    drop(archive);
    let good = fs::read(&file).unwrap();
    fs::write(&file, "damaged".repeat(99)).unwrap();

    let mut archive = open(folder.path());
    archive.change("shop", |state| state.guarded.insert("new".into()));
    fs::write(&file, good).unwrap();
    archive.tend(200);
    assert_eq!(archive.index().services["shop"].guarded, ["new".into(), "old".into()].into());
}
