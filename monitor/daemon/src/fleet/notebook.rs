//! The lessons about the builds that run here: what the hive has yet to hear, and what each worker has.

use std::collections::{BTreeMap, BTreeSet};

use racewatch_model::{BuildId, FileAddr, Lesson};

use super::wire::{MAX_NOTES, Note, Page, is_build_id};

/// A hive may bring in this many pairs, so that it cannot fill a worker's table of candidates.
pub const MAX_HEARD: usize = 16_384;
const MAX_OWN: usize = 65_536;

/// For each build, the last of the hive's lessons that a worker has been given.
#[derive(Clone, Debug, Default)]
pub struct Bookmarks(BTreeMap<BuildId, u64>);

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Unsent,
    Sent,
    /// With the number of the answer that brought it.
    Heard(u64),
}

#[derive(Default)]
struct Chapter {
    cursor: u64,
    last_heard: u64,
    notes: BTreeMap<(u64, u64), (Note, Origin)>,
}

#[derive(Default)]
pub struct Notebook {
    chapters: BTreeMap<BuildId, Chapter>,
    answers: u64,
}

impl Chapter {
    /// `room` is for new pairs.
    fn enter(&mut self, note: Note, origin: Origin, room: &mut usize) -> bool {
        let is_news = match self.notes.get(&note.pair()) {
            Some((known, _)) => known.worth() < note.worth(),
            None => room.checked_sub(1).map(|left| *room = left).is_some(),
        };
        is_news.then(|| self.notes.insert(note.pair(), (note, origin))).is_some()
    }
}

impl Notebook {
    fn len(&self) -> usize {
        self.chapters.values().map(|chapter| chapter.notes.len()).sum()
    }

    pub fn write(&mut self, lessons: &[Lesson]) {
        let mut room = MAX_OWN.saturating_sub(self.len());
        for Lesson { build_id, write, other, standing, tries } in lessons {
            let note = Note(write.0, other.0, *standing, *tries);
            self.chapters.entry(build_id.clone()).or_default().enter(note, Origin::Unsent, &mut room);
        }
    }

    /// What to tell the hive of the builds that are `running`. All others are forgotten.
    pub fn pages(&mut self, running: BTreeSet<BuildId>) -> BTreeMap<BuildId, Page> {
        self.chapters.retain(|id, _| running.contains(id));
        let mut room = MAX_NOTES;
        let page = |id: BuildId| {
            let chapter = self.chapters.entry(id.clone()).or_default();
            let unsent = chapter.notes.values().filter(|(_, origin)| *origin == Origin::Unsent);
            let notes: Vec<_> = unsent.map(|(note, _)| *note).take(room).collect();
            room -= notes.len();
            (id, Page { cursor: chapter.cursor, notes })
        };
        running.into_iter().filter(|id| is_build_id(&id.0)).map(page).collect()
    }

    pub fn exchanged(&mut self, sent: &BTreeMap<BuildId, Page>, mut heard: BTreeMap<BuildId, Page>) {
        self.answers += 1;
        let mut room = MAX_HEARD.saturating_sub(self.len());
        for (id, sent) in sent {
            let Some(chapter) = self.chapters.get_mut(id) else { continue };
            for note in &sent.notes {
                let entry = chapter.notes.get_mut(&note.pair()).filter(|(now, _)| now == note);
                entry.into_iter().for_each(|(_, origin)| *origin = Origin::Sent);
            }
            let Some(Page { cursor, notes }) = heard.remove(id) else { continue };
            chapter.cursor = cursor;
            for note in notes.into_iter().take(MAX_NOTES) {
                if chapter.enter(note, Origin::Heard(self.answers), &mut room) {
                    chapter.last_heard = self.answers;
                }
            }
        }
    }

    pub fn send_again(&mut self) {
        let notes = self.chapters.values_mut().flat_map(|chapter| chapter.notes.values_mut());
        notes.filter(|(_, origin)| *origin == Origin::Sent).for_each(|(_, origin)| *origin = Origin::Unsent);
    }

    /// The hive's lessons about a build that lie beyond the bookmarks, which move past them.
    pub fn read(&self, id: &BuildId, bookmarks: &mut Bookmarks) -> Vec<Lesson> {
        let since = bookmarks.0.get(id).copied().unwrap_or(0);
        let Some(chapter) = self.chapters.get(id).filter(|it| it.last_heard > since) else { return Vec::new() };
        bookmarks.0.insert(id.clone(), chapter.last_heard);
        let new = chapter.notes.values().filter(|(_, origin)| matches!(origin, Origin::Heard(at) if *at > since));
        let lesson = |&(Note(write, other, standing, tries), _): &(Note, Origin)| Lesson {
            build_id: id.clone(),
            write: FileAddr(write),
            other: FileAddr(other),
            standing,
            tries,
        };
        new.map(lesson).collect()
    }
}
