//! Makes a prepared change while every thread is stopped.
//!
//! The steps are ordered so that the target is sound after each write: racewatch may be killed between any two.

use std::collections::BTreeSet;

use libc::user_regs_struct;
use racewatch_model::{FileAddr, Mapping};
use racewatch_probe::Process;

use super::block::{Block, HEADER_BYTES};
use super::change::Change;
use super::contexts::{self, Saved};
use super::inject::{self, Syscall};
use super::seccomp;
use super::target::{self, Memory};
use super::tracer::Tracee;
use crate::patch::Patch;
use crate::runtime::{self, MEMORY_BYTES};
use crate::{Error, PAGE};

struct Commit<'a> {
    change: &'a Change,
    threads: &'a mut [Tracee],
    memory: Memory,
}

/// Returns whether an old block had to stay because a thread is still in it.
pub fn commit(process: &Process, threads: &mut [Tracee], change: &Change) -> Result<bool, Error> {
    let living = threads.first().ok_or(Error::Exited)?.tid;
    process.look_through(living);
    let mappings = target::mappings(process)?;
    let code = |mappings: &[Mapping]| mappings.iter().filter(|it| it.executable).cloned().collect::<Vec<_>>();
    let overlaps = |call: &Syscall| {
        let [at, bytes, ..] = call.arguments;
        mappings.iter().map(target::range).any(|taken| taken.start < at + bytes && at < taken.end)
    };
    let mut commit = Commit { change, threads, memory: Memory::open(living)? };
    let allocations = commit.allocations();
    if code(&mappings) != code(&change.before.mappings) || allocations.iter().any(overlaps) {
        return Err(Error::Restless);
    }
    commit.check_code()?;
    commit.allocate(&allocations)?;

    let mut buffer = Vec::new();
    let stacks = commit.threads.iter().map(|it| contexts::saved_ips(process, &mappings, it.regs.rsp, &mut buffer));
    let saved: Vec<Saved> = stacks.flatten().collect();
    let switches = commit.switch_off()?;
    for block in change.before.blocks.iter().rev() {
        commit.replace(&block.manifest.patches, |patch| (&patch.patched, &patch.original))?;
    }
    commit.forward(&saved)?;
    commit.replace(&change.patches, |patch| (&patch.original, &patch.patched))?;
    for (memory, switch) in switches {
        commit.memory.write(memory, &switch.to_le_bytes())?;
    }
    commit.collect(&saved)
}

impl Commit<'_> {
    fn check_code(&self) -> Result<(), Error> {
        for expected in &self.change.expected {
            let mut now = self.memory.read(expected.at, expected.bytes.len())?;
            for patch in self.change.before.blocks.iter().rev().flat_map(|block| &block.manifest.patches) {
                exchange(&mut now, patch.at.wrapping_sub(expected.at), (&patch.patched, &patch.original));
            }
            if let Some(offset) = now.iter().zip(&expected.bytes).position(|(now, then)| now != then) {
                let at = FileAddr(expected.address.0 + offset as u64);
                return Err(Error::ChangedCode { module: expected.module.clone(), at });
            }
        }
        Ok(())
    }

    fn allocations(&self) -> Vec<Syscall> {
        let locks = self.change.fresh.iter().flat_map(|&at| {
            [
                Syscall::map(at, MEMORY_BYTES, libc::PROT_READ | libc::PROT_WRITE),
                Syscall::wipe_on_fork(at, MEMORY_BYTES),
            ]
        });
        let size = |bytes: &Vec<u8>| (bytes.len() as u64).next_multiple_of(PAGE);
        let code = self
            .change
            .blocks
            .iter()
            .map(|(at, bytes)| Syscall::map(*at, size(bytes), libc::PROT_READ | libc::PROT_EXEC));
        code.chain(locks).collect()
    }

    /// Makes `calls` if every thread may make them, and those in `later`.
    fn call(&mut self, calls: &[Syscall], later: &[Syscall]) -> Result<(), Error> {
        let slack = self.change.slack.ok_or(Error::NoRoom("the few instructions that map a guard"))?;
        let all = [calls, later].concat();
        let mut filtered = self.threads.iter().filter(|thread| self.change.filtered.contains(&thread.tid));
        filtered.try_for_each(|thread| seccomp::check(thread, &all, slack))?;
        inject::run_all(self.threads, &self.memory, slack, calls)
    }

    fn allocate(&mut self, allocations: &[Syscall]) -> Result<(), Error> {
        let Some(guard) = self.change.guards.first() else { return Ok(()) };
        self.call(allocations, &Syscall::futexes(guard.memory))?;
        for (at, bytes) in &self.change.blocks {
            // The header makes it a block, so it comes last.
            let (header, body) = bytes.split_at(HEADER_BYTES as usize);
            self.memory.write(at + HEADER_BYTES, body)?;
            self.memory.write(*at, header)?;
        }
        Ok(())
    }

    /// Half of a guard would take locks and never release them. Returns the switches of the new guards, as they are to be.
    fn switch_off(&self) -> Result<Vec<(u64, u64)>, Error> {
        let mut switches = Vec::new();
        for guard in &self.change.guards {
            let gave_up = self.memory.read(guard.memory, 8)? == runtime::GAVE_UP.to_le_bytes();
            switches.push((guard.memory, if gave_up { runtime::GAVE_UP } else { runtime::ON }));
        }
        for guard in self.change.before.installed.iter().chain(&self.change.guards) {
            self.memory.write(guard.memory, &runtime::OFF.to_le_bytes())?;
        }
        Ok(switches)
    }

    /// Each page is changed in one write.
    fn replace(&self, patches: &[Patch], direction: fn(&Patch) -> (&[u8], &[u8])) -> Result<(), Error> {
        for page in patches.iter().map(|patch| patch.at / PAGE * PAGE).collect::<BTreeSet<_>>() {
            let before = self.memory.read(page, PAGE as usize)?;
            let mut after = before.clone();
            patches.iter().for_each(|patch| exchange(&mut after, patch.at.wrapping_sub(page), direction(patch)));
            if after != before {
                self.memory.write(page, &after)?;
            }
        }
        Ok(())
    }

    fn exit_target(&self, exit: u64) -> Result<u64, Error> {
        let displacement = self.memory.read(exit, 4)?;
        Ok((exit + 4).wrapping_add_signed(i32::from_le_bytes(displacement.as_chunks().0[0]).into()))
    }

    /// Sends whatever would go on at an instruction that is about to be moved to its copy instead.
    fn forward(&mut self, saved: &[Saved]) -> Result<(), Error> {
        let forwards = &self.change.forwards;
        for thread in self.threads.iter_mut() {
            if let Some(&rip) = forwards.get(&thread.regs.rip) {
                thread.set_regs(user_regs_struct { rip, ..thread.regs })?;
            }
        }
        for Saved { slot, ip } in saved {
            forwards.get(ip).map_or(Ok(()), |copy| self.memory.write(*slot, &copy.to_le_bytes()))?;
        }
        for &exit in self.change.before.blocks.iter().flat_map(|block| &block.manifest.exits) {
            if let Some(copy) = forwards.get(&self.exit_target(exit)?) {
                let displacement = i32::try_from(copy.wrapping_sub(exit + 4) as i64);
                let displacement = displacement.map_err(|_| Error::NoRoom("a guard's code near that of the last"))?;
                self.memory.write(exit, &displacement.to_le_bytes())?;
            }
        }
        Ok(())
    }

    /// Unmaps the old blocks that no thread can come to any more, and then the locks that no block uses.
    fn collect(&mut self, saved: &[Saved]) -> Result<bool, Error> {
        let change = self.change;
        let mut ips: Vec<u64> = self.threads.iter().map(|it| it.regs.rip).chain(saved.iter().map(|it| it.ip)).collect();
        let (mut kept, mut unused): (Vec<&Block>, Vec<&Block>) = Default::default();
        for block in &change.before.blocks {
            if ips.iter().any(|ip| block.range.contains(ip)) {
                block.manifest.exits.iter().try_for_each(|&exit| self.exit_target(exit).map(|ip| ips.push(ip)))?;
                kept.push(block);
            } else {
                unused.push(block);
            }
        }
        let memory = |blocks: &[&Block]| -> BTreeSet<u64> {
            blocks.iter().flat_map(|block| &block.manifest.guards).map(|guard| guard.memory).collect()
        };
        let mut locks = &memory(&unused) - &memory(&kept);
        locks.retain(|&at| change.guards.iter().all(|guard| guard.memory != at));
        let blocks = unused.iter().map(|block| Syscall::unmap(block.range.start, block.range.end - block.range.start));
        let calls: Vec<_> = blocks.chain(locks.into_iter().map(|at| Syscall::unmap(at, MEMORY_BYTES))).collect();
        // The change has been made, and what cannot be unmapped now does no harm.
        Ok(!calls.is_empty() && matches!(self.call(&calls, &[]), Err(Error::Restless)) || !kept.is_empty())
    }
}

/// Puts the second of `bytes` at `offset`, if the first is there.
fn exchange(code: &mut [u8], offset: u64, (from, to): (&[u8], &[u8])) {
    let place = code.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..from.len()));
    if let Some(place) = place.filter(|place| *place == from) {
        place.copy_from_slice(to);
    }
}
