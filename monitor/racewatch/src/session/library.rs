//! Explains a finding from a stripped host later, elsewhere: with names and lines, and with a new verdict.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use racewatch_engine::triage::{Code, Declared, Disorder, Side, Story, Written};
use racewatch_engine::{Witnessed, retriage};
use racewatch_model::report::{Event, Finding, Frame, Storage};
use racewatch_model::{BuildId, FileAddr};
use racewatch_symbols::{DebugSearch, Symbols, Variable};
use rustc_hash::FxHashMap;

use super::explain::{self, frames_with_source};
use super::source;

/// The debug information of the builds that findings name.
pub struct Library {
    search: DebugSearch,
    builds: BTreeMap<BuildId, (String, Option<Rc<Symbols>>)>,
    /// The stacks of a large report have most of their frames in common.
    frames: FxHashMap<(BuildId, FileAddr), Vec<Frame>>,
}

impl Library {
    pub fn new(search: DebugSearch) -> Self {
        Self { search, builds: BTreeMap::new(), frames: FxHashMap::default() }
    }

    /// The builds that were asked for and not found, each with its path.
    pub fn missing(&self) -> impl Iterator<Item = (&BuildId, &str)> {
        self.builds.iter().filter(|(_, (_, symbols))| symbols.is_none()).map(|(id, (path, _))| (id, &**path))
    }

    /// Returns the id that the finding would have had with the debug information, if it was ruled on again.
    pub fn explain(&mut self, finding: &mut Finding) -> Option<String> {
        let id = retriage(finding, |witnessed| self.explain_again(witnessed).is_some());
        let size = finding.events.iter().filter_map(|event| event.size).min().unwrap_or(1);
        let global = finding.storage.as_ref().and_then(|storage| self.global(storage, size));
        finding.variable = global.map(|variable| variable.name).or(finding.variable.take());
        if finding.variable.is_none() {
            finding.variable = finding.events.iter().find_map(|event| self.field(event));
        }
        let stuck = finding.stuck.iter_mut().map(|stuck| &mut stuck.wait);
        finding.events.iter_mut().chain(&mut finding.related).chain(stuck).for_each(|event| self.name(event));
        id
    }

    /// None if there is no debug information for any side.
    fn explain_again(&mut self, witnessed: &mut Witnessed) -> Option<()> {
        let Witnessed { story, sides, events, span, places, variable, declared, storage, clues, .. } = witnessed;
        let clues = clues.as_ref()?;
        let symbols: Vec<_> = events.iter().map(|event| self.of(event.stack.first()?)).collect();
        let global = self.global(storage, clues.size);
        (global.is_some() || symbols.iter().any(Option::is_some)).then_some(())?;

        let accessed = sides.iter().zip(&symbols).filter(|(side, _)| side.code != Code::Runtime);
        let accessed = accessed.filter_map(|(side, symbols)| Some((symbols.as_deref()?, side.access, side.size)));
        let variables = explain::variables(global, accessed);
        *variable = variables.first().map(|variable| variable.name.clone()).or(variable.take());
        // The host may have had the types of one module, and what excuses an access in either one stands.
        *declared = match (*declared, explain::declared(&variables)) {
            (Declared::Unknown, new) | (_, new @ (Declared::Synchronisation | Declared::Volatile)) => new,
            (known, _) => known,
        };

        for (event, (place, function)) in events.iter_mut().zip(places) {
            self.name(event);
            let mut outward = event.stack.iter().skip_while(|frame| frame.address != place.address);
            *place = outward.find(|frame| !source::is_standard_library(frame)).unwrap_or(place).clone();
            place.function.iter().for_each(|name| function.clone_from(name));
        }
        *span = events.get(2).and_then(|last| explain::span(&events[0].stack, &last.stack)).or(span.take());

        let last = match story {
            Story::Region { last, .. } => Some(last),
            Story::Order(Disorder::FlagBeforeData { by_atomic }) => {
                let mut is_atomic = |(store, size): &(Frame, u64)| {
                    Some(explain::is_atomic_store(&*self.of(store)?, store.address, *size))
                };
                *by_atomic |= clues.flag.as_ref().and_then(&mut is_atomic) == Some(true);
                None
            }
            _ => None,
        };
        for (n, Side { access, code, written, .. }) in sides.iter_mut().chain(last).enumerate() {
            if let Some(symbols) = symbols[n].as_ref().filter(|_| *code == Code::Program) {
                let frames = frames_with_source(symbols, access.site.address);
                *written = match explain::written(symbols, access, &clues.surroundings[n], &frames, variable.as_deref())
                {
                    Written::Unknown => *written,
                    known => known,
                };
            }
        }
        Some(())
    }

    fn symbols(&mut self, build_id: Option<&BuildId>, path: &str) -> Option<Rc<Symbols>> {
        let find = |id: &BuildId| {
            let symbols = Symbols::find(id, Path::new(path), self.search.clone());
            (path.to_owned(), symbols.filter(Symbols::has_debug_info).map(Rc::new))
        };
        self.builds.entry(build_id?.clone()).or_insert_with_key(find).1.clone()
    }

    fn of(&mut self, frame: &Frame) -> Option<Rc<Symbols>> {
        self.symbols(frame.build_id.as_ref(), &frame.module)
    }

    fn global(&mut self, storage: &Storage, size: u64) -> Option<Variable> {
        let Storage::Global { module, build_id, address } = storage else { return None };
        self.symbols(build_id.as_ref(), module)?.global(*address, size)
    }

    fn field(&mut self, event: &Event) -> Option<String> {
        let (top, size) = event.stack.first().zip(event.size)?;
        Some(self.of(top)?.accessed(top.address, None, size)?.name)
    }

    fn frames(&mut self, bare: &Frame) -> Option<Vec<Frame>> {
        let (symbols, key) = (self.of(bare)?, (bare.build_id.clone()?, bare.address));
        Some(self.frames.entry(key).or_insert_with(|| frames_with_source(&symbols, bare.address)).clone())
    }

    fn name(&mut self, event: &mut Event) {
        let frames = |known: &[Frame]| {
            let bare = known.first().filter(|frame| frame.line.is_none());
            let named = bare.and_then(|frame| self.frames(frame));
            named.unwrap_or_else(|| known.to_vec())
        };
        event.stack = event.stack.split_inclusive(|frame| !frame.inlined).flat_map(frames).collect();
    }
}
