//! Tests the hardware instead of trusting it, and measures what its use costs on this host.

use std::hint::black_box;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use racewatch_model::{Addr, Aim, FileAddr, ModuleId, Pid, Prices, Probe, Site, Thread, Tid, Watch, WatchId};

use crate::Error;
use crate::armer::Armer;
use crate::bpf::Bpf;
use crate::perf::{Event, Trigger};
use crate::scheduling::now;

const ROUNDS: u32 = 15;
/// Under emulation a register that works can miss a whole trial.
const TRIALS: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Calibration {
    pub prices: Prices,
    /// Whether a watch's traps are bounded in total. On older kernels the bound holds for each thread.
    pub shared_fuse: bool,
}

static WATCHED: AtomicU8 = AtomicU8::new(0);

#[inline(never)]
fn touch() {
    WATCHED.store(1, Relaxed);
}

fn median_time(mut action: impl FnMut()) -> Duration {
    let mut times = [Duration::ZERO; ROUNDS as usize].map(|_| {
        let began = now();
        action();
        now() - began
    });
    times.sort_unstable();
    times[times.len() / 2]
}

/// Watches `touch` in this thread. Returns how often it trapped, and how long a call took.
fn trial(armer: &mut Armer, us: Thread, aim: Aim) -> Result<(u64, Duration), Error> {
    let probes = vec![Probe { aim, threads: vec![us], inherited: Vec::new() }];
    let watch =
        Watch { id: WatchId(u64::MAX), probes, window: Duration::from_secs(60), traps: 2 * ROUNDS, holds: 0, seeds: 0 };
    armer.arm(&watch, &|_, _| Some(0)).map_err(Error::doing("set a hardware watchpoint"))?;
    let time = median_time(black_box(touch));
    let usage = armer.disarm(watch.id).unwrap_or_default();
    match usage.traps {
        0 if usage.refused > 0 => Err(Error::DebugRegistersTaken(us.pid)),
        0 => Err(Error::DeadWatchpoints),
        traps => Ok((traps, time)),
    }
}

fn first_hit(armer: &mut Armer, us: Thread, aim: Aim) -> Result<(u64, Duration), Error> {
    let mut results = (0..TRIALS).map(|_| trial(armer, us, aim));
    results.find(|result| !matches!(result, Err(Error::DeadWatchpoints))).unwrap_or(Err(Error::DeadWatchpoints))
}

pub(crate) fn calibrate(bpf: &Bpf, armer: &mut Armer) -> Result<Calibration, Error> {
    let us = Thread { pid: Pid(std::process::id()), tid: Tid(rustix::thread::gettid().as_raw_pid() as u32) };
    let address = Addr(WATCHED.as_ptr() as u64);
    let open = || Event::breakpoint(us.tid, address, Trigger::Write, false, bpf.trap_handler());

    let code = Site { module: ModuleId(0), address: FileAddr(touch as fn() as usize as u64) };
    armer.handler_decides_fuse = first_hit(armer, us, Aim::Scout(code))?.0 > 1;
    let (_, trap) = first_hit(armer, us, Aim::Data { address, writes_only: true, hold_after: None })?;

    let spare = open().map_err(Error::doing("set a hardware watchpoint"))?;
    // A context switch does to each armed register what enabling and disabling does.
    let toggling = median_time(|| {
        let _ = spare.enable(None);
        spare.disable();
    });
    let calling = median_time(|| (0..2).for_each(|_| spare.disable()));
    let switch = toggling.saturating_sub(calling).max(toggling / 4);
    let inherit = median_time(|| drop(open()));
    Ok(Calibration { prices: Prices { trap, switch, inherit }, shared_fuse: armer.handler_decides_fuse })
}
