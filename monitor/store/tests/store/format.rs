//! Databases that earlier releases wrote. A fixture is never made again: it stands for what users have on their disks.

use std::fs;

use racewatch_model::{FileAddr, Standing};
use racewatch_store::FILE_NAME;

use super::*;

#[test]
fn format_1_opens_with_all_that_it_holds_and_takes_more() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(FILE_NAME), include_bytes!("../fixtures/format-1.db")).unwrap();
    let mut archive = open(folder.path());
    let report = archive.report(Query::default());
    assert_eq!((archive.trouble(), ids(&report.findings)), (None, vec!["cf69447eaaf0", "17b5c634d7a6"]));

    let (race, deadlock) = (&report.findings[0], &report.findings[1]);
    assert_eq!((race.verdict, race.count, race.tracking.first_seen), (Verdict::Confirmed, 2, Some(1_798_905_334)));
    let frame = &race.events[0].stack[0];
    assert_eq!((frame.file.as_deref(), frame.line), (Some("/opt/shop/shop.c"), Some(11)));
    assert_eq!((deadlock.tracking.service.as_deref(), deadlock.tracking.muted), (Some("bank"), true));
    let lessons: Vec<_> = archive.lessons("shop").iter().map(|it| (it.write, it.standing, it.tries)).collect();
    assert_eq!(lessons, [(FileAddr(0x1769), Standing::Reported, 9)]);
    assert_eq!(archive.history(None).iter().map(|sample| sample.time).collect::<Vec<_>>(), [1_798_905_360]);

    archive.record("shop", sighting("new", Verdict::Suspected, "v2", 1));
    archive.save(1);
    assert_eq!(ids(&stored(folder.path(), false)), ["cf69447eaaf0", "17b5c634d7a6", "new"]);
}
