//! `scan`: the ranked static candidates of one binary.

use std::fmt::Write;
use std::fs::{self, File};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use racewatch_code::Image;
use racewatch_code::scan::{self, Place};
use racewatch_lookahead::Module;
use racewatch_model::report::{Action, Frame, SCHEMA};
use racewatch_model::{BuildId, ModuleId};
use racewatch_report::json;
use racewatch_report::text::printable;
use racewatch_symbols::{Access, DebugSearch, Symbols, Variable};
use serde::Serialize;

use crate::cli::{ListFormat, ScanOptions};
use crate::output::Output;

const SITES_SHOWN: usize = 6;

#[derive(Serialize)]
struct Listing {
    schema: u32,
    binary: String,
    build_id: Option<BuildId>,
    /// How many candidates there are, listed or not.
    total: usize,
    candidates: Vec<Candidate>,
}

#[derive(Serialize)]
struct Candidate {
    score: u32,
    variable: Option<String>,
    place: String,
    reason: String,
    site_count: usize,
    sites: Vec<Site>,
}

#[derive(Serialize)]
struct Site {
    action: Action,
    size: u64,
    locked: bool,
    atomic: bool,
    #[serde(flatten)]
    frame: Frame,
}

pub fn scan(options: &ScanOptions) -> Result<ExitCode> {
    let (path, name) = (&options.binary, options.binary.display().to_string());
    let mut output = Output::open(options.output.as_deref(), Output::Stdout)?;
    let metadata = fs::metadata(path).with_context(|| format!("cannot read {name}"))?;
    ensure!(metadata.is_file(), "{name} is not a file; name an x86-64 program or shared library");
    let image = Image::open(File::open(path).with_context(|| format!("cannot read {name}"))?).context(name.clone())?;
    let module = Module::new(ModuleId(0), image, fs::canonicalize(path)?);
    let symbols = Symbols::new(
        module.image.clone(),
        &module.path,
        DebugSearch { binary: Some(metadata), ..options.debug.search() },
    );

    let is_go = module.image.is_go();
    let found = scan::candidates(&module.image, |function| !(is_go && module.runs_runtime_at(function)));
    let (total, top) = (found.len(), if options.top == 0 { usize::MAX } else { options.top });
    // Types can only lower a score, so it is enough to look up some more than are listed.
    let mut candidates: Vec<_> =
        found.into_iter().take(top.saturating_mul(2)).map(|it| describe(it, &symbols)).collect();
    candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.score));
    candidates.truncate(top);

    let listing =
        Listing { schema: SCHEMA, binary: name, build_id: module.image.build_id().cloned(), total, candidates };
    output.write(&match options.format {
        ListFormat::Text => text(&listing)?,
        ListFormat::Json => json::write(&listing),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn describe(mut found: scan::Candidate, symbols: &Symbols) -> Candidate {
    found.sites.sort_by_key(|site| (site.locked || site.atomic, site.action == Action::Read, !site.update));
    let shown = &found.sites[..found.sites.len().min(SITES_SHOWN)];
    let accessed = |site: &scan::StaticSite| symbols.accessed(site.address, None, site.size);
    let (place, variable) = match found.place {
        Place::Global(address) => (format!("the global at {address}"), symbols.global(address, shown[0].size)),
        Place::Field { offset } => (format!("a field at offset {offset}"), accessed(&shown[0])),
        Place::Indexed => ("an element of an array".to_owned(), accessed(&shown[0])),
    };
    let is_atomic = |variable: &Variable| variable.access == Access::Atomic || variable.synchronisation;
    if matches!(found.place, Place::Global(_)) && variable.as_ref().is_some_and(is_atomic) {
        (found.score, found.reason) = (1, "Its type is atomic.".to_owned());
    }
    let site = |site: &scan::StaticSite| Site {
        action: site.action,
        size: site.size,
        locked: site.locked,
        atomic: site.atomic,
        frame: symbols.frames(site.address).swap_remove(0),
    };
    let (variable, sites) = (variable.map(|variable| variable.name), shown.iter().map(site).collect());
    Candidate { score: found.score, variable, place, reason: found.reason, site_count: found.sites.len(), sites }
}

fn text(listing: &Listing) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    for candidate in &listing.candidates {
        let name = candidate.variable.as_ref().map_or(String::new(), |name| format!("{}, ", printable(name)));
        writeln!(text, "{:>3}  {name}{}\n     {}", candidate.score, candidate.place, candidate.reason)?;
        for Site { action, size, locked, atomic, frame } in &candidate.sites {
            let action = if *action == Action::Write { "write" } else { "read " };
            let manner = if *atomic {
                " (atomic)"
            } else if *locked {
                " (under a lock)"
            } else {
                ""
            };
            let line =
                frame.file.as_ref().zip(frame.line).map_or(String::new(), |(file, line)| format!(" at {file}:{line}"));
            let place = printable(&format!("{}{line}", frame.function.as_deref().unwrap_or("")));
            writeln!(text, "       {action} {size:>2}  {}  {place}{manner}", frame.address)?;
        }
        if candidate.site_count > candidate.sites.len() {
            writeln!(text, "       and {} more sites", candidate.site_count - candidate.sites.len())?;
        }
        writeln!(text)?;
    }
    let (listed, total) = (listing.candidates.len(), listing.total);
    writeln!(
        text,
        "{listed} of {total} candidates. They are guesses from the code alone: `racewatch attach PID --focus NAME` tests one."
    )?;
    Ok(text)
}
