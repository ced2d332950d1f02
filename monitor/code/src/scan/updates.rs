//! Finds a load whose value is changed in registers and stored back to the same place.

use iced_x86::Mnemonic as M;
use racewatch_model::report::Action;

use super::effects::{Effects, Operand, RegisterSet};
use super::{Place, StaticSite};

/// How many bytes of code may lie between the load and the store.
const MAX_CHAIN_BYTES: u64 = 128;

/// The load that a register's value comes from.
#[derive(Clone, Copy)]
struct Origin {
    /// The load's position among the function's sites.
    site: usize,
    /// `None` once one of its registers has been overwritten.
    operand: Option<Operand>,
    changed: bool,
}

/// A register keeps two origins, for in `total += item.size` either operand may be loaded first.
type Origins = [Option<Origin>; 2];

#[derive(Default)]
pub(super) struct Updates {
    registers: [Origins; 32],
    /// The registers that have an origin.
    live: RegisterSet,
}

impl Updates {
    /// Takes in the next instruction, whose own sites are `sites[first..]`.
    pub fn follow(&mut self, effects: &Effects, sites: &mut [StaticSite], first: usize) {
        let site = sites.get(first).copied();
        if site.is_none() && self.live.is_empty() {
            return;
        }
        let operand = effects.accesses().next().map(|access| access.operand);
        let inputs = effects.inputs.iter().flat_map(|number| self.registers[number]).flatten();

        if let Some(store) = site.filter(|site| site.action == Action::Write) {
            for origin in inputs.clone().filter(|origin| origin.changed) {
                let load = sites[origin.site];
                let same =
                    load.place == store.place && (matches!(load.place, Place::Global(_)) || origin.operand == operand);
                if same && load.address.0.abs_diff(store.address.0) <= MAX_CHAIN_BYTES {
                    (sites[origin.site].update, sites[first].update) = (true, true);
                }
            }
        }

        let changes = !is_move(effects.instruction.mnemonic());
        let loaded =
            site.filter(|site| site.action == Action::Read).map(|_| Origin { site: first, operand, changed: false });
        let mut sources =
            loaded.into_iter().chain(inputs).map(|origin| Origin { changed: origin.changed || changes, ..origin });
        let result =
            if effects.instruction.mnemonic() == M::Call { [None; 2] } else { [sources.next(), sources.next()] };
        self.write(effects, result);
    }

    fn write(&mut self, effects: &Effects, result: Origins) {
        if !effects.falls_through() {
            *self = Self::default();
            return;
        }
        for number in effects.outputs.iter() {
            self.registers[number] = result;
            self.live.set(number, result[0].is_some());
        }
        for number in self.live.iter() {
            for origin in self.registers[number].iter_mut().flatten() {
                origin.operand.take_if(|operand| operand.registers().overlaps(effects.outputs));
            }
        }
    }
}

fn is_move(mnemonic: M) -> bool {
    matches!(mnemonic, M::Mov | M::Movzx | M::Movsx | M::Movsxd | M::Movd | M::Movq | M::Movss | M::Movsd)
        || matches!(mnemonic, M::Movaps | M::Movapd | M::Movups | M::Movupd | M::Movdqa | M::Movdqu)
        || matches!(mnemonic, M::Vmovaps | M::Vmovups | M::Vmovdqa | M::Vmovdqu | M::Vmovss | M::Vmovsd)
}
