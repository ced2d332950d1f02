//! Who else touches a variable that is guarded.

use racewatch_model::report::Action;
use racewatch_model::{Access, Bytes, Pid, Site, Thread};

use super::Search;
use crate::candidate::Subject;

impl Search {
    /// The access at `site`, and where it last went in this process.
    pub fn latest_access(&self, pid: Pid, site: Site) -> Option<(Access, Bytes)> {
        let known = [Action::Write, Action::Read].into_iter().find_map(|action| self.sites.get((site, action)))?;
        known.latest.filter(|(thread, _)| thread.pid == pid).map(|(_, bytes)| (known.access, bytes))
    }

    /// Has the bytes watched now and then, and returns the program's accesses that have been seen to go there.
    pub fn patrol(&mut self, pid: Pid, bytes: Bytes) -> Vec<(Thread, Access)> {
        self.queue.update(Subject::Guarded(bytes.location), pid, &self.sites, |it| it.bytes = Some(bytes));
        let visitors =
            self.sites.visitors(bytes.location).filter(|site| !site.in_runtime && site.access.entry().is_none());
        visitors.filter_map(|site| Some((*site.executors.first()?, site.access))).collect()
    }
}
