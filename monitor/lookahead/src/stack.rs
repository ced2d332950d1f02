//! Walks a snapshot's stack by the unwind tables, so that frame pointers are not needed.

use racewatch_model::{Addr, Reg, Registers, Site, Snapshot};

use crate::{Loaded, Space, View};

const MAX_FRAMES: usize = 256;
const PIECE: usize = 4096;

/// The caller's registers. `at` is the frame's instruction: its `ip`, or a byte inside the call that it waits in.
pub(crate) fn caller(
    space: &Space,
    at: Addr,
    registers: &Registers,
    read: &mut dyn FnMut(Addr) -> Option<u64>,
) -> Option<Registers> {
    let loaded = space.module_at(at)?;
    let outer = loaded.module.image.unwind(loaded.site(at).address, registers, read)?;
    (outer.ip != 0 && (outer.ip, outer[Reg::RSP]) != (registers.ip, registers[Reg::RSP])).then_some(outer)
}

/// The callers of the snapshot's frame, innermost first, each as a byte inside its call instruction.
pub fn frames<'a>(view: View<'a>, snapshot: &Snapshot) -> impl Iterator<Item = (&'a Loaded, Addr, Registers)> {
    // Each read is a system call, and the next word is usually in the same piece.
    let mut piece = (Addr(0), [0; PIECE]);
    let mut read = move |address: Addr| {
        snapshot.stack_word(address).or_else(|| {
            let start = Addr(address.0 & !(PIECE as u64 - 1));
            if piece.0 != start {
                piece.0 = if view.read(start, &mut piece.1) { start } else { Addr(0) };
            }
            let word = piece.1[(address.0 - start.0) as usize..].first_chunk().filter(|_| piece.0 == start);
            word.map(|bytes| u64::from_le_bytes(*bytes))
        })
    };
    let (mut registers, mut at) = (snapshot.registers, Addr(snapshot.registers.ip));
    let step = move || {
        let inner = view.space.module_at(at)?;
        let interrupted = inner.module.image.is_signal_frame(inner.site(at).address);
        registers = caller(view.space, at, &registers, &mut read)?;
        at = Addr(registers.ip - u64::from(!interrupted));
        Some((view.space.module_at(at)?, at, registers))
    };
    std::iter::from_fn(step).take(MAX_FRAMES)
}

pub(crate) fn callers<'a>(view: View<'a>, snapshot: &Snapshot) -> Vec<(&'a Loaded, Addr)> {
    frames(view, snapshot).map(|(loaded, at, _)| (loaded, at)).collect()
}

/// The same callers, wherever their modules are loaded.
pub fn caller_sites(view: View, snapshot: &Snapshot) -> Vec<Site> {
    frames(view, snapshot).map(|(loaded, at, _)| loaded.site(at)).collect()
}

/// The snapshot's own instruction, and its callers.
pub fn sites(view: View, snapshot: &Snapshot) -> Vec<Site> {
    let ip = Addr(snapshot.registers.ip);
    view.space.module_at(ip).map(|loaded| loaded.site(ip)).into_iter().chain(caller_sites(view, snapshot)).collect()
}
