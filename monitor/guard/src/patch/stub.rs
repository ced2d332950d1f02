//! The code of one hook. It keeps every register, the flags and the red zone.

use racewatch_model::Reg;

use super::Step;
use crate::code::FrameAddress;

const RED_ZONE: i32 = 128;

fn push(code: &mut Vec<u8>, reg: Reg) {
    code.extend((reg.0 >= 8).then_some(0x41));
    code.push(0x50 + reg.0 % 8);
}

/// `lea rsp, [rsp + by]`, which leaves the flags alone.
pub fn move_stack(code: &mut Vec<u8>, by: i32) {
    code.extend([0x48, 0x8d, 0xa4, 0x24]);
    code.extend(by.to_le_bytes());
}

/// Appends a call of the lock's function at offset `function` of `code`, for the guard whose memory is at `memory`.
pub fn hook(code: &mut Vec<u8>, step: &Step, function: u64, memory: u64, frame: FrameAddress) {
    let saved: &[Reg] = match step {
        Step::Enter { .. } => &[Reg::RAX, Reg::RDI, Reg::RSI, Reg::RDX, Reg::RCX],
        Step::Leave => &[Reg::RAX, Reg::RDI, Reg::RSI],
    };
    move_stack(code, -RED_ZONE);
    saved.iter().for_each(|&reg| push(code, reg));
    if let Step::Enter { key, .. } = step {
        key.terms.iter().rev().for_each(|&(reg, _)| push(code, reg));
    }
    code.extend([0x9f, 0x0f, 0x90, 0xc0]); // lahf; seto al: several times faster to undo than pushf
    if let Step::Enter { key, mode } = step {
        code.extend([0x48, 0xba]); // mov rdx, constant
        code.extend(key.constant.to_le_bytes());
        for (_, factor) in &key.terms {
            code.extend([0x59, 0x48, 0x69, 0xc9]); // pop rcx; imul rcx, rcx, factor
            code.extend(factor.to_le_bytes());
            code.extend([0x48, 0x01, 0xca]); // add rdx, rcx
        }
        code.push(0xb9); // mov ecx, mode
        code.extend(mode.to_le_bytes());
    }
    push(code, Reg::RAX);
    code.extend([0x48, 0xbf]); // mov rdi, memory
    code.extend(memory.to_le_bytes());
    if frame.base == Reg::RSP {
        code.extend([0x48, 0x8d, 0xb4, 0x24]); // lea rsi, [rsp + offset]
        code.extend((frame.offset + RED_ZONE + 8 * (saved.len() as i32 + 1)).to_le_bytes());
    } else {
        code.extend([0x48, 0x8d, 0xb5]); // lea rsi, [rbp + offset]
        code.extend(frame.offset.to_le_bytes());
    }
    code.push(0xe8); // call function
    code.extend((function.wrapping_sub(code.len() as u64 + 4) as u32).to_le_bytes());
    code.extend([0x58, 0x04, 0x7f, 0x9e]); // pop rax; add al, 0x7f; sahf
    code.extend(saved.iter().rev().map(|reg| 0x58 + reg.0)); // pop
    move_stack(code, RED_ZONE);
}
