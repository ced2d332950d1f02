//! `doctor`: tries each thing that racewatch needs, for real, and names the remedy for what fails.

use std::process::ExitCode;

use anyhow::Result;
use racewatch_probe::{Error, Feature, Kernel, features};

use crate::output::Output;

pub fn doctor() -> Result<ExitCode> {
    let (text, status) = match examine() {
        Ok(lines) => (lines + "This host is ready.\n", ExitCode::SUCCESS),
        Err(error) => {
            (format!("MISSING  {error}\nracewatch cannot work here until that is mended.\n"), ExitCode::FAILURE)
        }
    };
    Output::Stdout.write(&text)?;
    Ok(status)
}

fn examine() -> Result<String, Error> {
    let mut kernel = Kernel::start()?;
    let essentials = format!(
        "ok       the BPF programs load and attach\n\
         ok       an execute breakpoint and a data watchpoint were hit; a trap costs {:.1?}\n",
        kernel.calibration.prices.trap
    );
    let line = |Feature { name, is_present, meaning }| {
        format!("{:9}{name}: {meaning}\n", if is_present { "ok" } else { "note" })
    };
    Ok(essentials + &features(&mut kernel)?.map(line).concat())
}
