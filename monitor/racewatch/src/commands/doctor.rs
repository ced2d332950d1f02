//! `doctor`: tries each thing that racewatch needs, for real, and names the remedy for what fails.

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use racewatch_model::Pid;
use racewatch_probe::{Kernel, Record, may_read_other_users, pmu};

use crate::output::Output;

const SAMPLE_PATIENCE: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
enum Status {
    Ok,
    /// racewatch works without it.
    Note,
    Missing,
}

pub fn doctor() -> Result<ExitCode> {
    let checks = match Kernel::start() {
        Ok(mut kernel) => checks(&mut kernel)?,
        Err(error) => vec![(Status::Missing, error.to_string())],
    };
    let is_ready = checks.iter().all(|(status, _)| *status != Status::Missing);
    let line = |(status, text): &(Status, String)| match status {
        Status::Ok => format!("ok       {text}\n"),
        Status::Note => format!("note     {text}\n"),
        Status::Missing => format!("MISSING  {text}\n"),
    };
    let verdict = if is_ready { "This host is ready.\n" } else { "racewatch cannot work here until that is mended.\n" };
    Output::Stdout.write(&(checks.iter().map(line).collect::<String>() + verdict))?;
    Ok(if is_ready { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn checks(kernel: &mut Kernel) -> Result<Vec<(Status, String)>> {
    let either =
        |holds, yes: &str, otherwise, no: &str| if holds { (Status::Ok, yes.into()) } else { (otherwise, no.into()) };
    let (prices, shared_fuse) = (kernel.calibration.prices, kernel.calibration.shared_fuse);
    let source = pmu::discover(Path::new(pmu::DEVICES)).filter(|source| kernel.open_pmu(source));
    Ok(vec![
        (Status::Ok, "the BPF programs load and attach".into()),
        (Status::Ok, format!("an execute breakpoint and a data watchpoint were hit; a trap costs {:.1?}", prices.trap)),
        either(
            shared_fuse,
            "fuses bound the traps of a watch in total",
            Status::Note,
            "fuses bound the traps of a watch for each thread; Linux 6.10 or later bounds them in total",
        ),
        either(
            takes_samples(kernel)?,
            "clock samples arrive",
            Status::Note,
            "no clock sample arrived, so the search is slower; boot without highres=off and nohz_full",
        ),
        either(
            source.is_some(),
            &format!("{} samples data addresses", source.map_or("", |source| source.name)),
            Status::Note,
            "no PMU with data addresses (Intel PEBS or AMD IBS), as in most virtual machines; clock samples stand in",
        ),
        either(
            may_read_other_users(),
            "the memory of other users' processes can be read",
            Status::Note,
            "only this user's processes can be watched; for others run as root or add CAP_SYS_PTRACE",
        ),
    ])
}

/// Keeps a CPU busy until the scheduler's tick samples this very process.
fn takes_samples(kernel: &Kernel) -> Result<bool> {
    kernel.follow(Pid(std::process::id()))?;
    kernel.want_samples(1);
    let began = Instant::now();
    let mut records =
        std::iter::repeat_with(|| kernel.records()).take_while(|_| began.elapsed() < SAMPLE_PATIENCE).flatten();
    Ok(records.any(|record| matches!(record, Record::Sample(_))))
}
