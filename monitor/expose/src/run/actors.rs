//! What is known of each thread and goroutine: its number, its visits and the locks that it holds.

use std::collections::VecDeque;
use std::rc::Rc;

use racewatch_model::Pid;
use rustc_hash::FxHashMap;

use crate::arrival::{Actor, Taken};
use crate::code::PointId;
use crate::learn::{History, Origin};

#[derive(Default)]
pub(super) struct Persona {
    pub number: u32,
    pub visits: FxHashMap<PointId, u32>,
    pub holds: Rc<[Taken]>,
}

#[derive(Default)]
struct Family {
    count: u32,
    /// By `pthread_t`, or by the address of a goroutine's descriptor.
    handles: FxHashMap<u64, Actor>,
    /// Of the `go` statements whose goroutines have not been seen yet.
    unborn: VecDeque<Origin>,
    goroutines: u32,
}

#[derive(Default)]
pub(super) struct Actors {
    count: u32,
    personas: FxHashMap<Actor, Persona>,
    families: FxHashMap<Pid, Family>,
}

impl Actors {
    fn add(&mut self, number: u32) -> Actor {
        self.count += 1;
        self.personas.insert(Actor(self.count), Persona { number, ..Persona::default() });
        Actor(self.count)
    }

    pub fn start(&mut self, pid: Pid) -> Actor {
        let family = self.families.entry(pid).or_default();
        family.count += 1;
        let number = family.count - 1;
        self.add(number)
    }

    pub fn end(&mut self, actor: Actor) {
        self.personas.remove(&actor);
    }

    pub fn forget_process(&mut self, pid: Pid) {
        self.families.remove(&pid);
    }

    pub fn persona(&mut self, actor: Actor) -> &mut Persona {
        self.personas.entry(actor).or_default()
    }

    pub fn set_handle(&mut self, pid: Pid, handle: u64, actor: Actor) {
        self.families.entry(pid).or_default().handles.insert(handle, actor);
    }

    pub fn with_handle(&self, pid: Pid, handle: u64) -> Option<Actor> {
        self.families.get(&pid)?.handles.get(&handle).copied()
    }

    pub fn expect_goroutine(&mut self, pid: Pid, origin: Origin) {
        const MAX_UNBORN: usize = 256;
        let unborn = &mut self.families.entry(pid).or_default().unborn;
        unborn.truncate(MAX_UNBORN);
        unborn.push_back(origin);
    }

    pub fn goroutine(&mut self, pid: Pid, descriptor: u64, history: &mut History) -> Actor {
        self.with_handle(pid, descriptor).unwrap_or_else(|| {
            let family = self.families.entry(pid).or_default();
            let (number, origin) = (family.goroutines, family.unborn.pop_front());
            family.goroutines += 1;
            let actor = self.add(number);
            history.begin(actor, origin.unwrap_or_default());
            self.set_handle(pid, descriptor, actor);
            actor
        })
    }
}
