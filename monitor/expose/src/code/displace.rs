//! A breakpoint stays in place for the other threads, so the instruction under it runs from a copy.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Register};

use super::Decoded;

/// Room for the longest copy.
pub const SLOT: u64 = 32;
const JMP: u8 = 0xe9;

pub(super) fn can_move(instruction: &Instruction) -> bool {
    match instruction.flow_control() {
        FlowControl::Next | FlowControl::Return => true,
        FlowControl::Call => instruction.is_call_near(),
        FlowControl::UnconditionalBranch => instruction.is_jmp_short_or_near(),
        FlowControl::IndirectBranch => instruction.is_jmp_near_indirect(),
        FlowControl::IndirectCall => instruction.is_call_near_indirect() && instruction.memory_base() != Register::RSP,
        _ => false,
    }
}

/// The code for a slot at `slot`, in a process that has loaded the module with `bias`. None if it is out of reach.
pub fn copy(decoded: &Decoded, bias: u64, slot: u64) -> Option<Vec<u8>> {
    let instruction = &decoded.instruction;
    let distance = |end: usize, target: u64| {
        let distance = target.wrapping_add(bias).wrapping_sub(slot + end as u64);
        Some(i32::try_from(distance as i64).ok()?.to_le_bytes())
    };
    let (mut code, mut bytes) = (Vec::new(), decoded.bytes.clone());
    // A call becomes a jump, with the original return address: exceptions and backtraces never meet the copy.
    if instruction.is_call_near() || instruction.is_call_near_indirect() {
        let back = instruction.next_ip().wrapping_add(bias).to_le_bytes();
        code.extend([&[0x68], &back[..4], &[0xc7, 0x44, 0x24, 0x04], &back[4..]].concat()); // push low; mov [rsp+4], high
    }
    if instruction.is_call_near() || instruction.is_jmp_short_or_near() {
        code.push(JMP);
        code.extend(distance(code.len() + 4, instruction.near_branch_target())?);
        return Some(code);
    }
    if instruction.is_ip_rel_memory_operand() {
        let mut decoder = Decoder::new(64, &decoded.bytes, DecoderOptions::NONE);
        let again = decoder.decode();
        let at = decoder.get_constant_offsets(&again).displacement_offset();
        let moved = distance(code.len() + bytes.len(), instruction.ip_rel_memory_address())?;
        bytes.get_mut(at..at + 4)?.copy_from_slice(&moved);
    }
    if instruction.is_call_near_indirect() {
        let modrm = bytes.iter().position(|&byte| byte == 0xff)? + 1;
        *bytes.get_mut(modrm)? ^= 0x30;
    }
    code.extend(bytes);
    if instruction.flow_control() == FlowControl::Next {
        code.push(JMP);
        code.extend(distance(code.len() + 4, instruction.next_ip())?);
    }
    Some(code)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::code::Op;

    const BIAS: u64 = 0x5555_0000_0000;
    const AT: u64 = BIAS - 0x10_0000;

    fn moved(bytes: &[u8], slot: u64) -> Option<Vec<Instruction>> {
        let instruction = Decoder::with_ip(64, bytes, 0x1000, DecoderOptions::NONE).decode();
        assert!(can_move(&instruction));
        let decoded = Decoded {
            instruction,
            bytes: bytes.to_vec(),
            op: Op::Access,
            accesses: Default::default(),
            is_go: false,
            has_owner: false,
        };
        let code = copy(&decoded, BIAS, slot)?;
        assert!(code.len() as u64 <= SLOT);
        Some(Decoder::with_ip(64, &code, slot, DecoderOptions::NONE).into_iter().collect())
    }

    #[test]
    fn a_copy_touches_the_same_global_and_goes_back() {
        let add = [0x48, 0x83, 0x05, 0x00, 0x20, 0x00, 0x00, 0x01]; // add qword [rip+0x2000], 1
        let code = moved(&add, AT).unwrap();
        assert_eq!((code[0].ip_rel_memory_address(), code[0].immediate(1)), (BIAS + 0x3008, 1));
        assert_eq!(code[1].near_branch_target(), BIAS + 0x1008);
        assert!(moved(&add, 0x1000).is_none());
    }

    #[test]
    fn a_call_keeps_its_target_and_its_return_address() {
        let code = moved(&[0xff, 0x15, 0x00, 0x20, 0x00, 0x00], AT).unwrap(); // call [rip+0x2000]
        assert_eq!(code[0].immediate(0) & 0xffff_ffff | code[1].immediate(1) << 32, BIAS + 0x1006);
        assert!(code[2].is_jmp_near_indirect() && code[2].ip_rel_memory_address() == BIAS + 0x3006);
        assert_eq!(moved(&[0xe8, 0x10, 0, 0, 0], AT).unwrap()[2].near_branch_target(), BIAS + 0x1015);
    }
}
