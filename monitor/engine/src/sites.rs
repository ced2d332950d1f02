//! What is known about each site, and which sites have touched the same bytes.

use std::time::Duration;

use racewatch_model::report::Action;
use racewatch_model::{Access, AccessId, Approach, Bytes, Form, Location, Lockset, Sighting, Source, Thread};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// Touches are filed under the aligned words that they cover. A compiler may merge the accesses to a few fields.
const GRANULE: u64 = 8;
const WORDS_OF_A_TOUCH: usize = 4;
const TOUCHES_OF_A_WORD: usize = 6;
/// When this many words are on file the older half is forgotten. Both halves take some 10 MB.
const WORDS_OF_A_GENERATION: usize = 14_000;
const EXECUTORS: usize = 4;
/// Two accesses of one thread that are fewer instructions apart are taken to be one region.
const REGION: u32 = 400;

pub(crate) struct SiteInfo {
    pub access: Access,
    pub source: Option<Source>,
    pub in_runtime: bool,
    /// It stores to an object that another thread has: one that was just given to it, or one on its stack.
    pub is_foreign: bool,
    /// A new thread makes it on memory that was set aside for that thread, so meetings there are mostly reuse.
    pub is_per_task: bool,
    pub gap_before: u32,
    pub gap_after: u32,
    /// How often it was foreseen, and how often with an exclusive lock held.
    foreseen: u64,
    locked: u64,
    locks: Lockset,
    /// The threads that made it last, the latest first.
    pub executors: SmallVec<Thread, EXECUTORS>,
    pub latest: Option<(Thread, Bytes)>,
    /// How often its bytes had been touched before by the same thread alone, and how often by another.
    pub returns: u64,
    pub crossings: u64,
    /// How likely it is to run at all: 1 once a trap has shown that it does.
    odds: f32,
    /// Recent hits, the seconds of watching in which they came, and how many watches in a row had none.
    hits: f64,
    watched: f64,
    silences: u32,
    /// A verdict has made further watching pointless.
    pub settled: bool,
    /// It is part of a finding already.
    pub reported: bool,
    /// It has been confirmed to break a region, which may have further entries.
    pub breaks_region: bool,
}

impl SiteInfo {
    pub fn measured(&mut self, hits: usize, during: Duration) {
        let memory = if hits > 0 { 0.5 } else { 1.0 };
        self.hits = self.hits * memory + hits as f64;
        self.watched = self.watched * memory + during.as_secs_f64();
        self.silences = if hits > 0 { 0 } else { self.silences + 1 };
    }

    /// Hits a second. With none so far, somewhat less than would have given one.
    pub fn rate(&self) -> Option<f64> {
        (self.watched > 0.0).then(|| self.hits.max(0.3) / self.watched)
    }

    pub fn has_been_hit(&self) -> bool {
        self.hits > 0.0
    }

    pub fn is_rarer(&self, other: &Self, times: f64) -> bool {
        self.rate().zip(other.rate()).is_some_and(|(ours, theirs)| times * ours < theirs)
    }

    /// How likely it is that a watch finds the site running.
    pub fn presence(&self) -> f32 {
        let patience = if self.has_been_hit() { 8.0 } else { 1.0 };
        self.odds.max(0.02) / (1.0 + self.silences as f32 / patience)
    }

    pub fn is_update(&self) -> bool {
        self.access.form == Form::Update || self.source.is_some()
    }

    /// Known to run, but hardly seen by looking ahead.
    pub fn is_little_known(&self) -> bool {
        self.foreseen == 0 || self.foreseen < 3 && self.crossings > 0
    }

    pub fn was_seen_elsewhere(&self) -> bool {
        self.foreseen > 0 || self.hits > 1.0
    }

    pub fn is_mostly_locked(&self) -> bool {
        2 * self.locked > self.foreseen
    }

    pub fn approach(&self) -> Approach {
        let first = self.source.filter(|source| source.straight).map_or(self.access, |source| source.load);
        Approach { at: first.site, operand: first.operand, access: self.access }
    }

    pub fn ends_region(&self) -> bool {
        self.access.next.is_some()
            && (self.is_update()
                || self.is_foreign
                || self.gap_after >= REGION
                || self.gap_after / 2 >= self.gap_before.max(1))
    }
}

#[derive(Clone, Copy)]
struct Touch {
    site: u32,
    thread: Thread,
    start: u8,
    size: u8,
    locks: Lockset,
    foreseen: bool,
}

/// Two accesses to the same bytes, of which at least one writes.
pub(crate) struct Conflict {
    pub other: AccessId,
    pub by_other_thread: bool,
    pub common_lock: bool,
    /// Traps have shown both.
    pub is_real: bool,
    pub bytes: Bytes,
}

/// Who had touched the bytes before.
#[derive(Default)]
struct Met {
    another_thread: bool,
    /// The same site.
    itself: bool,
}

type Shadow = FxHashMap<Location, SmallVec<Touch, 2>>;

#[derive(Default)]
pub(crate) struct Sites {
    all: Vec<SiteInfo>,
    index: FxHashMap<AccessId, u32>,
    young: Shadow,
    old: Shadow,
}

impl Sites {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, id: AccessId) -> Option<&SiteInfo> {
        self.index.get(&id).map(|&index| &self.all[index as usize])
    }

    pub fn get_mut(&mut self, id: AccessId) -> Option<&mut SiteInfo> {
        self.index.get(&id).map(|&index| &mut self.all[index as usize])
    }

    /// How many instructions lie between the thread's previous access to the bytes and the site's approach.
    pub fn gap_before_approach(&self, site: &SiteInfo) -> u32 {
        let gap = match site.source {
            Some(Source { load, straight: true }) => self.get(load.id()).map_or(u32::MAX, |load| load.gap_before),
            _ => site.gap_before,
        };
        gap.min(REGION)
    }

    fn touches_of(&self, location: Location) -> impl Iterator<Item = &SiteInfo> {
        let byte = (location.offset % GRANULE) as u8;
        let word = Location { offset: location.offset - u64::from(byte), ..location };
        let touches = self.young.get(&word).or_else(|| self.old.get(&word)).into_iter().flatten();
        touches
            .filter(move |touch| (touch.start..touch.start + touch.size).contains(&byte))
            .map(|touch| &self.all[touch.site as usize])
    }

    pub fn has_atomic_writer(&self, location: Location) -> bool {
        self.touches_of(location).any(|site| site.access.form == Form::Atomic)
    }

    /// The sites that touch the byte and are likely to run.
    pub fn visitors(&self, location: Location) -> impl Iterator<Item = &SiteInfo> {
        self.touches_of(location).filter(|site| site.odds > 0.5)
    }

    pub fn has_live_writer(&self, location: Location) -> bool {
        self.visitors(location).any(|site| site.access.writes())
    }

    pub fn unlocked_readers(&self, location: Location) -> u64 {
        self.touches_of(location)
            .filter(|site| site.access.action == Action::Read && !site.is_mostly_locked() && site.odds > 0.2)
            .count() as u64
    }

    /// Files what a sighting says about its site. Only one that was `foreseen` knows about locks.
    pub fn learn(&mut self, thread: Option<Thread>, sighting: &Sighting, foreseen: bool) {
        let index = *self.index.entry(sighting.access.id()).or_insert_with(|| {
            self.all.push(SiteInfo {
                access: sighting.access,
                source: None,
                in_runtime: sighting.in_runtime,
                is_foreign: false,
                is_per_task: false,
                gap_before: u32::MAX,
                gap_after: u32::MAX,
                foreseen: 0,
                locked: 0,
                locks: Lockset::default(),
                executors: SmallVec::new(),
                latest: None,
                returns: 0,
                crossings: 0,
                odds: 0.0,
                hits: 0.0,
                watched: 0.0,
                silences: 0,
                settled: false,
                reported: false,
                breaks_region: false,
            });
            self.all.len() as u32 - 1
        });
        let site = &mut self.all[index as usize];
        // One place may be the way into several regions. The gravest of those that are likely to run stands for them.
        // The latest is taken, since an operand may name a register that held the address only by chance.
        if sighting.access.entry().is_some_and(|link| Some(link) >= site.access.entry()) && sighting.odds > 0.2 {
            site.access = sighting.access;
        }
        site.source = site.source.filter(|source| source.straight).or(sighting.source).or(site.source);
        site.odds = site.odds.max(sighting.odds);
        site.gap_before = site.gap_before.min(sighting.gap_before);
        site.gap_after = site.gap_after.min(sighting.gap_after);
        if foreseen {
            site.foreseen += 1;
            site.locked += u64::from(sighting.locks.has_exclusive());
            site.locks = sighting.locks;
        }
        let Some(thread) = thread else { return };
        if site.executors.first() != Some(&thread) {
            site.executors.retain(|executor| *executor != thread);
            site.executors.truncate(EXECUTORS - 1);
            site.executors.insert(0, thread);
        }
        site.latest = sighting.bytes.map(|bytes| (thread, bytes)).or(site.latest);
    }

    /// Files the bytes that a learned sighting touched, and returns the earlier touches that it conflicts with.
    pub fn touch(&mut self, thread: Thread, sighting: &Sighting, foreseen: bool) -> SmallVec<Conflict, 4> {
        let (Some(bytes), Some(&index)) = (sighting.bytes, self.index.get(&sighting.access.id())) else {
            return SmallVec::new();
        };
        let locks = if foreseen { sighting.locks } else { self.all[index as usize].locks };
        let (start, mut conflicts) = (bytes.location.offset, SmallVec::new());
        let (end, mut met) = (start.saturating_add(bytes.size), Met::default());
        for word in (start - start % GRANULE..end).step_by(GRANULE as usize).take(WORDS_OF_A_TOUCH) {
            let (from, to) = (start.saturating_sub(word), (end - word).min(GRANULE));
            let ours = Touch { site: index, thread, start: from as u8, size: (to - from) as u8, locks, foreseen };
            self.file(Location { offset: word, ..bytes.location }, ours, bytes, &mut met, &mut conflicts);
        }
        let site = &mut self.all[index as usize];
        site.crossings += u64::from(met.another_thread);
        site.returns += u64::from(met.itself && !met.another_thread);
        conflicts
    }

    fn file(
        &mut self,
        word: Location,
        ours: Touch,
        bytes: Bytes,
        met: &mut Met,
        conflicts: &mut SmallVec<Conflict, 4>,
    ) {
        let Touch { site: index, thread, locks, foreseen, .. } = ours;
        if self.young.len() >= WORDS_OF_A_GENERATION {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        let touches = self.young.entry(word).or_insert_with(|| self.old.remove(&word).unwrap_or_default());

        let (access, from_earlier_words) = (self.all[index as usize].access, conflicts.len());
        for theirs in touches.iter() {
            let location = Location { offset: word.offset + u64::from(theirs.start), ..word };
            let Some(bytes) = bytes.overlap(&Bytes { location, size: theirs.size.into(), ..bytes }) else { continue };
            let (other, by_other_thread) = (self.all[theirs.site as usize].access, theirs.thread != thread);
            met.another_thread |= by_other_thread && self.all[theirs.site as usize].odds > 0.2;
            met.itself |= theirs.site == index;
            if other.conflicts_with(&access) && conflicts[..from_earlier_words].iter().all(|it| it.other != other.id())
            {
                conflicts.push(Conflict {
                    other: other.id(),
                    by_other_thread,
                    common_lock: locks.excludes(&theirs.locks),
                    is_real: !foreseen && !theirs.foreseen,
                    bytes,
                });
            }
        }
        // One site keeps two threads on file, and a crowd of readers does not push out the last writer.
        let is_read = |touch: &Touch| !self.all[touch.site as usize].access.writes();
        let same_site = |touch: &Touch| touch.site == index && touch.start == ours.start;
        let replaced = (touches.iter().position(|touch| same_site(touch) && touch.thread == thread))
            .or_else(|| {
                touches.iter().position(same_site).filter(|_| touches.iter().filter(|it| same_site(it)).count() > 1)
            })
            .or_else(|| (touches.len() == TOUCHES_OF_A_WORD).then(|| touches.iter().position(is_read).unwrap_or(0)));
        replaced.map(|position| touches.remove(position));
        touches.push(ours);
    }
}

#[cfg(test)]
mod tests {
    use racewatch_model::{FileAddr, Length, ModuleId, Operand, Site};

    use super::*;

    #[test]
    fn a_region_ends_where_the_gap_after_is_long_or_twice_that_before() {
        let site = Site { module: ModuleId(0), address: FileAddr(0) };
        let operand = Operand::at(None, 0, Length::Bytes(4));
        let access =
            Access { site, action: Action::Write, operand, form: Form::Plain, stored: None, next: Some(FileAddr(4)) };
        let ends = |gap_before, gap_after| {
            let mut sites = Sites::default();
            sites.learn(None, &Sighting { gap_before, gap_after, ..Sighting::bare(access, None) }, true);
            sites.all[0].ends_region()
        };
        assert!(ends(10, 20) && ends(u32::MAX, u32::MAX) && ends(300, REGION));
        assert!(!ends(10, 19) && !ends(u32::MAX, 10) && !ends(0, 1));
    }
}
