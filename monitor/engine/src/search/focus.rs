//! Narrows the search to what the user named.

use std::ops::Range;

use racewatch_model::{Addr, Bytes, FileAddr, Length, ModuleId, Pid, Sighting, Site};

use super::Search;
use crate::candidate::{Candidate, Subject};
use crate::sites::SiteInfo;

#[derive(Clone, Debug, Default)]
pub struct Focus {
    pub code: Vec<(ModuleId, Range<FileAddr>)>,
    pub data: Vec<(Pid, Range<Addr>)>,
    /// The offset and size of a field. Any access through a pointer at that offset may be to it.
    pub fields: Vec<(u64, u64)>,
}

/// How much more a candidate in focus weighs. The others are not watched at all.
pub(super) const IN_FOCUS: f32 = 50.0;

impl Focus {
    fn has_code(&self, site: Site) -> bool {
        self.code.iter().any(|(module, range)| *module == site.module && range.contains(&site.address))
    }

    fn has_data(&self, pid: Pid, bytes: Option<Bytes>) -> bool {
        bytes
            .is_some_and(|bytes| self.data.iter().any(|(owner, range)| *owner == pid && range.contains(&bytes.address)))
    }

    fn has_site(&self, site: &SiteInfo) -> bool {
        let operand = site.access.operand;
        let is_field = |&(offset, size): &(u64, u64)| {
            operand.base.is_some() && operand.displacement == offset && operand.length == Length::Bytes(size as u32)
        };
        self.has_code(site.access.site)
            || self.fields.iter().any(is_field)
            || site.latest.is_some_and(|(thread, bytes)| self.has_data(thread.pid, Some(bytes)))
    }
}

impl Search {
    /// From now on the whole budget goes to `focus`. `accesses` are those in its code, found by decoding it.
    pub fn focus_on(&mut self, focus: Focus, accesses: &[(Pid, Sighting)]) {
        self.focus = Some(focus);
        for &(pid, sighting) in accesses {
            self.sites.learn(None, &sighting, false);
            let id = sighting.access.id();
            self.queue.update(Subject::Pair(id, id), pid, &self.sites, |candidate| candidate.boost = IN_FOCUS);
        }
    }

    pub(super) fn is_in_focus(&self, candidate: &Candidate) -> bool {
        self.focus.as_ref().is_none_or(|focus| match candidate.subject {
            Subject::Scout(entry) | Subject::Nesting(entry) => focus.has_code(entry),
            _ => {
                focus.has_data(candidate.pid, candidate.bytes)
                    || candidate.sides(&self.sites).is_some_and(|sides| sides.iter().any(|site| focus.has_site(site)))
            }
        })
    }
}
