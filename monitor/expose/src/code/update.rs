//! An instruction such as `add [counter], 1` loads and then stores, and without a `lock` prefix another core can write
//! in between. To delay a thread just there, the load is made when it arrives and the rest is worked out here.

use iced_x86::{Instruction, Mnemonic, Register};
use racewatch_model::{Reg, Registers};

const CARRY: u64 = 1;
/// Carry, parity, adjust, zero, sign and overflow.
const ARITHMETIC: u64 = 0x8d5;

/// The value that is stored and the new flags, if `loaded` was loaded. None for an instruction of another kind.
pub fn finish(instruction: &Instruction, registers: &Registers, loaded: u64) -> Option<(u64, u64)> {
    use Mnemonic::{Add, And, Dec, Inc, Or, Sub, Xor};
    let bits = Some(instruction.memory_size().size() as u32 * 8).filter(|bits| (8..=64).contains(bits))?;
    let (mask, mnemonic) = (u64::MAX >> (64 - bits), instruction.mnemonic());
    let operand = match instruction.op1_register() {
        _ if matches!(mnemonic, Inc | Dec) => 1,
        Register::None => instruction.try_immediate(1).ok()?,
        Register::AH | Register::CH | Register::DH | Register::BH => return None,
        source => registers[Reg(source.is_gpr().then(|| source.full_register().number())? as u8)],
    };
    let (a, b) = (loaded & mask, operand & mask);
    let (sum, difference) = (a.wrapping_add(b) & mask, a.wrapping_sub(b) & mask);
    let (result, carries, overflow, adjust) = match mnemonic {
        Add | Inc => (sum, sum < a, !(a ^ b) & (a ^ sum), a ^ b ^ sum),
        Sub | Dec => (difference, a < b, (a ^ b) & (a ^ difference), a ^ b ^ difference),
        And => (a & b, false, 0, 0),
        Or => (a | b, false, 0, 0),
        Xor => (a ^ b, false, 0, 0),
        _ => return None,
    };
    let flags = u64::from(carries)
        | u64::from((result as u8).count_ones().is_multiple_of(2)) << 2
        | adjust & 0x10
        | u64::from(result == 0) << 6
        | (result >> (bits - 1)) << 7
        | (overflow >> (bits - 1) & 1) << 11;
    let changed = if matches!(mnemonic, Inc | Dec) { ARITHMETIC & !CARRY } else { ARITHMETIC };
    Some((result, registers.flags & !changed | flags & changed))
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions};

    use super::*;

    /// Runs `$text` on this processor with carry set, and compares.
    macro_rules! agrees {
        ($text:literal, $bytes:expr, $a:expr, $b:expr) => {{
            let (mut word, flags): (u64, u64);
            word = $a;
            // SAFETY: the instruction touches only `word`.
            unsafe {
                std::arch::asm!("stc", $text, "pushfq", "pop {}", out(reg) flags, in("rdi") &raw mut word, in("rsi") $b);
            }
            let instruction = Decoder::new(64, &$bytes, DecoderOptions::NONE).decode();
            let mut registers = Registers { flags: CARRY, ..Registers::default() };
            registers[Reg::RSI] = $b;
            let (value, ours) = finish(&instruction, &registers, $a).unwrap();
            let mask = u64::MAX >> (64 - 8 * instruction.memory_size().size());
            // Logic leaves the adjust flag undefined.
            assert_eq!((value, ours & 0x8c5), (word & mask, flags & 0x8c5), "{} {:#x} {:#x}", $text, $a, $b);
        }};
    }

    #[test]
    fn agrees_with_the_processor() {
        let mut random = fastrand::Rng::with_seed(1);
        let edges = [0, 1, 0x7f, 0x80, 0xffff, 0x7fff_ffff, 0x8000_0000, 1 << 63, u64::MAX];
        let mut value = || if random.bool() { random.u64(..) } else { edges[random.usize(..edges.len())] };
        for _ in 0..2000 {
            let (a, b) = (value(), value());
            agrees!("add [rdi], rsi", [0x48, 0x01, 0x37], a, b);
            agrees!("sub [rdi], esi", [0x29, 0x37], a, b);
            agrees!("add word ptr [rdi], -1", [0x66, 0x83, 0x07, 0xff], a, b);
            agrees!("dec dword ptr [rdi]", [0xff, 0x0f], a, b);
            agrees!("inc byte ptr [rdi]", [0xfe, 0x07], a, b);
            agrees!("or [rdi], sil", [0x40, 0x08, 0x37], a, b);
            agrees!("and [rdi], rsi", [0x48, 0x21, 0x37], a, b);
            agrees!("xor [rdi], esi", [0x31, 0x37], a, b);
        }
    }
}
