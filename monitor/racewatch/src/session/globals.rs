//! Finds globals that change, by comparing two reads of them. It costs the target nothing, and it reaches
//! writers that run too seldom to be sampled.

use racewatch_lookahead::{Loaded, Space};
use racewatch_model::Addr;

const PIECE: u64 = 32 << 10;
const PIECES_AT_ONCE: usize = 8;
/// Where there are more globals than that, the window moves on after this many reads.
const READS_OF_A_WINDOW: u32 = 8;

#[derive(Default)]
pub struct Globals {
    window: Vec<Piece>,
    reads: u32,
    next_piece: usize,
}

struct Piece {
    start: Addr,
    size: usize,
    /// Empty until the first read.
    before: Vec<u8>,
}

fn pieces(loaded: &Loaded) -> impl Iterator<Item = (Addr, usize)> {
    loaded.module.image.data_ranges().iter().flat_map(move |range| {
        let (start, end) = (loaded.runtime_address(range.start).0, loaded.runtime_address(range.end).0);
        (start..end).step_by(PIECE as usize).map(move |at| (Addr(at), (end - at).min(PIECE) as usize))
    })
}

impl Globals {
    /// The first changed byte of each word that differs from the last read.
    pub fn changes(&mut self, space: &Space, read: impl Fn(Addr, &mut [u8]) -> bool) -> Vec<Addr> {
        if self.reads.is_multiple_of(READS_OF_A_WINDOW) {
            self.move_window(space);
        }
        self.reads += 1;
        let (mut changed, mut buffer) = (Vec::new(), Vec::new());
        for &mut Piece { start, size, ref mut before } in &mut self.window {
            buffer.resize(size, 0);
            if !read(start, &mut buffer) {
                continue;
            }
            let differing = |size| move |(n, (old, new)): (usize, (&[u8], &[u8]))| (old != new).then_some(n * size);
            for line in before.chunks(256).zip(buffer.chunks(256)).enumerate().filter_map(differing(256)) {
                let words = before[line..].chunks(4).zip(buffer[line..].chunks(4)).take(64);
                let bytes = words
                    .enumerate()
                    .filter_map(differing(4))
                    .filter_map(|word| (line + word..size).find(|&n| before[n] != buffer[n]));
                changed.extend(bytes.map(|offset| Addr(start.0 + offset as u64)));
            }
            std::mem::swap(before, &mut buffer);
        }
        changed
    }

    fn move_window(&mut self, space: &Space) {
        let mut modules: Vec<_> = space.modules().iter().collect();
        modules.sort_by_key(|loaded| loaded.module.is_runtime);
        let mut room = PIECE as usize * PIECES_AT_ONCE;
        let mut rest = modules.into_iter().flat_map(pieces).skip(self.next_piece).peekable();
        let mut fits = |&(_, size): &(Addr, usize)| room.checked_sub(size.max(4096)).map(|left| room = left).is_some();
        let mut old = std::mem::take(&mut self.window);
        while let Some((start, size)) = rest.next_if(&mut fits) {
            let kept = old.iter().position(|piece| piece.start == start).map(|position| old.swap_remove(position));
            self.window.push(kept.unwrap_or(Piece { start, size, before: Vec::new() }));
        }
        self.next_piece = if rest.peek().is_some() { self.next_piece + self.window.len() } else { 0 };
    }
}
