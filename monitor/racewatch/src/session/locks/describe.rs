//! Gives the locks and stacks of a lock bug their names.

use std::time::Duration;

use racewatch_engine::locks::{Cause, Told};
use racewatch_lookahead::{Space, access};
use racewatch_model::report::{Action, Event, Object, ObjectKind, Stuck};
use racewatch_model::{Addr, FileAddr, Reg, Site, Thread, Tid};

use crate::session::catalogue::{Catalogue, Place};
use crate::session::explain;
use crate::session::explainer::{Answer, Explainer};

/// A lock, a condition or a thread, with what it takes to name it.
#[derive(Clone)]
pub struct NamedLock {
    pub kind: ObjectKind,
    address: Addr,
    global: Option<Place>,
    /// The program's instruction that takes it, or calls to.
    user: Option<Place>,
}

impl NamedLock {
    pub fn new(catalogue: &Catalogue, space: &Space, address: Addr, kind: ObjectKind, stack: Option<&[Site]>) -> Self {
        let mut places = stack.into_iter().flatten().map(|&site| catalogue.place(site));
        let user = places.find(|place| !place.entry.module.is_runtime);
        Self { kind, address, global: catalogue.global(space, address), user }
    }

    pub fn thread(tid: Tid) -> Self {
        Self { kind: ObjectKind::Thread, address: Addr(tid.0.into()), global: None, user: None }
    }

    fn name(&self) -> Option<String> {
        if self.kind == ObjectKind::Thread {
            return Some(format!("thread {}", self.address.0));
        }
        if let Some(Place { entry, at }) = &self.global {
            let unnamed = || format!("{}+{at}", entry.module.path.file_name().unwrap_or_default().display());
            return Some(entry.symbols.global(*at, 4).map_or_else(unnamed, |variable| variable.name));
        }
        let Place { entry, at } = self.user.as_ref()?;
        let call = entry.module.image.call_at(*at).map_or(*at, |call| FileAddr(call.ip()));
        let pointer = access::at(&entry.module, call).first().is_none_or(|it| !it.writes()).then_some(Reg::RDI);
        entry.symbols.accessed(call, pointer, 4).map(|variable| variable.name)
    }
}

/// The names within one finding. Objects that would share one are numbered.
#[derive(Default)]
pub struct Names(Vec<(Addr, String, usize)>);

impl Names {
    pub fn object(&mut self, lock: &NamedLock) -> Object {
        let position = self.0.iter().position(|known| known.0 == lock.address).unwrap_or_else(|| {
            let unnamed = if lock.kind == ObjectKind::Condition { "a condition" } else { "a lock" };
            let name = lock.name().unwrap_or_else(|| unnamed.to_owned());
            let number = 1 + self.0.iter().filter(|known| known.1 == name).count();
            self.0.push((lock.address, name, number));
            self.0.len() - 1
        });
        let (_, name, number) = &self.0[position];
        Object { name: if *number == 1 { name.clone() } else { format!("{name} #{number}") }, kind: lock.kind }
    }
}

/// An event that is still to be explained.
pub struct Deed {
    pub thread: Thread,
    pub thread_name: String,
    pub action: Action,
    pub object: NamedLock,
    pub holding: Vec<NamedLock>,
    pub blocked_by: Vec<Tid>,
    pub stack: Vec<Place>,
}

impl Deed {
    pub fn new(
        thread: Thread,
        thread_name: String,
        action: Action,
        object: NamedLock,
        stack: &[Site],
        catalogue: &Catalogue,
    ) -> Self {
        let stack = stack.iter().map(|&site| catalogue.place(site)).collect();
        Self { thread, thread_name, action, object, holding: Vec::new(), blocked_by: Vec::new(), stack }
    }

    /// With the name of the program's function in which it happens.
    fn event(&self, names: &mut Names) -> (Event, String) {
        let frames: Vec<_> = self.stack.iter().map(explain::frames).collect();
        let own = self.stack.iter().position(|place| !place.entry.module.is_runtime);
        let function = own.map(|first| explain::place(&self.stack, first, &frames).1).unwrap_or_default();
        let event = Event {
            thread: self.thread.tid,
            thread_name: Some(self.thread_name.clone()),
            process: Some(self.thread.pid),
            action: self.action,
            size: None,
            via: None,
            object: Some(names.object(&self.object)),
            holding: self.holding.iter().map(|lock| names.object(lock)).collect(),
            blocked_by: self.blocked_by.clone(),
            stack: frames.concat(),
        };
        (event, function)
    }
}

pub struct Tale {
    pub cause: Cause,
    pub time: Duration,
    pub deeds: Vec<Deed>,
    pub stuck: Vec<(u64, Deed)>,
}

impl Tale {
    pub fn tell(self) -> Told {
        let mut names = Names::default();
        // An acquisition names its lock better than a wait does, whose stack may begin deep in a library.
        self.deeds.iter().filter(|deed| deed.action == Action::Acquire).for_each(|deed| _ = names.object(&deed.object));
        let told: Vec<_> = self.deeds.iter().map(|deed| deed.event(&mut names)).collect();
        let is_wait = |event: &Event| event.action == Action::Wait || !event.blocked_by.is_empty();
        let stuck =
            self.stuck.iter().map(|(threads, deed)| Stuck { threads: *threads, wait: deed.event(&mut names).0 });
        Told {
            cause: self.cause,
            time: self.time,
            stuck: stuck.collect(),
            functions: told.iter().filter(|(event, _)| is_wait(event)).map(|(_, function)| function.clone()).collect(),
            events: told.into_iter().map(|(event, _)| event).collect(),
        }
    }
}

impl Explainer {
    pub(super) fn lock_bug(&mut self, tale: Tale) {
        self.ask(move || Answer::Lock(tale.tell()));
    }
}
