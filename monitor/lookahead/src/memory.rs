//! Memory as the emulated thread sees it: its own stores, over the snapshot's stack, over the live process.

use std::ops::Range;

use racewatch_model::{Addr, Reg, Snapshot};
use rustc_hash::FxHashMap;

use crate::View;
use crate::value::{Trust, Value, mask};

const LINE: u64 = 512;
/// Each line costs a system call.
const MAX_LINES: usize = 48;
const LOWEST_ADDRESS: u64 = 0x1_0000;
/// Emulated allocations live up here, where no process has memory.
const FRESH: u64 = 0xffff_8000_0000_0000;
const STACK_REACH: u64 = 256 << 10;
/// glibc and musl keep thread-local data just below the thread pointer, and the thread's record above it.
pub(crate) const THREAD_LOCAL_REACH: u64 = 2304;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The thread's own: its stack, its thread-local data, or what it has just allocated.
    Private,
    Constant,
    Shared,
    /// No real address: it was computed from a guess.
    Wild,
}

/// The bytes of one aligned word that the thread has stored to.
#[derive(Clone, Copy, Default)]
struct Word {
    value: Value,
    stored: u64,
    tainted: u64,
}

/// Whether the run itself has allocated the bytes at `address`.
pub(crate) fn is_fresh(address: u64) -> bool {
    (FRESH..FRESH + (1 << 44)).contains(&address)
}

#[derive(Clone)]
pub(crate) struct Memory<'a> {
    view: View<'a>,
    snapshot: &'a Snapshot,
    private: [Range<u64>; 2],
    words: FxHashMap<u64, Word>,
    lines: FxHashMap<u64, Option<usize>>,
    fetched: Vec<u8>,
    allocations: u64,
    pub stores: u32,
}

impl<'a> Memory<'a> {
    pub fn new(view: View<'a>, snapshot: &'a Snapshot) -> Self {
        let (sp, fs) = (snapshot.registers[Reg::RSP], snapshot.registers.fs_base);
        let around = |middle: u64, reach| middle.saturating_sub(reach)..middle.saturating_add(reach);
        let mut stack = around(sp, STACK_REACH);
        if let Some(mapping) = view.space.mapping_at(Addr(sp)) {
            stack = stack.start.max(mapping.range.start.0)..stack.end.min(mapping.range.end.0);
        }
        let mut memory = Self {
            view,
            snapshot,
            private: [stack, around(fs, THREAD_LOCAL_REACH)],
            words: FxHashMap::with_capacity_and_hasher(200, Default::default()),
            lines: FxHashMap::default(),
            fetched: Vec::with_capacity(16 * LINE as usize),
            allocations: 0,
            stores: 0,
        };
        // A goroutine's stack is a piece of the heap. r14 points to its bounds.
        if view.space.module_at(Addr(snapshot.registers.ip)).is_some_and(|loaded| loaded.module.image.is_go()) {
            let g = snapshot.registers[Reg::R14];
            let bounds = memory.load(g, 8).bits..memory.load(g.wrapping_add(8), 8).bits;
            if bounds.contains(&sp) {
                memory.private = [bounds, g..g.saturating_add(64)];
            }
        }
        memory
    }

    /// What a thread that starts now would see. Its allocations are not those that this one goes on to make.
    pub fn for_new_thread(&self) -> Self {
        Self { allocations: self.allocations + (1 << 16), ..self.clone() }
    }

    /// The address of memory that nothing else uses.
    pub fn allocate(&mut self) -> u64 {
        self.allocations += 1;
        FRESH + (self.allocations << 24)
    }

    pub fn kind(&mut self, address: u64) -> Kind {
        if self.private.iter().any(|range| range.contains(&address)) || is_fresh(address) {
            return Kind::Private;
        }
        match self.view.space.mapping_at(Addr(address)) {
            Some(mapping) if mapping.writable => Kind::Shared,
            Some(mapping) if mapping.inode != 0 => Kind::Constant,
            // Heaps grow, into new addresses and into reserved ones, after the list of mappings was read.
            _ if self.underlying(address & !7).is_some() => Kind::Shared,
            _ => Kind::Wild,
        }
    }

    fn underlying(&mut self, word: u64) -> Option<u64> {
        if !(LOWEST_ADDRESS..1 << 56).contains(&word) {
            return None;
        }
        self.snapshot.stack_word(Addr(word)).or_else(|| {
            let (line, may_fetch) = (word & !(LINE - 1), self.lines.len() < MAX_LINES);
            let start = (*self.lines.entry(line).or_insert_with(|| {
                let start = self.fetched.len();
                let mut bytes = [0; LINE as usize];
                (may_fetch && self.view.read(Addr(line), &mut bytes))
                    .then(|| self.fetched.extend(bytes))
                    .map(|()| start)
            }))?;
            self.fetched[start + (word - line) as usize..].first_chunk().map(|bytes| u64::from_le_bytes(*bytes))
        })
    }

    /// The `wanted` bits of an aligned word.
    fn load_word(&mut self, word: u64, wanted: u64) -> Value {
        let own = self.words.get(&word).copied().unwrap_or_default();
        let mut value = if own.stored & wanted == 0 { Value::sure(0) } else { own.value };
        if own.tainted & wanted == 0 {
            value.taint = 0;
        }
        if wanted & !own.stored != 0 {
            let rest = match self.underlying(word) {
                Some(bits) if self.kind(word) == Kind::Shared => Value { bits, taint: 0, trust: Trust::Stale },
                Some(bits) => Value::sure(bits),
                None => Value::guessed(0),
            };
            value = value.and(rest, own.value.bits & own.stored | rest.bits & !own.stored);
        }
        value.with(value.bits & wanted)
    }

    /// Loads up to eight bytes.
    pub fn load(&mut self, address: u64, size: usize) -> Value {
        let (word, shift) = (address & !7, 8 * (address & 7));
        let wanted = u128::from(mask(size)) << shift;
        let low = self.load_word(word, wanted as u64);
        if wanted >> 64 == 0 {
            return low.with(low.bits >> shift);
        }
        let high = self.load_word(word.wrapping_add(8), (wanted >> 64) as u64);
        low.and(high, low.bits >> shift | high.bits << (64 - shift))
    }

    /// Stores up to eight bytes, where only the emulated thread sees them.
    pub fn store(&mut self, address: u64, size: usize, value: Value) {
        self.stores += 1;
        let (word, shift) = (address & !7, 8 * (address & 7));
        let (covered, bits) = (u128::from(mask(size)) << shift, u128::from(value.bits) << shift);
        for (word, covered, bits) in [(word, covered, bits), (word.wrapping_add(8), covered >> 64, bits >> 64)] {
            let (covered, bits) = (covered as u64, bits as u64);
            if covered == 0 {
                break;
            }
            let own = self.words.entry(word).or_default();
            let trust = if own.stored & !covered == 0 { value.trust } else { value.trust.max(own.value.trust) };
            let (taint, tainted) =
                if value.taint == 0 { (own.value.taint, own.tainted & !covered) } else { (value.taint, covered) };
            let bits = own.value.bits & !covered | bits & covered;
            *own = Word { value: Value { bits, taint, trust }, stored: own.stored | covered, tainted };
        }
    }
}
