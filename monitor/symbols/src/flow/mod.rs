//! Finds the type behind an instruction's address.
//!
//! A register's type comes from the variables that DWARF places in it, and from the instruction that wrote it,
//! followed backwards. Where paths meet, only what holds on all of them is kept.

mod graph;
mod linear;
mod locals;
mod pointer;

use std::collections::HashMap;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use racewatch_model::{FileAddr, Reg};

use self::graph::{Graph, Place, general, immediate, step};
use self::linear::Linear;
use self::locals::Locals;
use self::pointer::{Pointer, Reading, Target};
use crate::limits::Fuel;
use crate::types::Types;
use crate::{Symbols, Variable};

/// How many instructions deep a value is followed.
const MAX_DEPTH: usize = 24;
const MAX_POINTERS: usize = 12;

/// What is known of a register or stack slot. Each of the pointers is a true view of the same value.
#[derive(Clone, Default)]
struct Value<'a> {
    pointers: Vec<Pointer<'a>>,
    number: Linear,
}

impl<'a> Value<'a> {
    fn number(number: Linear) -> Self {
        Self { pointers: Vec::new(), number }
    }

    fn at(target: Target<'a>, offset: i64, unknown: Linear) -> Self {
        Self { pointers: vec![Pointer { target, offset: Linear::constant(offset) }], number: unknown }
    }

    fn plus(&self, other: &Self) -> Self {
        let moved = |base: &Self, by: &Self| base.pointers.iter().map(|pointer| pointer.moved(&by.number)).collect();
        let pointers = match (self.pointers.is_empty(), other.pointers.is_empty()) {
            (false, true) => moved(self, other),
            (true, false) => moved(other, self),
            _ => Vec::new(),
        };
        Self { pointers, number: self.number.plus(&other.number) }
    }

    fn times(self, by: i64) -> Self {
        if by == 1 { self } else { Self::number(self.number.times(by)) }
    }

    fn learn(&mut self, pointers: impl IntoIterator<Item = Pointer<'a>>) {
        for pointer in pointers {
            if self.pointers.len() < MAX_POINTERS && !self.pointers.contains(&pointer) {
                self.pointers.push(pointer);
            }
        }
    }
}

pub(crate) fn accessed(symbols: &Symbols, at: FileAddr, pointer: Option<Reg>, size: u64) -> Option<Variable> {
    let fuel = Fuel::for_one_question();
    let types = Types::new(symbols.language(at), &fuel);
    let function = symbols.dwarf().and_then(|dwarf| dwarf.function_at(at.0));
    let parts = match &function {
        Some(function) => function.ranges(&fuel).iter().map(|part| FileAddr(part.start)..FileAddr(part.end)).collect(),
        None => vec![symbols.image.function_at(at)?],
    };
    let decoded = parts.iter().map(|part| symbols.image.instructions(part.clone()));
    let code = decoded.take_while(|code| fuel.burn(8 * code.len()).is_some()).flatten().collect();
    let graph = Graph::new(code, parts.first()?.start.0, symbols.image.is_go_code(at))?;
    let locals = Locals::new(function.map(|function| function.locals(&fuel)).unwrap_or_default(), &graph, types, &fuel);
    let index = graph.index(at.0).filter(|_| !fuel.is_spent())?;
    fuel.refill();
    let mut tracker = Tracker { symbols, graph: &graph, locals, types, fuel: &fuel, known: HashMap::new(), depth: 0 };
    tracker.answer(index, pointer, size.max(1))
}

struct Tracker<'a, 'f> {
    symbols: &'a Symbols,
    graph: &'f Graph,
    locals: Locals<'a, 'f>,
    types: Types<'f>,
    fuel: &'f Fuel,
    /// What each instruction left in a place.
    known: HashMap<(Place, usize), Value<'a>>,
    depth: usize,
}

impl<'a> Tracker<'a, '_> {
    fn answer(&mut self, index: usize, pointer: Option<Reg>, size: u64) -> Option<Variable> {
        let address = match pointer {
            Some(reg) => self.value(Place::Register(Some(reg.0).filter(|number| *number < 16)?), index),
            None => self.touched(index)?,
        };
        let variable = match self.read(&address, index, size) {
            Some(reading) => reading.part.into_variable(&reading.name),
            None => self.pointers(&address).iter().find_map(|pointer| {
                let start = pointer.offset.exact().filter(|_| pointer.target == Target::Image)?;
                self.symbols.data_symbol(FileAddr(start.cast_unsigned()))
            })?,
        };
        // What was not looked at might have been the atomic.
        (!self.fuel.is_spent()).then_some(variable)
    }

    /// What `place` holds before the instruction at `index`.
    fn value(&mut self, place: Place, index: usize) -> Value<'a> {
        let unknown = Linear::unknown((place, index));
        let Place::Register(number) = place else {
            return self.merged(place, index).unwrap_or(Value::number(unknown));
        };
        if let Some(offset) = self.graph.stack_offset(Reg(number), index) {
            return Value::at(Target::Stack, offset, unknown);
        }
        let earlier = self.merged(place, index).unwrap_or(Value::number(unknown));
        let run = self.graph.straight_run(place, index).take_while(|_| self.fuel.burn(1).is_some());
        let mut value = Value::number(earlier.number);
        value.learn(earlier.pointers);
        value.learn(self.locals.in_register(Reg(number), run.map(|index| self.graph.code[index].ip()).collect()));
        value
    }

    /// What all the last writers of `place` agree on.
    fn merged(&mut self, place: Place, index: usize) -> Option<Value<'a>> {
        let mut writers = self.graph.writers(place, index, &[], self.fuel)?;
        let mut drift = Linear::default();
        if writers.instructions.len() + usize::from(writers.entry) > 1 && matches!(place, Place::Register(_)) {
            // A pointer that a loop steps along keeps its type, and moves by an unknown number of steps.
            let steps = writers.instructions.iter().filter_map(|at| Some((*at, step(&self.graph.code[*at])?)));
            let (steppers, steps): (Vec<usize>, Vec<i64>) = steps.unzip();
            for (stepper, step) in steppers.iter().zip(steps) {
                drift = drift.plus(&Linear::unknown((place, *stepper)).times(step));
            }
            writers = self.graph.writers(place, index, &steppers, self.fuel)?;
        }
        let mut values: Vec<Value<'a>> = writers.instructions.iter().map(|at| self.left_by(place, *at)).collect();
        if writers.entry {
            let pointers =
                if let Place::Register(number) = place { self.locals.on_entry(Reg(number)) } else { Vec::new() };
            values.push(Value { pointers, number: Linear::unknown((place, usize::MAX)) });
        }
        let mut value = match &values[..] {
            [only] => only.clone(),
            _ => {
                // A null pointer is not the one that gets used.
                values.retain(|value| value.number.exact() != Some(0));
                let mut pointers = values.pop()?.pointers;
                pointers
                    .retain(|one| values.iter().all(|value| value.pointers.iter().any(|p| p.agrees(one, self.types))));
                Value { pointers, number: Linear::unknown((place, *writers.instructions.first()?)) }
            }
        };
        value = value.plus(&Value::number(drift));
        Some(value)
    }

    fn left_by(&mut self, place: Place, index: usize) -> Value<'a> {
        if let Some(known) = self.known.get(&(place, index)) {
            return known.clone();
        }
        let after = vec![self.graph.code[index].next_ip()];
        let declared =
            if let Place::Register(number) = place { self.locals.in_register(Reg(number), after) } else { Vec::new() };
        let mut value = Value::number(Linear::unknown((place, index)));
        value.learn(declared);
        if self.depth < MAX_DEPTH && self.fuel.burn(16).is_some() {
            // A loop that leads back here sees only what is declared.
            self.known.insert((place, index), value.clone());
            self.depth += 1;
            if let Some(mut computed) = self.computed(place, index) {
                computed.learn(value.pointers);
                value = computed;
            }
            self.depth -= 1;
            self.known.insert((place, index), value.clone());
        }
        value
    }

    fn computed(&mut self, place: Place, index: usize) -> Option<Value<'a>> {
        let instruction = self.graph.code[index];
        let unknown = Linear::unknown((place, index));
        let Place::Register(number) = place else {
            self.graph.stored(index).filter(|(start, size)| Place::Slot(*start) == place && *size == 8)?;
            return match instruction.mnemonic() {
                Mnemonic::Mov => self.operand(index, 1),
                Mnemonic::Push => self.operand(index, 0),
                _ => None,
            };
        };
        match instruction.mnemonic() {
            Mnemonic::Call if Reg(number) == Reg::RAX => {
                return Some(Value { pointers: self.returned(&instruction)?, number: unknown });
            }
            Mnemonic::Cdqe => return Some(Value::number(self.value(place, index).number)),
            _ => {}
        }
        let target = Some(instruction.op0_register()).filter(|target| target.size() >= 4)?;
        general(target).filter(|reg| *reg == Reg(number))?;
        let value = match (instruction.mnemonic(), instruction.op_count()) {
            (Mnemonic::Mov | Mnemonic::Movsxd, _) => self.operand(index, 1)?,
            (Mnemonic::Lea, _) => self.address(index)?,
            (Mnemonic::Xor, _) if instruction.op1_register() == target => Value::default(),
            (Mnemonic::Add, _) => self.operand(index, 0)?.plus(&self.operand(index, 1)?),
            (Mnemonic::Sub, _) => self.operand(index, 0)?.plus(&self.operand(index, 1)?.times(-1)),
            (Mnemonic::Inc | Mnemonic::Dec, _) => {
                let by = if instruction.mnemonic() == Mnemonic::Inc { 1 } else { -1 };
                self.operand(index, 0)?.plus(&Value::number(Linear::constant(by)))
            }
            (Mnemonic::Neg, _) => self.operand(index, 0)?.times(-1),
            (Mnemonic::Shl | Mnemonic::Sal, _) => {
                self.operand(index, 0)?.times(1 << (immediate(&instruction, 1)? & 63))
            }
            (Mnemonic::Imul, 3) => self.operand(index, 1)?.times(immediate(&instruction, 2)?),
            (Mnemonic::And, _) => {
                Value::number(unknown.times(1 << (immediate(&instruction, 1)?.trailing_zeros() & 63)))
            }
            _ => return None,
        };
        Some(if target.is_gpr64() { value } else { Value::number(value.number) })
    }

    fn operand(&mut self, index: usize, operand: u32) -> Option<Value<'a>> {
        let instruction = self.graph.code[index];
        match instruction.op_kind(operand) {
            OpKind::Register => self.register(instruction.op_register(operand), index),
            OpKind::Memory => {
                let loaded = (instruction.memory_size().size() == 8).then(|| self.loaded(index)).flatten();
                Some(loaded.unwrap_or_else(|| Value::number(Linear::unknown((Place::Slot(0), index)))))
            }
            _ => Some(Value::number(Linear::constant(immediate(&instruction, operand)?))),
        }
    }

    fn register(&mut self, register: Register, index: usize) -> Option<Value<'a>> {
        if register == Register::None {
            return Some(Value::default());
        }
        Some(self.value(Place::Register(general(register)?.0), index))
    }

    /// The address that an instruction's memory operand names.
    fn address(&mut self, index: usize) -> Option<Value<'a>> {
        let instruction = self.graph.code[index];
        let displacement = instruction.memory_displacement64().cast_signed();
        if matches!(instruction.memory_segment(), Register::FS | Register::GS) {
            return None;
        }
        if instruction.is_ip_rel_memory_operand() {
            return Some(Value::at(Target::Image, displacement, Linear::unknown((Place::Slot(0), index))));
        }
        let scaled = self.register(instruction.memory_index(), index)?.times(instruction.memory_index_scale().into());
        let base = self.register(instruction.memory_base(), index)?;
        Some(base.plus(&scaled).plus(&Value::number(Linear::constant(displacement))))
    }

    /// The address of the data that an instruction reads or writes, if there is just one.
    fn touched(&mut self, index: usize) -> Option<Value<'a>> {
        let instruction = self.graph.code[index];
        let is_memory = |kind: &OpKind| matches!(kind, OpKind::Memory | OpKind::MemorySegRSI | OpKind::MemoryESRDI);
        match instruction.op_kinds().filter(is_memory).collect::<Vec<_>>()[..] {
            _ if matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop) => None,
            [OpKind::Memory] => self.address(index),
            [OpKind::MemorySegRSI] => self.register(Register::RSI, index),
            [OpKind::MemoryESRDI] => self.register(Register::RDI, index),
            _ => None,
        }
    }

    /// The eight bytes that an instruction loads.
    fn loaded(&mut self, index: usize) -> Option<Value<'a>> {
        let address = self.address(index)?;
        let mut value = Value::number(Linear::unknown((Place::Slot(0), index)));
        for pointer in &address.pointers {
            match (&pointer.target, pointer.offset.exact()) {
                (Target::Stack, Some(slot)) => {
                    value = self.value(Place::Slot(slot), index);
                    value.learn(self.locals.in_slot(slot, index));
                    return Some(value);
                }
                (Target::Image, Some(slot)) => {
                    if let Some(global) =
                        self.symbols.image.slot_target(FileAddr(slot.cast_unsigned())).filter(|_| self.is_got(slot))
                    {
                        return Some(Value::at(Target::Image, global.0.cast_signed(), value.number));
                    }
                }
                _ => {}
            }
        }
        let reading = self.read(&address, index, 8)?;
        value.learn([Pointer::to(reading.part.pointee?, reading.name + "[]", true, 0)]);
        Some(value)
    }

    /// A variable's relocation gives only its first value, while that of a slot outside the data holds for good.
    fn is_got(&self, slot: i64) -> bool {
        !self.symbols.image.data_ranges().iter().any(|data| data.contains(&FileAddr(slot.cast_unsigned())))
    }

    fn returned(&self, call: &Instruction) -> Option<Vec<Pointer<'a>>> {
        let callee = self.symbols.dwarf()?.function_at(self.symbols.image.branch_target(call)?.0)?;
        let pointee = self.types.describe(&self.types.result(&callee)?, 0..8)?.pointee?;
        Some(vec![Pointer::to(pointee, format!("*{}()", callee.name()?), false, 0)])
    }

    /// In an image that is linked for one address, a plain number may point to a global.
    fn pointers(&self, address: &Value<'a>) -> Vec<Pointer<'a>> {
        let mut pointers = address.pointers.clone();
        let image = &self.symbols.image;
        if image.is_fixed() && image.span().contains(&FileAddr(address.number.constant.cast_unsigned())) {
            pointers.push(Pointer { target: Target::Image, offset: address.number.clone() });
        }
        pointers
    }

    /// The constant in `b[i - 1]` points just before `b`, so an indexed address is also read one element further on.
    /// If the two readings are different arrays, either may be the true one.
    fn read(&self, address: &Value<'a>, index: usize, size: u64) -> Option<Reading<'a>> {
        let pointers = self.pointers(address);
        let here = self.read_any(pointers.iter().cloned(), index, size);
        let further = pointers.iter().filter_map(|pointer| {
            Some(pointer.moved(&Linear::constant(pointer.offset.strides().min()?.cast_signed())))
        });
        match (here, self.read_any(further, index, size)) {
            (Some(here), Some(further)) if here.is_rival(&further) => None,
            (here, further) => here.or(further),
        }
    }

    fn read_any(&self, pointers: impl Iterator<Item = Pointer<'a>>, index: usize, size: u64) -> Option<Reading<'a>> {
        let pointers = pointers.flat_map(|pointer| match pointer.target {
            Target::Stack => self.locals.on_stack(&pointer.offset, index),
            _ => vec![pointer],
        });
        let readings = pointers.filter_map(|Pointer { target, offset }| match target {
            Target::Object(object) => Reading::of_object(&object, &offset, size, self.types),
            _ => {
                let (variable, start, room) = self.symbols.variable_at(FileAddr(offset.constant.cast_unsigned()))?;
                let types = Types::new(variable.unit.language(), self.fuel);
                Reading::of_global(&variable, start, &offset, size.min(room), types)
            }
        });
        Reading::best(readings.collect())
    }
}
