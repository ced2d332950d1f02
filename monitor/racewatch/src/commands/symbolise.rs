//! `symbolise`: names what a report from a stripped host could give only as addresses.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use racewatch_model::BuildId;
use racewatch_model::report::{Event, Finding, Frame, Storage};
use racewatch_report::{json, text};
use racewatch_symbols::{DebugSearch, Symbols};
use rustc_hash::FxHashMap;

use super::parse_file;
use crate::cli::SymboliseOptions;
use crate::output::Output;
use crate::session::frames_with_source;

struct Library {
    search: DebugSearch,
    builds: FxHashMap<BuildId, (String, Option<Symbols>)>,
}

pub fn symbolise(options: &SymboliseOptions) -> Result<ExitCode> {
    let mut report = parse_file(&options.input, json::read)?;
    let mut output = Output::open(options.report.output.as_deref(), Output::Stdout)?;
    let mut library = Library { search: options.debug.search(), builds: FxHashMap::default() };
    report.findings.iter_mut().for_each(|finding| library.name(finding));
    for (BuildId(id), (path, _)) in library.builds.iter().filter(|(_, (_, symbols))| symbols.is_none()) {
        let note = format!("no debug information for {path} with build ID {id}; name its folder with --debug-dir");
        anstream::eprintln!("racewatch: {}", text::printable(&note));
    }
    output.write(&output.render(&report, &options.report))?;
    Ok(ExitCode::SUCCESS)
}

impl Library {
    fn symbols(&mut self, build_id: Option<&BuildId>, path: &str) -> Option<&Symbols> {
        let find = |id: &BuildId| {
            (path.to_owned(), Symbols::find(id, Path::new(path), self.search.clone()).filter(Symbols::has_debug_info))
        };
        self.builds.entry(build_id?.clone()).or_insert_with_key(find).1.as_ref()
    }

    /// The id and the verdict stay, since alerts and mutes refer to them.
    fn name(&mut self, finding: &mut Finding) {
        let size = finding.events.iter().filter_map(|event| event.size).min().unwrap_or(1);
        if let Some(Storage::Global { module, build_id, address }) = &finding.storage {
            let variable = self.symbols(build_id.as_ref(), module).and_then(|symbols| symbols.global(*address, size));
            finding.variable = variable.map(|variable| variable.name).or(finding.variable.take());
        }
        for event in &mut finding.events {
            if finding.variable.is_none() {
                finding.variable = self.field(event);
            }
            let instructions = event.stack.split_inclusive(|frame| !frame.inlined);
            event.stack = instructions.flat_map(|frames| self.frames(frames)).collect();
        }
    }

    fn field(&mut self, event: &Event) -> Option<String> {
        let top = event.stack.first()?;
        Some(self.symbols(top.build_id.as_ref(), &top.module)?.accessed(top.address, None, event.size?)?.name)
    }

    fn frames(&mut self, known: &[Frame]) -> Vec<Frame> {
        let symbols = known
            .first()
            .filter(|frame| frame.line.is_none())
            .and_then(|frame| Some((frame, self.symbols(frame.build_id.as_ref(), &frame.module)?)));
        symbols.map_or_else(|| known.to_vec(), |(frame, symbols)| frames_with_source(symbols, frame.address))
    }
}
