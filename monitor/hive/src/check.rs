//! What a dispatch must be like before any of it is stored. No real daemon sends one that fails.

use std::collections::BTreeSet;

use racewatch_daemon::config::Name;
use racewatch_daemon::fleet::wire::{self, Dispatch, Presence, Tally};
use racewatch_model::report::{CostParts, Coverage};

use crate::Refusal;

/// Times, counts and addresses stay below these, so that no sum over a fleet can overflow.
const LATEST_SECOND: u64 = 1 << 36;
pub const MOST_OCCURRENCES: u64 = 1 << 38;
const GREATEST_AMOUNT: f64 = 1e15;
const MAX_BLIND_SENTENCES: usize = 16;
const MAX_BUILDS_OF_A_FINDING: usize = 256;
/// A file name and a build ID.
const BUILD_BYTES: usize = 512;

fn require(holds: bool, what: impl std::fmt::Display) -> Result<(), Refusal> {
    holds.then_some(()).ok_or_else(|| Refusal::bad(format!("The report is refused: {what}.")))
}

fn at_most(count: usize, limit: usize, what: &str) -> Result<(), Refusal> {
    require(count <= limit, format_args!("it may have up to {limit} {what}"))
}

fn service_name(name: &str) -> Result<(), Refusal> {
    Name::try_from(name.to_owned()).map(drop).or_else(|rule| require(false, format_args!("of a service, {rule}")))
}

pub fn is_finding_id(id: &str) -> bool {
    (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

pub fn dispatch(Dispatch { host, stamp, services, findings, builds, .. }: &Dispatch) -> Result<(), Refusal> {
    require(wire::is_host_name(host), "a host's name has 1 to 255 bytes, and no control character")?;
    require(*stamp < 1000 * LATEST_SECOND, "its stamp is not a time")?;
    at_most(services.len(), wire::MAX_SERVICES, "services")?;
    at_most(services.iter().map(|service| service.builds.len()).sum(), wire::MAX_BUILDS, "builds")?;
    at_most(findings.len(), wire::MAX_TALLIES, "findings")?;
    at_most(builds.values().map(|page| page.notes.len()).sum(), wire::MAX_NOTES, "lessons")?;
    let names: BTreeSet<_> = services.iter().map(|service| &service.name).collect();
    require(names.len() == services.len(), "it names a service twice")?;
    services.iter().try_for_each(presence)?;
    findings.iter().try_for_each(tally)?;
    let running: BTreeSet<_> = services.iter().flat_map(|service| &service.builds).map(|build| &build.id).collect();
    let is_running = builds.keys().all(|id| wire::is_build_id(&id.0) && running.contains(&id.0));
    require(is_running, "its lessons must be about build IDs that its services run")?;
    let mut notes = builds.values().flat_map(|page| &page.notes);
    require(notes.all(|note| i64::try_from(note.0.max(note.1)).is_ok()), "a lesson has an address that no file has")
}

fn presence(Presence { name, coverage, .. }: &Presence) -> Result<(), Refusal> {
    service_name(name)?;
    let Coverage { cost_percent, budget_percent, one_off_ms, cost_ms, ref blind, .. } = *coverage;
    let CostParts { traps, holds, arming, armed, sampling, monitor } = cost_ms;
    let amounts = [cost_percent, budget_percent, one_off_ms, traps, holds, arming, armed, sampling, monitor];
    require(amounts.iter().all(|amount| (0.0..GREATEST_AMOUNT).contains(amount)), "a cost is out of range")?;
    at_most(blind.len(), MAX_BLIND_SENTENCES, "notes on what a service could not see")
}

fn tally(Tally { key, summary, evidence }: &Tally) -> Result<(), Refusal> {
    service_name(&key.service)?;
    require(is_finding_id(&key.id), "a finding's id has 1 to 64 letters and digits")?;
    require(
        summary.first_seen <= summary.last_seen && summary.last_seen < LATEST_SECOND,
        "a finding's times are wrong",
    )?;
    at_most(summary.builds.len(), MAX_BUILDS_OF_A_FINDING, "builds in a finding")?;
    let build_bytes = summary.builds.iter().map(|build| build.module.len() + build.id.len()).sum();
    at_most(build_bytes, MAX_BUILDS_OF_A_FINDING * BUILD_BYTES, "bytes of builds in a finding")?;
    let Some(finding) = evidence else { return Ok(()) };
    require(finding.id == key.id, "a finding has another's evidence")?;
    at_most(serde_json::to_vec(finding).map_or(0, |it| it.len()), wire::MAX_FINDING_BYTES, "bytes in a finding")
}
