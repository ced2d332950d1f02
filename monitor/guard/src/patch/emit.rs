//! Writes the copies of moved instructions, and the doors that lead to them.

use std::collections::BTreeMap;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use racewatch_model::FileAddr;
use serde::{Deserialize, Serialize};

use super::layout::{JUMP, SHORT_JUMP};
use super::{Hook, Patched, Step, stub};
use crate::code::Node;
use crate::runtime;

const JMP: u8 = 0xe9;

/// Bytes of the program's code to overwrite. They lie within one page.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patch {
    pub at: u64,
    pub original: Vec<u8>,
    pub patched: Vec<u8>,
}

/// All addresses are runtime addresses.
#[derive(Default)]
pub struct Linked {
    pub code: Vec<u8>,
    pub patches: Vec<Patch>,
    /// Where a thread goes on that stands on a moved instruction with no door.
    pub forwards: BTreeMap<u64, u64>,
    /// The 32-bit displacements by which `code` jumps back. A later patch may have to bend them.
    pub exits: Vec<u64>,
}

/// The code for functions of one module, to be put at `base`. `memory` has the address of each guard's memory.
/// `None` if something is out of reach from there.
pub fn link(functions: &[&Patched], base: u64, memory: &[u64]) -> Option<Linked> {
    let mut linked = Linked { code: runtime::CODE.to_vec(), ..Linked::default() };
    for patched in functions {
        Emitter { out: &mut linked, patched, base, memory, labels: BTreeMap::new(), jumps: Vec::new() }.function()?;
    }
    Some(linked)
}

fn displacement(end: u64, target: u64) -> Option<[u8; 4]> {
    Some(i32::try_from(target.wrapping_sub(end) as i64).ok()?.to_le_bytes())
}

struct Emitter<'a> {
    out: &'a mut Linked,
    patched: &'a Patched,
    base: u64,
    memory: &'a [u64],
    /// The copy of each moved instruction, by its file address.
    labels: BTreeMap<u64, u64>,
    /// Offsets of displacements that are still to be filled in, and the file addresses that they mean.
    jumps: Vec<(usize, u64)>,
}

impl Emitter<'_> {
    fn here(&self) -> u64 {
        self.base + self.out.code.len() as u64
    }

    fn runtime_address(&self, address: u64) -> u64 {
        self.patched.function.module.runtime_address(address)
    }

    fn read(&self, at: u64, len: usize) -> Option<Vec<u8>> {
        self.patched.function.module.image.read(FileAddr(at), len).filter(|bytes| bytes.len() == len)
    }

    fn function(mut self) -> Option<()> {
        let Patched { function, hooks, layout } = self.patched;
        for &node in &layout.moved {
            let instruction = &function.code[node];
            self.labels.insert(instruction.ip(), self.here());
            if !layout.doors.contains_key(&node) {
                self.out.forwards.insert(self.runtime_address(instruction.ip()), self.here());
            }
            self.hooks(node, hooks.before.get(&node))?;
            self.instruction(node)?;
            let is_next_moved = function.next(node).is_some_and(|next| layout.moved.contains(&next));
            if function.falls_through(node) && !function.is_call(node) && !is_next_moved {
                self.jump(&[JMP], instruction.next_ip());
            }
        }
        for (offset, target) in std::mem::take(&mut self.jumps) {
            let at = self.base + offset as u64;
            let copy = self.labels.get(&target).copied();
            self.out.exits.extend(copy.is_none().then_some(at));
            let bytes = displacement(at + 4, copy.unwrap_or(self.runtime_address(target)))?;
            self.out.code[offset..offset + 4].copy_from_slice(&bytes);
        }
        for (&door, &island) in &layout.doors {
            let door = function.code[door].ip();
            let long = island.unwrap_or(door);
            let to_copy = displacement(self.runtime_address(long + JUMP), self.labels[&door])?;
            self.patch(long, [&[JMP][..], &to_copy].concat())?;
            if island.is_some() {
                self.patch(door, vec![0xeb, long.wrapping_sub(door + SHORT_JUMP) as u8])?;
            }
        }
        Some(())
    }

    fn patch(&mut self, at: u64, patched: Vec<u8>) -> Option<()> {
        let original = self.read(at, patched.len())?;
        self.out.patches.push(Patch { at: self.runtime_address(at), original, patched });
        Some(())
    }

    fn hooks(&mut self, node: Node, hooks: Option<&Vec<Hook>>) -> Option<()> {
        for Hook { guard, step } in hooks.into_iter().flatten() {
            let function = if *step == Step::Leave { runtime::LEAVE } else { runtime::ENTER };
            let frame = self.patched.function.frame_address(node)?;
            stub::hook(&mut self.out.code, step, function, self.memory[*guard], frame);
        }
        Some(())
    }

    fn jump(&mut self, opcode: &[u8], target: u64) {
        self.out.code.extend(opcode);
        self.jumps.push((self.out.code.len(), target));
        self.out.code.extend([0; 4]);
    }

    fn instruction(&mut self, node: Node) -> Option<()> {
        let instruction = &self.patched.function.code[node];
        let bytes = self.read(instruction.ip(), instruction.len())?;
        if instruction.is_jmp_short_or_near() {
            self.jump(&[JMP], instruction.near_branch_target());
        } else if instruction.is_jcc_short_or_near() {
            let opcode = bytes[bytes.len() - if instruction.is_jcc_short() { 2 } else { 5 }];
            self.branch(node, opcode & 0xf)?;
        } else if self.patched.function.is_call(node) {
            self.call(instruction, bytes)?;
        } else {
            self.copy(instruction, bytes)?;
        }
        Some(())
    }

    fn branch(&mut self, node: Node, condition: u8) -> Option<()> {
        let target = self.patched.function.code[node].near_branch_target();
        let Some(hooks) = self.patched.hooks.escaping.get(&node) else {
            self.jump(&[0x0f, 0x80 | condition], target);
            return Some(());
        };
        self.out.code.extend([0x0f, 0x80 | (condition ^ 1), 0, 0, 0, 0]);
        let skipped = self.out.code.len();
        self.hooks(node, Some(hooks))?;
        self.jump(&[JMP], target);
        let over = displacement(skipped as u64, self.out.code.len() as u64)?;
        self.out.code[skipped - 4..skipped].copy_from_slice(&over);
        Some(())
    }

    fn copy(&mut self, instruction: &Instruction, mut bytes: Vec<u8>) -> Option<()> {
        if instruction.is_ip_rel_memory_operand() {
            let mut decoder = Decoder::new(64, &bytes, DecoderOptions::NONE);
            let decoded = decoder.decode();
            let at = decoder.get_constant_offsets(&decoded).displacement_offset();
            let target = self.runtime_address(instruction.ip_rel_memory_address());
            let moved = displacement(self.here() + bytes.len() as u64, target)?;
            bytes.get_mut(at..at + 4)?.copy_from_slice(&moved);
        }
        self.out.code.extend(bytes);
        Some(())
    }

    /// The callee gets the original return address, so exceptions and backtraces never meet the copy. A real call comes
    /// first all the same: without it the processor would mispredict every return further up the stack.
    fn call(&mut self, instruction: &Instruction, mut bytes: Vec<u8>) -> Option<()> {
        if !instruction.is_call_near() {
            // `call` becomes `push` of the same operand. The target then waits in the red zone.
            let modrm = bytes.iter().position(|&byte| byte == 0xff)? + 1;
            *bytes.get_mut(modrm)? |= 0x20;
            self.copy(instruction, bytes)?;
            self.out.code.extend([0xff, 0x34, 0x24]); // push [rsp]
            stub::move_stack(&mut self.out.code, 16);
        }
        self.out.code.extend([0xe8, 10, 0, 0, 0, 0x0f, 0x0b]); // call over the next ten bytes; ud2
        let literal = self.here();
        let return_address = self.runtime_address(instruction.next_ip());
        self.out.code.extend(return_address.to_le_bytes());
        stub::move_stack(&mut self.out.code, 8);
        let to_literal = displacement(self.here() + 6, literal)?;
        self.out.code.extend([0xff, 0x35].into_iter().chain(to_literal)); // push [literal]
        if instruction.is_call_near() {
            self.jump(&[JMP], instruction.near_branch_target());
        } else {
            self.out.code.extend([0xff, 0x64, 0x24, 0xf8]); // jmp [rsp - 8]
        }
        Some(())
    }
}
