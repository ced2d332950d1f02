//! Groups a whole image's sites by what they touch, and ranks the groups.

use std::cmp::Reverse;

use racewatch_model::FileAddr;
use racewatch_model::report::Action;
use rustc_hash::FxHashMap;

use super::{Place, Scanner, StaticSite};
use crate::Image;

/// Sites that may touch the same variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// The elements of a global array come under that global. Fields and other elements are told apart by offset
    /// and size alone, so one candidate may mix unrelated types.
    pub place: Place,
    /// From 1 to 100; the higher, the likelier a race.
    pub score: u32,
    pub reason: String,
    pub sites: Vec<StaticSite>,
}

#[derive(Default)]
struct Group {
    sites: Vec<StaticSite>,
    functions: usize,
    last_function: Option<FileAddr>,
}

/// The sites of the functions that are `wanted`, by their starts, in candidates, the likeliest first.
pub fn candidates(image: &Image, wanted: impl Fn(FileAddr) -> bool) -> Vec<Candidate> {
    let mut scanner = Scanner::new(image);
    let mut groups: FxHashMap<(Place, u64), Group> = FxHashMap::default();
    let mut functions = image.functions().filter(|function| wanted(function.start)).peekable();
    while let Some(function) = functions.next() {
        // Overlapping functions would be decoded again and again.
        let end = functions.peek().map_or(function.end, |next| next.start.min(function.end));
        for site in scanner.sites(function.start..end) {
            let key = match site.array.map_or(site.place, Place::Global) {
                global @ Place::Global(_) => (global, 0),
                place => (place, site.size),
            };
            let group = groups.entry(key).or_default();
            group.functions += usize::from(group.last_function.replace(function.start) != Some(function.start));
            group.sites.push(site);
        }
    }
    let mut candidates: Vec<Candidate> = groups.into_iter().map(|((place, _), group)| judge(place, group)).collect();
    candidates.sort_by_key(|candidate| (Reverse(candidate.score), candidate.place, candidate.sites[0].size));
    candidates
}

fn judge(place: Place, Group { sites, functions, .. }: Group) -> Candidate {
    let any = |test: fn(&StaticSite) -> bool| sites.iter().any(test);
    let (score, evidence) = if !any(|site| site.action == Action::Write) {
        (1, "Never written directly")
    } else if !any(is_plain_write) {
        (2, "Written only atomically")
    } else if !any(|site| !site.locked && !site.atomic) {
        (3, "Accessed only under a lock or atomically")
    } else {
        let bare_update = any(|site| is_plain_write(site) && site.update && !site.locked);
        let (weight, evidence) = match (bare_update, any(|site| site.locked)) {
            (true, true) => (80, "Updated with no lock in sight, though a lock is held at other accesses"),
            (true, false) => (65, "Updated by a plain load and store with no lock in sight"),
            (false, true) => (60, "Accessed both with and without a lock"),
            (false, false) if any(|site| site.atomic) => (20, "Written both atomically and plainly"),
            (false, false) if any(|site| site.action == Action::Read) => (35, "Written and read with no lock in sight"),
            (false, false) => (15, "Written with no lock in sight, and never read directly"),
        };
        let spread = if functions > 1 { 12 + functions.min(8) as u32 } else { 0 };
        // Only a global's sites are known to touch the same bytes.
        let doubt = match place {
            Place::Global(_) => 1,
            Place::Field { .. } => 2,
            Place::Indexed => 3,
        };
        ((weight + spread) / doubt, evidence)
    };
    let reason = format!("{evidence} ({} in {}).", count(sites.len(), "site"), count(functions, "function"));
    Candidate { place, score, reason, sites }
}

fn is_plain_write(site: &StaticSite) -> bool {
    site.action == Action::Write && !site.atomic
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
