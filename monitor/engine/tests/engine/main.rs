//! The engine on made-up observations, with no kernel.

mod ledger;
mod locks;
mod search;
mod triage;

use racewatch_model::report::Action;
use racewatch_model::{Access, FileAddr, Form, Length, ModuleId, Operand, Reg, Site};

fn access(address: u64, action: Action, form: Form) -> Access {
    let operand = Operand::at(Some(Reg::RDI), 0, Length::Bytes(8));
    let site = Site { module: ModuleId(0), address: FileAddr(address) };
    Access { site, action, operand, form, stored: None, next: Some(FileAddr(address + 4)) }
}
