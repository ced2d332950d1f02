//! What triage knew of a collision in code without debug information. It travels with the finding, so that the rules
//! can be applied again wherever the debug files are. It tells of code and of how threads behaved, never of a value.

use std::sync::Arc;

use racewatch_model::FileAddr;
use racewatch_model::report::{Finding, Frame, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::triage::{self, Evidence, Story};
use crate::{Witnessed, findings};

/// Raise it when a type in a dossier changes its meaning. One that cannot be read leaves its verdict as it is.
const FORMAT: u32 = 1;
/// A finding keeps those of its gravest collisions.
pub(crate) const MAX_DOSSIERS: usize = 6;

/// What explaining a collision takes from the code, which a debug file lacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clues {
    /// How many bytes both sides touched.
    pub size: u64,
    /// One for each event.
    pub surroundings: Vec<Surroundings>,
    /// The store that raised a flag too early, and its size.
    pub flag: Option<(Frame, u64)>,
}

/// How the compiler has laid out an access.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Surroundings {
    pub is_operand_of_arithmetic: bool,
    pub stores_just_before: Vec<FileAddr>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Dossier {
    format: u32,
    /// For `Finding::weight_of_evidence`.
    weight: usize,
    witnessed: Witnessed,
    evidence: Evidence,
}

impl Dossier {
    /// None if debug information could add nothing.
    pub fn file(witnessed: &Witnessed, evidence: Evidence) -> Option<Arc<Value>> {
        witnessed.clues.as_ref()?;
        let conduct = evidence.conduct.iter().flat_map(|it| [it.updates, it.loses_updates, it.changes]);
        let facts = [true, evidence.varies, evidence.synchronises, evidence.races];
        let weight = conduct.chain(facts).chain(evidence.is_done.map(|it| !it)).filter(|it| *it).count();
        serde_json::to_value(Self { format: FORMAT, weight, witnessed: witnessed.clone(), evidence }).ok().map(Arc::new)
    }

    /// Anyone may have written the report, so all that is indexed later is checked here.
    fn read(filed: &Value) -> Option<Self> {
        let dossier = Self::deserialize(filed).ok()?;
        let Witnessed { story, events, places, clues, .. } = &dossier.witnessed;
        let sides = if matches!(story, Story::Region { .. }) { 3 } else { 2 };
        let is_whole = [events.len(), places.len(), clues.as_ref()?.surroundings.len()] == [sides; 3];
        (dossier.format == FORMAT && is_whole).then_some(dossier)
    }
}

/// Rules on a finding again, after `explain` has added to each of its collisions. `explain` says whether it could.
/// The id stays, since mutes and guards refer to it. Returns the one that debug information would have given.
pub fn retriage(finding: &mut Finding, mut explain: impl FnMut(&mut Witnessed) -> bool) -> Option<String> {
    let dossiers = finding.evidence.iter().take(MAX_DOSSIERS).map(|filed| Dossier::read(filed));
    let mut dossiers: Vec<_> = dossiers.collect::<Option<_>>()?;
    if dossiers.iter_mut().filter_map(|dossier| explain(&mut dossier.witnessed).then_some(())).count() == 0 {
        return None;
    }
    let ruled = dossiers.iter().map(|Dossier { witnessed, evidence, .. }| {
        let Witnessed { story, sides, declared, .. } = *witnessed;
        (witnessed, triage::rule(&Evidence { story, sides, declared, ..*evidence }), 0, None)
    });
    let gravest = findings::gather(ruled).into_iter().next()?;
    // A collision that was left out may be the bug.
    if gravest.verdict == Verdict::Benign && dossiers.len() == MAX_DOSSIERS {
        return None;
    }
    let Finding { id, count, first_seen_ms, storage, related, evidence, tracking, .. } = finding.clone();
    // The others were taken to be the same variable by their place alone.
    let related = if gravest.storage == storage { related } else { Vec::new() };
    *finding = Finding { id, count, first_seen_ms, related, evidence, tracking, ..gravest };
    Some(gravest.id)
}
