//! What instructions other than branches do. Integer work and some vector work are exact; the rest yields guesses.

use iced_x86::{ConditionCode, Instruction, InstructionInfoFactory, Mnemonic as M, OpAccess, OpKind, Register};
use racewatch_model::Reg;

use crate::cpu::Cpu;
use crate::value::{Value, mask, sign_extend};

impl Cpu<'_> {
    pub fn execute(&mut self, i: &Instruction, bias: u64, info: &mut InstructionInfoFactory) {
        let size = Self::size(i, 0);
        match i.mnemonic() {
            M::Mov | M::Movzx | M::Movd | M::Movq | M::Vmovd | M::Vmovq => self.convert(i, |bits, _| bits),
            M::Movsd | M::Movss | M::Vmovsd | M::Vmovss if i.op_count() == 2 => self.convert(i, |bits, _| bits),
            M::Movsx | M::Movsxd => self.convert(i, |bits, size| sign_extend(bits, size) as u64),
            M::Lea => {
                let address = self.effective_address(i, bias);
                self.write(i, 0, address);
            }
            M::Xor | M::Sub | M::Pxor | M::Xorps | M::Xorpd if is_twice_one_register(i) => {
                self.write(i, 0, Value::sure(0));
                if i.op0_register().is_gpr() {
                    self.set_flags(Value::sure(0), size, false, false);
                }
            }
            M::Add | M::Adc | M::Sub | M::Sbb | M::Cmp | M::And | M::Or | M::Xor | M::Test => self.binary(i, size),
            M::Inc | M::Dec | M::Neg | M::Not => self.unary(i, size),
            M::Shl | M::Sal | M::Shr | M::Sar | M::Rol | M::Ror => self.shift(i, size),
            M::Shld | M::Shrd => {
                let (value, filler, count) = (self.read(i, 0), self.read(i, 1), self.read(i, 2));
                let (width, by) = (8 * size as u32, count.bits as u32 % (8 * size as u32));
                let bits = match i.mnemonic() {
                    M::Shld => value.bits << by | filler.bits.unbounded_shr(width - by),
                    _ => value.bits >> by | filler.bits.unbounded_shl(width - by),
                };
                let result = value.and(filler, 0).and(count, bits);
                self.write(i, 0, result);
                self.set_flags(result, size, false, false);
            }
            M::Imul if i.op_count() > 1 => {
                let (a, b) = (self.read(i, i.op_count() - 2), self.read(i, i.op_count() - 1));
                let (signed_a, signed_b) = (sign_extend(a.bits, size), sign_extend(b.bits, size));
                let exact = i128::from(signed_a) * i128::from(signed_b);
                let (product, overflow) = (a.and(b, exact as u64), exact != sign_extend(exact as u64, size).into());
                self.write(i, 0, product);
                self.set_flags(product, size, overflow, overflow);
            }
            M::Imul | M::Mul | M::Idiv | M::Div => self.widening(i, size),
            M::Cdqe => self.derive(Register::RAX, |rax| sign_extend(rax, 4) as u64),
            M::Cwde => self.derive(Register::EAX, |rax| sign_extend(rax, 2) as u64),
            M::Cbw => self.derive(Register::AX, |rax| sign_extend(rax, 1) as u64),
            M::Cwd => self.derive(Register::DX, |rax| (sign_extend(rax, 2) >> 63) as u64),
            M::Cdq => self.derive(Register::EDX, |rax| (sign_extend(rax, 4) >> 63) as u64),
            M::Cqo => self.derive(Register::RDX, |rax| (sign_extend(rax, 8) >> 63) as u64),
            M::Push => {
                let value = self.read(i, 0);
                self.push(value);
            }
            M::Pop => {
                let value = self.pop();
                self.write(i, 0, value);
            }
            M::Leave => {
                self.set(Reg::RSP, self.get(Reg::RBP));
                let frame = self.pop();
                self.set(Reg::RBP, frame);
            }
            M::Xchg | M::Xadd => {
                let (old, given) = (self.read(i, 0), self.read(i, 1));
                let new = if i.mnemonic() == M::Xadd { self.add(old, given, Value::sure(0), size) } else { given };
                self.write(i, 1, old);
                self.write(i, 0, new);
            }
            // A compare-and-swap always succeeds: the path of the thread that gets the lock is the one of interest.
            M::Cmpxchg => {
                let (expected, new) = (self.get(Reg::RAX), self.read(i, 1));
                self.read(i, 0);
                self.write(i, 0, new.and(expected, new.bits));
                self.set_flags(Value::sure(0), size, false, false);
            }
            M::Bt if i.op0_kind() == OpKind::Register => {
                let (word, bit) = (self.read(i, 0), self.read(i, 1));
                let carry = word.bits >> (bit.bits % (8 * size as u64)) & 1;
                self.flags = word.and(bit, self.flags.bits & !1 | carry);
            }
            M::Bswap => {
                let value = self.read(i, 0);
                self.write(i, 0, value.with(value.bits.swap_bytes() >> (64 - 8 * size)));
            }
            M::Tzcnt | M::Bsf | M::Bsr | M::Lzcnt | M::Popcnt => self.count_bits(i, size),
            M::Nop | M::Endbr64 | M::Pause | M::Vzeroupper | M::Mfence | M::Lfence | M::Sfence => {}
            _ if i.condition_code() != ConditionCode::None => self.conditional(i),
            _ if self.execute_vector(i) => {}
            _ => self.guess(i, info),
        }
    }

    fn convert(&mut self, i: &Instruction, convert: impl Fn(u64, usize) -> u64) {
        let value = self.read(i, 1);
        self.write(i, 0, value.with(convert(value.bits, Self::size(i, 1))));
    }

    fn derive(&mut self, register: Register, from_rax: impl Fn(u64) -> u64) {
        let rax = self.get(Reg::RAX);
        self.set_register(register, rax.with(from_rax(rax.bits)));
    }

    fn add(&mut self, a: Value, b: Value, carry: Value, size: usize) -> Value {
        let wide = u128::from(a.bits & mask(size)) + u128::from(b.bits & mask(size)) + u128::from(carry.bits);
        let sum = a.and(b, 0).and(carry, wide as u64);
        let overflow = sign_extend((a.bits ^ sum.bits) & (b.bits ^ sum.bits), size) < 0;
        self.set_flags(sum, size, wide > mask(size).into(), overflow);
        sum
    }

    fn subtract(&mut self, a: Value, b: Value, borrow: Value, size: usize) -> Value {
        let difference = self.add(a, b.with(!b.bits), borrow.with(borrow.bits ^ 1), size);
        self.flags.bits ^= 1;
        difference
    }

    fn binary(&mut self, i: &Instruction, size: usize) {
        let (a, b, none) = (self.read(i, 0), self.read(i, 1), Value::sure(0));
        let mut logic = |bits| {
            self.set_flags(a.and(b, bits), size, false, false);
            a.and(b, bits)
        };
        let result = match i.mnemonic() {
            M::And | M::Test => logic(a.bits & b.bits),
            M::Or => logic(a.bits | b.bits),
            M::Xor => logic(a.bits ^ b.bits),
            M::Add => self.add(a, b, none, size),
            M::Adc => self.add(a, b, self.carry(), size),
            // `sbb eax, eax` turns the carry into a mask, whatever eax held.
            M::Sbb if is_twice_one_register(i) => self.subtract(none, none, self.carry(), size),
            M::Sbb => self.subtract(a, b, self.carry(), size),
            _ => self.subtract(a, b, none, size),
        };
        match i.mnemonic() {
            M::Cmp if matches!(i.op1_kind(), OpKind::Register | OpKind::Memory) => self.compared = result.taint,
            M::Cmp | M::Test => {}
            _ => self.write(i, 0, result),
        }
    }

    fn unary(&mut self, i: &Instruction, size: usize) {
        let (value, one, none, carry) = (self.read(i, 0), Value::sure(1), Value::sure(0), self.carry());
        let result = match i.mnemonic() {
            M::Inc => self.add(value, one, none, size),
            M::Dec => self.subtract(value, one, none, size),
            M::Neg => self.subtract(none, value, none, size),
            _ => value.with(!value.bits),
        };
        if matches!(i.mnemonic(), M::Inc | M::Dec) {
            self.flags.bits = self.flags.bits & !1 | carry.bits;
        }
        self.write(i, 0, result);
    }

    fn shift(&mut self, i: &Instruction, size: usize) {
        let (value, count) = (self.read(i, 0), self.read(i, 1));
        let (bits, width, by) = (value.bits, 8 * size as u32, count.bits as u32 & if size == 8 { 63 } else { 31 });
        let rotate_left = |by: u32| bits << by | bits.unbounded_shr(width - by);
        let bit = |position: u32| bits.unbounded_shr(position) & 1 == 1;
        let (result, carry) = match i.mnemonic() {
            M::Shr => (bits >> by, Some(bit(by.wrapping_sub(1)))),
            M::Sar => ((sign_extend(bits, size) >> by) as u64, Some(bit(by.min(width).wrapping_sub(1)))),
            M::Rol => (rotate_left(by % width), None),
            M::Ror => (rotate_left((width - by % width) % width), None),
            _ => (bits << by, Some(bit(width.wrapping_sub(by)))),
        };
        let result = value.and(count, result);
        self.write(i, 0, result);
        if let Some(carry) = carry.filter(|_| by != 0) {
            self.set_flags(result, size, carry, false);
        }
    }

    /// Multiplication into, and division of, rdx:rax.
    fn widening(&mut self, i: &Instruction, size: usize) {
        let halves = match size {
            1 => [Register::AL, Register::AH],
            2 => [Register::AX, Register::DX],
            4 => [Register::EAX, Register::EDX],
            _ => [Register::RAX, Register::RDX],
        };
        let (low, high, operand) = (self.register(halves[0]), self.register(halves[1]), self.read(i, 0));
        let signed = matches!(i.mnemonic(), M::Imul | M::Idiv);
        let widen = |bits: u64| if signed { sign_extend(bits, size).into() } else { i128::from(bits & mask(size)) };
        let mut inputs = low.and(operand, 0);
        let (rax, rdx) = if matches!(i.mnemonic(), M::Mul | M::Imul) {
            let product = widen(low.bits).wrapping_mul(widen(operand.bits));
            let fits = product == widen(product as u64);
            self.set_flags(inputs.with(product as u64), size, !fits, !fits);
            (product, product >> (8 * size))
        } else {
            let dividend = widen(high.bits) << (8 * size) | i128::from(low.bits & mask(size));
            let divisor = widen(operand.bits);
            inputs = inputs.and(high, 0);
            dividend.checked_div(divisor).zip(dividend.checked_rem(divisor)).unwrap_or_else(|| {
                inputs = inputs.doubted();
                (0, 0)
            })
        };
        self.set_register(halves[0], inputs.with(rax as u64));
        self.set_register(halves[1], inputs.with(rdx as u64));
    }

    /// `setcc` and `cmovcc`.
    fn conditional(&mut self, i: &Instruction) {
        let mut result = self.condition(i.condition_code());
        if i.op_count() == 2 {
            let (kept, moved) = (self.read(i, 0), self.read(i, 1));
            let chosen = if result.bits == 1 { moved } else { kept };
            result = Value { taint: kept.taint | moved.taint, ..result.and(chosen, chosen.bits) };
        }
        self.write(i, 0, result);
    }

    fn count_bits(&mut self, i: &Instruction, size: usize) {
        let (value, width) = (self.read(i, 1), 8 * size as u32);
        let leading = value.bits.leading_zeros() - (64 - width);
        let count = match i.mnemonic() {
            M::Tzcnt | M::Bsf => value.bits.trailing_zeros().min(width),
            M::Bsr => (width - 1).saturating_sub(leading),
            M::Lzcnt => leading,
            _ => value.bits.count_ones(),
        };
        self.write(i, 0, value.with(count.into()));
        let tested = if matches!(i.mnemonic(), M::Tzcnt | M::Lzcnt) { value.with(count.into()) } else { value };
        self.set_flags(tested, size, value.bits == 0, false);
    }

    /// Every output becomes a guess that is computed from every input.
    fn guess(&mut self, i: &Instruction, factory: &mut InstructionInfoFactory) {
        let info = factory.info(i);
        let reads = |access| matches!(access, OpAccess::Read | OpAccess::ReadWrite | OpAccess::ReadCondWrite);
        let writes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
        // These keep the upper lanes of a register but make its value afresh.
        let afresh =
            matches!(i.mnemonic(), M::Cvtsi2sd | M::Cvtsi2ss | M::Cvtss2sd | M::Cvtsd2ss | M::Sqrtsd | M::Sqrtss)
                || matches!(i.mnemonic(), M::Vcvtsi2sd | M::Vcvtsi2ss | M::Vcvtss2sd | M::Vcvtsd2ss | M::Vsqrtsd);
        let mut result = Value::guessed(1);
        for operand in (if afresh { i.op_count() - 1 } else { 0 }..i.op_count()).filter(|&n| reads(info.op_access(n))) {
            result.taint |= self.read(i, operand).taint;
        }
        for used in info.used_registers().iter().filter(|used| writes(used.access())) {
            match self.vector(used.register()) {
                Some(lanes) => *lanes = [result; 2],
                None if used.register() == Register::RSP => {}
                None => self.set_register(used.register(), result),
            }
        }
        if i.op0_kind() == OpKind::Memory && writes(info.op0_access()) {
            self.store(0, i.memory_size().size(), result);
        }
        if i.rflags_modified() != 0 {
            self.flags = result;
            self.compared = 0;
        }
    }
}

fn is_twice_one_register(i: &Instruction) -> bool {
    i.op0_kind() == OpKind::Register && i.op1_kind() == OpKind::Register && i.op0_register() == i.op1_register()
}
