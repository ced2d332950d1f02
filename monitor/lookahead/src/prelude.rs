//! What a thread does just before an access. A run only goes forwards, but a service comes round to the same site again.

use racewatch_model::{Access, Addr, Form, Site, Snapshot};

use crate::memory::is_fresh;
use crate::route::Point;
use crate::trace::{Step, Trace};
use crate::walk::{Manner, Walk};
use crate::{EXPLORED_STEPS, Lookahead, View};

const RUNS: usize = 12;
/// How many instructions before the access something still belongs to it.
const REACH: u32 = 1500;
/// A pointer this little below some bytes is taken to point to their object.
pub const OBJECT_SIZE: u64 = 4096;

/// A word near an access.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Neighbour {
    pub address: Addr,
    /// From the bytes of the access.
    pub offset: i64,
}

impl Neighbour {
    /// The two runs may have been on different objects.
    pub fn is_like(&self, other: &Self) -> bool {
        self.address == other.address || self.offset == other.offset
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prelude {
    /// The thread has allocated the bytes itself.
    pub is_fresh: bool,
    /// It has given them a value too.
    pub is_initialised: bool,
    pub starts_thread: bool,
    /// It has done that, or stored a pointer to the bytes' object where others can find it.
    pub hands_over: bool,
    /// It has woken a thread.
    pub wakes: bool,
    /// The other words that it has stored to, and those that it has loaded and then tested or followed.
    pub stores: Vec<(Neighbour, Access)>,
    pub heeded: Vec<Neighbour>,
}

impl Lookahead {
    /// Empty if no run comes round to `site`.
    pub fn prelude(&mut self, view: View, snapshot: &Snapshot, site: Site) -> Prelude {
        let mut run = || {
            let mut walk = Walk::new(view, snapshot, &mut self.knowledge, Manner::Exploring);
            walk.look_out_for(site);
            let trace = walk.run(EXPLORED_STEPS);
            let step = trace.steps.iter().find(|step| step.point.site == site && step.time() > 1)?;
            Some(prelude(&trace, step))
        };
        (0..RUNS).find_map(|_| run()).unwrap_or_default()
    }
}

fn prelude(trace: &Trace, access: &Step) -> Prelude {
    let Some(Addr(address)) = access.address() else { return Prelude::default() };
    let is_near = |time: u32| (access.time().saturating_sub(REACH)..access.time()).contains(&time);
    let leads_up = |point: Point| is_near(point.time) && trace.route.follows(point, access.point);
    let offset = |step: &Step| {
        step.address().map(|other| Neighbour { address: other, offset: other.0.wrapping_sub(address) as i64 })
    };
    let stores =
        trace.steps.iter().filter(|step| step.access().writes() && leads_up(step.point) && !trace.is_lock(step));
    let points_here = |step: &Step| step.stored.is_some_and(|value| address.wrapping_sub(value.bits) < OBJECT_SIZE);
    // Whoever waits for an answer after a signal has not simply run on.
    let notice = trace.sections.notices.iter().rfind(|notice| is_near(notice.point.time));
    let is_other_load = |step: &&Step| step.access().form == Form::Plain && step.point.site != access.point.site;
    let tests = trace.steps.iter().filter(|step| leads_up(step.point)).filter(is_other_load);
    let starts_thread =
        trace.spawns.iter().any(|&spawn| spawn.time < access.time() && trace.route.follows(spawn, access.point));
    Prelude {
        is_fresh: is_fresh(address),
        is_initialised: trace.meets_own_value,
        starts_thread,
        hands_over: starts_thread || stores.clone().any(points_here),
        wakes: notice.is_some_and(|notice| !notice.waits && leads_up(notice.point)),
        stores: stores.filter_map(|step| Some((offset(step).filter(|it| it.offset != 0)?, *step.access()))).collect(),
        heeded: tests
            .filter(|step| step.is_followed || step.tested.is_some_and(|(_, time)| time < access.time()))
            .filter_map(offset)
            .collect(),
    }
}
