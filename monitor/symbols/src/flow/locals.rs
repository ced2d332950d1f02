//! What a function's variables say about its registers and its stack.

use racewatch_model::Reg;

use super::graph::Graph;
use super::linear::Linear;
use super::pointer::Pointer;
use crate::dwarf::{Base, Depth, Local};
use crate::limits::Fuel;
use crate::types::Types;

pub(super) struct Locals<'a, 'f> {
    all: Vec<Local<'a>>,
    graph: &'f Graph,
    types: Types<'f>,
    fuel: &'f Fuel,
}

impl<'a, 'f> Locals<'a, 'f> {
    pub fn new(all: Vec<Local<'a>>, graph: &'f Graph, types: Types<'f>, fuel: &'f Fuel) -> Self {
        Self { all, graph, types, fuel }
    }

    fn iter(&self) -> impl Iterator<Item = &Local<'a>> {
        self.fuel.burn(self.all.len() / 16).map_or(&[][..], |()| &self.all).iter()
    }

    /// Where `reg` points, by the variables that are in it, or behind it, at any of these addresses.
    pub fn in_register(&self, reg: Reg, mut addresses: Vec<u64>) -> Vec<Pointer<'a>> {
        addresses.sort_unstable();
        let is_live = |local: &&Local<'a>| {
            let first = addresses.get(addresses.partition_point(|address| *address < local.range.start));
            first.is_some_and(|address| *address < local.range.end)
        };
        let live = self.iter().filter(|local| local.piece.base == Base::Register(reg)).filter(is_live);
        live.filter_map(|local| self.behind_base(local)).collect()
    }

    pub fn on_entry(&self, reg: Reg) -> Vec<Pointer<'a>> {
        let mut pointers = self.in_register(reg, vec![self.graph.code[self.graph.entry].ip()]);
        let later = self.iter().filter(|local| local.piece.base == Base::Entry(reg));
        pointers.extend(later.filter_map(|local| self.behind_base(local)));
        pointers
    }

    /// Where the base of a variable's location points.
    fn behind_base(&self, local: &Local<'a>) -> Option<Pointer<'a>> {
        let back = Linear::constant(local.piece.displacement.wrapping_neg());
        match local.piece.depth {
            Depth::Value => Some(self.held(local, 0)?.moved(&back)),
            Depth::Address => Some(Self::itself(local)?.moved(&back)),
            Depth::AddressOfAddress => None,
        }
    }

    /// The pointer that is stored `at` bytes into a piece.
    fn held(&self, local: &Local<'a>, at: u64) -> Option<Pointer<'a>> {
        let (ty, end) = (local.variable.type_of()?, at.checked_add(8)?);
        let room = local.piece.size.or_else(|| self.types.size(&ty))?;
        let start = local.piece.offset.checked_add(at).filter(|_| end <= room)?;
        let part = self.types.describe(&ty, start..start.checked_add(8)?)?;
        let (label, declared) = match part.by_type {
            Some(field) => (field + "[]", true),
            None => (format!("*{}{}", local.variable.name()?, part.path), false),
        };
        Some(Pointer::to(part.pointee?, label, declared, 0))
    }

    /// A pointer to a piece. A scalar that is said to be at an address may just be a copy of what is there.
    fn itself(local: &Local<'a>) -> Option<Pointer<'a>> {
        Some(Pointer::to(local.variable.type_of()?, local.variable.name()?, false, local.piece.offset.try_into().ok()?))
    }

    /// The variables on the stack that start at or before `slot`, each with the distance from there.
    fn before_slot(&self, slot: i64, index: usize) -> impl Iterator<Item = (&Local<'a>, u64)> {
        let address = self.graph.code[index].ip();
        self.iter().filter(move |local| local.range.contains(&address)).filter_map(move |local| {
            let base = match local.piece.base {
                Base::Cfa => 0,
                Base::Register(reg) => self.graph.stack_offset(reg, index)?,
                _ => return None,
            };
            Some((local, slot.checked_sub(base.checked_add(local.piece.displacement)?)?.try_into().ok()?))
        })
    }

    /// Where the pointer that is stored in a stack slot points.
    pub fn in_slot(&self, slot: i64, index: usize) -> Vec<Pointer<'a>> {
        let pointers = self.before_slot(slot, index).filter_map(|(local, at)| match local.piece.depth {
            Depth::Address => self.held(local, at),
            Depth::AddressOfAddress if at == 0 => Self::itself(local),
            _ => None,
        });
        pointers.collect()
    }

    /// Turns an address on the stack into pointers to the variables that are there.
    pub fn on_stack(&self, offset: &Linear, index: usize) -> Vec<Pointer<'a>> {
        let stored = self.before_slot(offset.constant, index).filter(|(local, _)| local.piece.depth == Depth::Address);
        let pointers = stored.filter_map(|(local, at)| {
            let ty = local.variable.type_of()?;
            local.piece.size.or_else(|| self.types.size(&ty)).filter(|size| at < *size)?;
            let start = i64::try_from(local.piece.offset.checked_add(at)?).ok()?.checked_sub(offset.constant)?;
            Some(Pointer::to(ty, local.variable.name()?, true, start).moved(offset))
        });
        pointers.collect()
    }
}
