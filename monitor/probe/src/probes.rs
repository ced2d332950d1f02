//! Translates what a probe aims at into a debug register's setting and the entry that the trap handler looks up.

use racewatch_model::{Addr, Aim, Approach, FileAddr, Hold, Length, ModuleId, Reg, Site, Stored};

use crate::bpf::types::{self, probe_kind as Kind, stored_kind};
use crate::perf::Trigger;

const NO_REGISTER: u8 = 16;

#[derive(Clone, Copy)]
pub(crate) struct Setting {
    pub address: Addr,
    pub trigger: Trigger,
    pub entry: types::probe,
}

/// The setting for one process, or None if the process has not loaded the module.
/// A late probe's address is left for its herald to supply.
pub(crate) fn setting(aim: &Aim, bias: &dyn Fn(ModuleId) -> Option<u64>) -> Option<Setting> {
    let locate = |site: Site, address: FileAddr| Some(Addr(address.0.wrapping_add(bias(site.module)?)));
    let entry = |kind: Kind, writes: bool, hold: Hold| types::probe {
        kind: kind.0 as u8,
        writes: writes.into(),
        holds: hold.0,
        ..Default::default()
    };
    let execute = |address, entry| Setting { address, trigger: Trigger::Execute, entry };
    let before = |approach: &Approach, kind, hold| {
        let entry = describe(approach, bias(approach.at.module)?, entry(kind, approach.access.fears_reads(), hold));
        Some(execute(locate(approach.at, approach.at.address)?, entry))
    };
    let data = |address, writes_only, hold_ip: Addr| Setting {
        address,
        trigger: if writes_only { Trigger::Write } else { Trigger::ReadWrite },
        entry: types::probe { hold_ip: hold_ip.0, ..entry(Kind::PROBE_DATA, writes_only, Hold::NEVER) },
    };
    match *aim {
        Aim::Site { approach, hold } => before(&approach, Kind::PROBE_SITE, hold),
        Aim::Herald(approach) => before(&approach, Kind::PROBE_HERALD, Hold::NEVER),
        Aim::Echo { access, .. } => {
            let polls = access.entry().is_some().into();
            Some(execute(
                locate(access.site, access.next?)?,
                types::probe { polls, ..entry(Kind::PROBE_ECHO, access.writes(), Hold::NEVER) },
            ))
        }
        Aim::Scout(site) | Aim::Nesting(site) => {
            Some(execute(locate(site, site.address)?, entry(Kind::PROBE_SCOUT, false, Hold::NEVER)))
        }
        Aim::Late { writes_only } => Some(data(Addr(0), writes_only, Addr(0))),
        Aim::Data { address, writes_only, hold_after } => {
            let hold_ip = hold_after.map_or(Some(Addr(0)), |access| locate(access.site, access.next?))?;
            Some(data(address, writes_only, hold_ip))
        }
    }
}

fn describe(approach: &Approach, bias: u64, entry: types::probe) -> types::probe {
    let operand = approach.operand;
    let number = |reg: Option<Reg>| reg.map_or(NO_REGISTER, |reg| reg.0);
    let (size, length) = match operand.length {
        Length::Bytes(bytes) => (bytes, None),
        Length::In(reg) => (u32::MAX, Some(reg)),
        Length::FirstByte { unless_zero } => (1, unless_zero),
    };
    // Ahead of the store itself, its source register does not hold the value yet.
    let (kind, stored) = match approach.access.stored.filter(|_| approach.at == approach.access.site) {
        Some(Stored::Register(reg)) => (stored_kind::STORED_REGISTER, reg.0.into()),
        Some(Stored::Constant(value)) => (stored_kind::STORED_CONSTANT, value),
        None => (stored_kind::STORED_UNKNOWN, 0),
    };
    types::probe {
        displacement: operand.displacement_at(bias),
        base: number(operand.base),
        scaled: number(operand.index),
        scale: operand.scale,
        thread_local: operand.thread_local.into(),
        length: number(length),
        size,
        stored_kind: kind.0 as u8,
        stored,
        ..entry
    }
}
