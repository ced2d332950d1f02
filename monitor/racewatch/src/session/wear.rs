//! Tells when a session holds on to too much that has gone.
//!
//! Findings and candidates refer to modules, so a session closes none. That keeps the blocks of a program that an upgrade
//! has deleted, and the file system of a container that has ended.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use super::Session;
use super::catalogue::Entry;

/// Ended processes leave little behind, so it takes this many of them and this long.
const MANY_PROCESSES: u64 = 100;
const LONG: Duration = Duration::from_secs(600);

fn identity(folder: &File) -> Option<(u64, u64)> {
    folder.metadata().ok().map(|it| (it.dev(), it.ino()))
}

impl Session {
    pub fn is_outworn(&self) -> bool {
        let roots: Vec<_> = self.targets.iter().filter_map(|it| identity(&it.process.root().ok()?.into())).collect();
        let is_abandoned = |entry: &Entry| {
            let is_deleted =
                entry.module.image.file().is_some_and(|file| file.metadata().is_ok_and(|it| it.nlink() == 0));
            let is_mapped = || self.targets.iter().any(|target| target.space.module(entry.module.id).is_some());
            is_deleted && !is_mapped() || identity(&entry.root).is_some_and(|root| !roots.contains(&root))
        };
        // A service with no process loses its worker anyway.
        !roots.is_empty() && self.catalogue.entries().iter().any(|entry| is_abandoned(entry))
            || self.targets.ended >= MANY_PROCESSES && self.now() >= LONG
    }
}
