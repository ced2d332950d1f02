//! Finds where threads will go on after the signal handlers that they are running.

use racewatch_model::{Addr, Mapping};
use racewatch_probe::Process;

use super::target;

/// How much stack a signal handler is assumed to use at most, and how many stacks a thread to be spread over.
const HANDLER_BYTES: u64 = 128 << 10;
const MAX_STACKS: usize = 4;
/// The word of a `sigcontext` that holds cs, gs, fs and ss.
const USER_SEGMENTS: u64 = 0x002b_0000_0000_0033;

/// An instruction pointer that the kernel has saved on a stack. It may be stale, and then changing it does no harm.
pub struct Saved {
    pub slot: u64,
    pub ip: u64,
}

pub fn saved_ips(process: &Process, mappings: &[Mapping], rsp: u64, buffer: &mut Vec<u8>) -> Vec<Saved> {
    let (mut found, mut stacks, mut done) = (Vec::new(), vec![rsp & !7], 0);
    while let Some(&bottom) = stacks.get(done).filter(|_| done < MAX_STACKS) {
        done += 1;
        let stack = mappings.get(mappings.partition_point(|mapping| mapping.range.end.0 <= bottom)).map(target::range);
        let Some(stack) = stack.filter(|stack| stack.contains(&bottom)) else { continue };
        let top = stack.end.min(bottom.saturating_add(HANDLER_BYTES));
        buffer.resize((top - bottom) as usize, 0);
        if !process.read(Addr(bottom), buffer) {
            continue;
        }
        // A `sigcontext` has rsp, rip, the flags and the segments, in that order.
        for (index, words) in buffer.as_chunks().0.windows(4).enumerate() {
            if u64::from_le_bytes(words[3]) == USER_SEGMENTS {
                found.push(Saved { slot: bottom + 8 * (index as u64 + 1), ip: u64::from_le_bytes(words[1]) });
                stacks.extend(Some(u64::from_le_bytes(words[0]) & !7).filter(|rsp| !(bottom..top).contains(rsp)));
            }
        }
    }
    found
}
