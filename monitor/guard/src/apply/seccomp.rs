//! Asks a thread's seccomp filters whether they allow a call, by running them here.

use libc::sock_filter;

use super::inject::Syscall;
use super::tracer::Tracee;
use crate::Error;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

/// `ip` is where the calls would be made from.
pub fn check(thread: &Tracee, calls: &[Syscall], ip: u64) -> Result<(), Error> {
    let filters = thread.seccomp_filters().map_err(|error| match error.raw_os_error() {
        // Strict mode has no filter to show, and allows none of these calls.
        Some(libc::EINVAL) => Error::Seccomp { thread: thread.tid, call: "futex" },
        _ => Error::UnreadableFilter(thread.tid),
    })?;
    let forbidden = calls.iter().find(|call| !filters.iter().all(|filter| allows(filter, call, ip)));
    forbidden.map_or(Ok(()), |call| Err(Error::Seccomp { thread: thread.tid, call: call.name }))
}

fn allows(filter: &[sock_filter], call: &Syscall, ip: u64) -> bool {
    let halves = [ip].into_iter().chain(call.arguments).flat_map(|word| [word as u32, (word >> 32) as u32]);
    let data: Vec<u32> = [call.number as u32, AUDIT_ARCH_X86_64].into_iter().chain(halves).collect();
    let action = verdict(filter, &data).map(|verdict| verdict & libc::SECCOMP_RET_ACTION_FULL);
    matches!(action, Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG))
}

/// Classic BPF, as far as seccomp admits it. Jumps go only forward.
fn verdict(filter: &[sock_filter], data: &[u32]) -> Option<u32> {
    use libc::*;
    let (mut a, mut x, mut scratch, mut at) = (0u32, 0u32, [0u32; BPF_MEMWORDS as usize], 0);
    loop {
        let sock_filter { code, jt, jf, k } = *filter.get(at)?;
        let code = u32::from(code);
        let operand = if code & BPF_X == 0 { k } else { x };
        let loaded = || match code & 0xe0 {
            BPF_ABS => data.get(k as usize / 4).copied(),
            BPF_IMM => Some(k),
            BPF_MEM => scratch.get(k as usize).copied(),
            BPF_LEN => Some(size_of_val(data) as u32),
            _ => None,
        };
        at += 1;
        match (code & 7, code & 0xf0) {
            (BPF_LD, _) => a = loaded()?,
            (BPF_LDX, _) => x = loaded()?,
            (BPF_ST, _) => *scratch.get_mut(k as usize)? = a,
            (BPF_STX, _) => *scratch.get_mut(k as usize)? = x,
            (BPF_ALU, BPF_ADD) => a = a.wrapping_add(operand),
            (BPF_ALU, BPF_SUB) => a = a.wrapping_sub(operand),
            (BPF_ALU, BPF_MUL) => a = a.wrapping_mul(operand),
            (BPF_ALU, BPF_DIV) => a = a.checked_div(operand)?,
            (BPF_ALU, BPF_OR) => a |= operand,
            (BPF_ALU, BPF_AND) => a &= operand,
            (BPF_ALU, BPF_XOR) => a ^= operand,
            (BPF_ALU, BPF_LSH) => a = a.checked_shl(operand)?,
            (BPF_ALU, BPF_RSH) => a = a.checked_shr(operand)?,
            (BPF_ALU, BPF_NEG) => a = a.wrapping_neg(),
            (BPF_JMP, BPF_JA) => at += k as usize,
            (BPF_JMP, BPF_JEQ) => at += usize::from(if a == operand { jt } else { jf }),
            (BPF_JMP, BPF_JGT) => at += usize::from(if a > operand { jt } else { jf }),
            (BPF_JMP, BPF_JGE) => at += usize::from(if a >= operand { jt } else { jf }),
            (BPF_JMP, BPF_JSET) => at += usize::from(if a & operand != 0 { jt } else { jf }),
            (BPF_RET, source) => return Some(if source == 0 { k } else { a }),
            (BPF_MISC, 0) => x = a,
            (BPF_MISC, 0x80) => a = x,
            _ => return None,
        }
    }
}
