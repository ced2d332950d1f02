//! A block: the mapping that holds the guards' code for one module, and a manifest that says what was done.
//!
//! Each change makes a new *generation* of blocks, for all guards at once. Older blocks stay mapped for as long as a
//! thread may be in them.

use std::ops::Range;

use racewatch_model::{Addr, Mapping};
use racewatch_probe::Process;
use serde::{Deserialize, Serialize};

use super::target;
use crate::patch::Patch;
use crate::plan::Guard;
use crate::{PAGE, runtime};

/// It changes with the manifest's format and the lock's layout.
const MAGIC: [u8; 16] = *b"racewatch guard1";
/// The magic, the manifest's offset and its length; then padding.
pub const HEADER_BYTES: u64 = 64;
const MAX_MANIFEST_BYTES: u64 = 16 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Installed {
    pub guard: Guard,
    /// The address of its locks and counters.
    pub memory: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub generation: u64,
    /// Those of all modules.
    pub guards: Vec<Installed>,
    pub patches: Vec<Patch>,
    pub exits: Vec<u64>,
}

pub struct Block {
    pub range: Range<u64>,
    pub manifest: Manifest,
}

impl Block {
    /// The bytes of a block whose `code` was linked to follow the header.
    pub fn bytes(code: &[u8], manifest: &Manifest) -> Vec<u8> {
        let manifest =
            serde_json::to_vec(manifest).expect("the keys of a manifest are all text, so it always serialises");
        let place = [HEADER_BYTES + code.len() as u64, manifest.len() as u64].map(u64::to_le_bytes);
        let mut bytes = [&MAGIC, place.as_flattened()].concat();
        bytes.resize(HEADER_BYTES as usize, 0);
        [&bytes, code, &manifest].concat()
    }

    /// Oldest first.
    pub fn find_all(process: &Process, mappings: &[Mapping]) -> Vec<Self> {
        let candidates = mappings.iter().filter(|it| it.executable && !it.writable && target::is_anonymous(it));
        let mut blocks: Vec<_> = candidates.filter_map(|mapping| Self::read(process, mapping, mappings)).collect();
        blocks.sort_by_key(|block| block.manifest.generation);
        blocks
    }

    /// The target can write what it likes here, so nothing is believed that could make racewatch misbehave.
    fn read(process: &Process, mapping: &Mapping, mappings: &[Mapping]) -> Option<Self> {
        let mut header = [0; 32];
        (process.read(mapping.range.start, &mut header) && header.starts_with(&MAGIC)).then_some(())?;
        let [offset, length] = [2, 3].map(|word| u64::from_le_bytes(header.as_chunks().0[word]));
        let start = mapping.range.start.0;
        let end = start.checked_add(offset)?.checked_add(length).filter(|&end| end <= mapping.range.end.0)?;
        let mut text = vec![0; length.min(MAX_MANIFEST_BYTES) as usize];
        process.read(Addr(start + offset), &mut text).then_some(())?;
        let mut manifest: Manifest = serde_json::from_slice(&text).ok()?;
        let is_in = |is_kind: fn(&Mapping) -> bool, at: u64, bytes: u64| {
            let holds = |range: Range<u64>| range.contains(&at) && range.end - at >= bytes;
            mappings.iter().any(|mapping| holds(target::range(mapping)) && is_kind(mapping))
        };
        manifest
            .guards
            .retain(|it| is_in(|map| map.writable && target::is_anonymous(map), it.memory, runtime::MEMORY_BYTES));
        manifest.exits.retain(|exit| (start..end).contains(exit));
        manifest.patches.retain(|Patch { at, original, patched }| {
            original.len() == patched.len()
                && at % PAGE + patched.len() as u64 <= PAGE
                && is_in(target::is_file_code, *at, 1)
        });
        Some(Self { range: start..end.next_multiple_of(PAGE), manifest })
    }

    /// For each patch, whether it is in the code now.
    pub fn presence(&self, process: &Process) -> impl Iterator<Item = bool> {
        self.manifest.patches.iter().map(|patch| {
            let mut now = vec![0; patch.patched.len()];
            process.read(Addr(patch.at), &mut now) && now == patch.patched
        })
    }
}

/// The guards of the newest generation that has a patch in the code, and whether it has all of them.
pub fn in_force<'a>(process: &Process, blocks: &'a [Block]) -> (&'a [Installed], bool) {
    for generation in blocks.chunk_by(|one, other| one.manifest.generation == other.manifest.generation).rev() {
        let presence: Vec<bool> = generation.iter().flat_map(|block| block.presence(process)).collect();
        if presence.contains(&true) {
            return (&generation[0].manifest.guards, !presence.contains(&false));
        }
    }
    (&[], true)
}
