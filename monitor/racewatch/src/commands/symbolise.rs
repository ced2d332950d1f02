//! `symbolise`: names what a report from a stripped host could give only as addresses, and triages it again.

use std::cmp::Reverse;
use std::process::ExitCode;

use anyhow::Result;
use racewatch_model::BuildId;
use racewatch_report::{json, text};

use super::parse_file;
use crate::cli::SymboliseOptions;
use crate::output::Output;
use crate::session::Library;

pub fn symbolise(options: &SymboliseOptions) -> Result<ExitCode> {
    let mut report = parse_file(&options.input, json::read)?;
    let mut output = Output::open(options.report.output.as_deref(), Output::Stdout)?;
    let mut library = Library::new(options.debug.search());
    report.findings.iter_mut().for_each(|finding| _ = library.explain(finding));
    report.findings.sort_by_key(|finding| Reverse(finding.verdict));
    for (BuildId(id), path) in library.missing() {
        let note = format!("no debug information for {path} with build ID {id}; name its folder with --debug-dir");
        anstream::eprintln!("racewatch: {}", text::printable(&note));
    }
    output.write(&output.render(&report, &options.report))?;
    Ok(ExitCode::SUCCESS)
}
