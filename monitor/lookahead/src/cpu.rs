//! The emulated thread's registers and flags, and access to an instruction's operands.

use iced_x86::{ConditionCode, Instruction, OpKind, Register};
use racewatch_model::{Reg, Registers};

use crate::access::{general, is_high_byte};
use crate::memory::{Kind, Memory};
use crate::value::{Trust, Value, mask, sign_extend};

const CARRY: u64 = 1;
const PARITY: u64 = 1 << 2;
const ZERO: u64 = 1 << 6;
const SIGN: u64 = 1 << 7;
const OVERFLOW: u64 = 1 << 11;

/// What the current instruction has done to its memory operand.
#[derive(Clone, Copy)]
pub(crate) struct Touch {
    pub address: Value,
    /// What the operand's index register held.
    pub index: u64,
    pub kind: Kind,
    pub loaded: Option<Value>,
    pub stored: Option<Value>,
}

pub(crate) struct Cpu<'a> {
    pub general: [Value; 16],
    /// The low 128 bits of each vector register, through which compilers copy pointers and counters.
    pub vectors: [[Value; 2]; 16],
    pub flags: Value,
    /// The taint of the operands, if the flags come from comparing two variables.
    pub compared: u64,
    pub fs_base: u64,
    pub memory: Memory<'a>,
    pub touch: Option<Touch>,
    /// The taint that the current instruction's load gets, if it is a shared one.
    pub next_taint: u64,
}

impl<'a> Cpu<'a> {
    pub fn new(registers: &Registers, memory: Memory<'a>) -> Self {
        Self {
            general: registers.general.map(Value::sure),
            vectors: [[Value::guessed(0); 2]; 16],
            flags: Value::sure(registers.flags),
            compared: 0,
            fs_base: registers.fs_base,
            memory,
            touch: None,
            next_taint: 1,
        }
    }

    pub fn get(&self, reg: Reg) -> Value {
        self.general[usize::from(reg.0)]
    }

    pub fn set(&mut self, reg: Reg, value: Value) {
        self.general[usize::from(reg.0)] = value;
    }

    pub fn registers(&self, ip: u64) -> Registers {
        Registers { general: self.general.map(|value| value.bits), ip, flags: self.flags.bits, fs_base: self.fs_base }
    }

    pub fn vector(&mut self, register: Register) -> Option<&mut [Value; 2]> {
        self.vectors.get_mut(register.number()).filter(|_| register.is_vector_register())
    }

    #[inline]
    pub fn register(&mut self, register: Register) -> Value {
        let Some(reg) = general(register) else {
            return self.vector(register).map_or(Value::guessed(0), |lanes| lanes[0]);
        };
        let value = self.get(reg);
        value.with(value.bits >> (8 * u32::from(is_high_byte(register))) & mask(register.size()))
    }

    #[inline]
    pub fn set_register(&mut self, register: Register, value: Value) {
        let Some(reg) = general(register) else {
            if let Some(lanes) = self.vector(register) {
                *lanes = [value, Value::sure(0)];
            }
            return;
        };
        let (size, shift) = (register.size(), 8 * u32::from(is_high_byte(register)));
        let kept = if size < 4 { self.get(reg).bits & !(mask(size) << shift) } else { 0 };
        self.set(reg, value.with(kept | (value.bits & mask(size)) << shift));
    }

    pub fn effective_address(&mut self, instruction: &Instruction, bias: u64) -> Value {
        let displacement = instruction.memory_displacement64();
        if instruction.is_ip_rel_memory_operand() {
            return Value::sure(displacement.wrapping_add(bias));
        }
        let mut part = |register| if register == Register::None { Value::sure(0) } else { self.register(register) };
        let (base, index) = (part(instruction.memory_base()), part(instruction.memory_index()));
        let scaled = index.bits.wrapping_mul(instruction.memory_index_scale().into());
        base.and(index, displacement.wrapping_add(base.bits).wrapping_add(scaled))
    }

    /// Works out the memory operand's address, before the instruction changes any register.
    pub fn aim(&mut self, instruction: &Instruction, bias: u64) {
        let mut address = self.effective_address(instruction, bias);
        let kind = if instruction.segment_prefix() == Register::FS {
            address.bits = address.bits.wrapping_add(self.fs_base);
            Kind::Private
        } else if instruction.memory_base() == Register::RSP {
            Kind::Private
        } else {
            self.memory.kind(address.bits)
        };
        let index = general(instruction.memory_index()).map_or(0, |reg| self.get(reg).bits);
        self.touch = Some(Touch { address, index, kind, loaded: None, stored: None });
    }

    /// Loads from the memory operand. What a pointer leads to counts as computed from the pointer.
    #[inline]
    pub fn load(&mut self, offset: u64, size: usize) -> Value {
        let Some(touch) = &mut self.touch else { return Value::guessed(0) };
        let mut value = self.memory.load(touch.address.bits.wrapping_add(offset), size);
        value = value.and(touch.address, value.bits);
        if matches!(touch.kind, Kind::Shared | Kind::Wild) {
            value.taint |= self.next_taint;
        }
        touch.loaded = Some(value);
        value
    }

    #[inline]
    pub fn store(&mut self, offset: u64, size: usize, value: Value) {
        let Some(touch) = &mut self.touch else { return };
        self.memory.store(touch.address.bits.wrapping_add(offset), size, value);
        touch.stored = Some(touch.stored.map_or(value, |earlier| earlier.and(value, earlier.bits)));
    }

    #[inline]
    pub fn size(instruction: &Instruction, operand: u32) -> usize {
        match instruction.op_kind(operand) {
            OpKind::Register => instruction.op_register(operand).size(),
            OpKind::Memory => instruction.memory_size().size(),
            _ => 8,
        }
    }

    #[inline]
    pub fn read(&mut self, instruction: &Instruction, operand: u32) -> Value {
        match instruction.op_kind(operand) {
            OpKind::Register => self.register(instruction.op_register(operand)),
            OpKind::Memory => self.load(0, instruction.memory_size().size()),
            _ => instruction.try_immediate(operand).map_or(Value::guessed(0), Value::sure),
        }
    }

    #[inline]
    pub fn write(&mut self, instruction: &Instruction, operand: u32, value: Value) {
        match instruction.op_kind(operand) {
            OpKind::Register => self.set_register(instruction.op_register(operand), value),
            _ => self.store(0, instruction.memory_size().size(), value),
        }
    }

    pub fn push(&mut self, value: Value) {
        let top = self.get(Reg::RSP).bits.wrapping_sub(8);
        self.set(Reg::RSP, Value::sure(top));
        self.memory.store(top, 8, value);
    }

    pub fn pop(&mut self) -> Value {
        let top = self.get(Reg::RSP).bits;
        self.set(Reg::RSP, Value::sure(top.wrapping_add(8)));
        self.memory.load(top, 8)
    }

    #[inline]
    pub fn set_flags(&mut self, result: Value, size: usize, carry: bool, overflow: bool) {
        let flag = |set: bool, bit| if set { bit } else { 0 };
        let signed = sign_extend(result.bits, size);
        let even = (result.bits as u8).count_ones().is_multiple_of(2);
        let bits = flag(signed == 0, ZERO) | flag(signed < 0, SIGN) | flag(even, PARITY);
        self.flags = result.with(bits | flag(carry, CARRY) | flag(overflow, OVERFLOW));
        self.compared = 0;
    }

    pub fn carry(&self) -> Value {
        self.flags.with(self.flags.bits & CARRY)
    }

    /// 1 if the condition holds, else 0.
    pub fn condition(&self, code: ConditionCode) -> Value {
        use ConditionCode as C;
        let set = |bit| self.flags.bits & bit != 0;
        let less = set(SIGN) != set(OVERFLOW);
        let holds = match code {
            C::o | C::no => set(OVERFLOW),
            C::b | C::ae => set(CARRY),
            C::e | C::ne => set(ZERO),
            C::be | C::a => set(CARRY | ZERO),
            C::s | C::ns => set(SIGN),
            C::p | C::np => set(PARITY),
            C::l | C::ge => less,
            C::le | C::g => less || set(ZERO),
            C::None => return Value { trust: Trust::Guessed, ..Value::default() },
        };
        let negated = matches!(code, C::no | C::ae | C::ne | C::a | C::ns | C::np | C::ge | C::g);
        self.flags.with((holds != negated).into())
    }
}
