//! Walks a snapshot's stack by the unwind tables, so that frame pointers are not needed.

use racewatch_model::{Addr, Reg, Registers, Snapshot};

use crate::{Loaded, Space, View};

const MAX_FRAMES: usize = 256;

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
pub fn callers<'a>(view: View<'a>, snapshot: &Snapshot) -> Vec<(&'a Loaded, Addr)> {
    let mut read = |address| {
        let mut bytes = [0; 8];
        snapshot.stack_word(address).or_else(|| view.read(address, &mut bytes).then(|| u64::from_le_bytes(bytes)))
    };
    let (mut registers, mut at) = (snapshot.registers, Addr(snapshot.registers.ip));
    let mut step = || {
        let inner = view.space.module_at(at)?;
        let interrupted = inner.module.image.is_signal_frame(inner.site(at).address);
        registers = caller(view.space, at, &registers, &mut read)?;
        at = Addr(registers.ip - u64::from(!interrupted));
        Some((view.space.module_at(at)?, at))
    };
    std::iter::from_fn(&mut step).take(MAX_FRAMES).collect()
}
