//! A thread's wait, as the arguments of its system call give it.

use racewatch_model::{Addr, Reg};
use racewatch_probe::ThreadState;

const FUTEX: u64 = 202;
const PRIVATE: u64 = 128;
const COMMAND: u64 = 127;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Wait,
    WaitBitset,
    LockInheriting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Futex {
    pub address: Addr,
    pub operation: Operation,
    pub expected: u32,
    /// No other process can be meant to wake it.
    pub is_private: bool,
    pub ip: u64,
}

impl Futex {
    /// Conditions mostly expect 0, and Rust's parked threads -1.
    pub fn is_likely_lock(&self) -> bool {
        self.operation != Operation::WaitBitset || !matches!(self.expected, 0 | u32::MAX)
    }

    /// None unless the thread sleeps on a futex with no timeout.
    pub fn of(state: &ThreadState) -> Option<Self> {
        let registers = &state.registers;
        let operation = match registers[Reg::RSI] & COMMAND {
            _ if state.call != Some(FUTEX) || registers[Reg::R10] != 0 => return None,
            0 => Operation::Wait,
            9 => Operation::WaitBitset,
            6 | 13 => Operation::LockInheriting,
            _ => return None,
        };
        Some(Self {
            address: Addr(registers[Reg::RDI]),
            operation,
            expected: registers[Reg::RDX] as u32,
            is_private: registers[Reg::RSI] & PRIVATE != 0,
            ip: registers.ip,
        })
    }
}
