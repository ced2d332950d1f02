//! The few vector instructions that are run exactly: moves, and those by which hash tables search a group of slots.

use iced_x86::{Instruction, Mnemonic as M, OpKind};

use crate::cpu::Cpu;
use crate::value::Value;

impl Cpu<'_> {
    /// False if the instruction is none of them.
    pub fn execute_vector(&mut self, i: &Instruction) -> bool {
        let last = i.op_count().saturating_sub(1);
        match i.mnemonic() {
            M::Movups | M::Movaps | M::Movupd | M::Movapd | M::Movdqu | M::Movdqa => self.move_vector(i),
            M::Vmovups | M::Vmovaps | M::Vmovupd | M::Vmovapd | M::Vmovdqu | M::Vmovdqa => self.move_vector(i),
            M::Punpcklqdq | M::Movlhps | M::Movhps if i.op0_kind() == OpKind::Register => {
                let high = self.read(i, 1);
                if let Some(lanes) = self.vector(i.op0_register()) {
                    lanes[1] = high;
                }
            }
            _ if (0..=last).any(|operand| i.op_register(operand).is_ymm() || i.op_register(operand).is_zmm()) => {
                return false;
            }
            M::Pmovmskb | M::Vpmovmskb => {
                let (bytes, from) = self.bytes(i, 1);
                let signs = bytes.iter().rev().fold(0, |signs, byte| signs << 1 | u64::from(byte >> 7));
                self.write(i, 0, from.with(signs));
            }
            M::Pcmpeqb | M::Vpcmpeqb if i.op0_register().is_xmm() => {
                self.bytewise(i, [last - 1, last], |[a, b], n| if a[n] == b[n] { 0xff } else { 0 })
            }
            M::Punpcklbw | M::Vpunpcklbw => self.bytewise(i, [last - 1, last], |both, n| both[n % 2][n / 2]),
            M::Punpcklwd => self.bytewise(i, [0, 1], |both, n| both[n / 2 % 2][n / 4 * 2 + n % 2]),
            M::Vpbroadcastb if i.op1_register().is_xmm() => self.bytewise(i, [1, 1], |[a, _], _| a[0]),
            M::Pshufd | M::Pshuflw => {
                let width = if i.mnemonic() == M::Pshufd { 4 } else { 2 };
                let source = |n: usize| usize::from(i.immediate8() >> (2 * (n / width)) & 3) * width + n % width;
                self.bytewise(i, [1, 1], |[a, _], n| a[if n < 4 * width { source(n) } else { n }]);
            }
            _ => return false,
        }
        true
    }

    fn lanes(&mut self, i: &Instruction, operand: u32) -> [Value; 2] {
        self.vector(i.op_register(operand)).map(|lanes| *lanes).unwrap_or_else(|| [self.load(0, 8), self.load(8, 8)])
    }

    /// With a value that has their taint and their trust.
    fn bytes(&mut self, i: &Instruction, operand: u32) -> ([u8; 16], Value) {
        let [low, high] = self.lanes(i, operand);
        ((u128::from(high.bits) << 64 | u128::from(low.bits)).to_le_bytes(), low.and(high, 0))
    }

    fn bytewise(&mut self, i: &Instruction, operands: [u32; 2], byte: impl Fn([[u8; 16]; 2], usize) -> u8) {
        let [(a, from_a), (b, from_b)] = operands.map(|operand| self.bytes(i, operand));
        let result = u128::from_le_bytes(std::array::from_fn(|n| byte([a, b], n)));
        if let Some(lanes) = self.vector(i.op0_register()) {
            *lanes = [result as u64, (result >> 64) as u64].map(|bits| from_a.and(from_b, bits));
        }
    }

    fn move_vector(&mut self, i: &Instruction) {
        let lanes = self.lanes(i, 1);
        match self.vector(i.op0_register()) {
            Some(register) => *register = lanes,
            None => {
                self.store(0, 8, lanes[0]);
                self.store(8, 8, lanes[1]);
            }
        }
    }
}
