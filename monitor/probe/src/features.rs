//! What racewatch works without, but works better with. Each is tried for real.

use std::path::Path;
use std::time::{Duration, Instant};

use racewatch_model::{FEATURES, Pid};
use rustix::thread::CapabilitySet;

use crate::{Error, Kernel, Record, pmu};

const SAMPLE_PATIENCE: Duration = Duration::from_secs(2);

pub struct Feature {
    pub name: &'static str,
    pub is_present: bool,
    /// What it gives, or else what is lost and how to get it.
    pub meaning: String,
}

pub fn features(kernel: &mut Kernel) -> Result<[Feature; 4], Error> {
    let feature = |name, is_present, with: &str, without: &str| Feature {
        name,
        is_present,
        meaning: if is_present { with } else { without }.to_owned(),
    };
    let source = pmu::discover(Path::new(pmu::DEVICES)).filter(|source| kernel.open_pmu(source));
    let capabilities = rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let [shared_fuse, clock_samples, pmu_samples, other_users] = FEATURES;
    Ok([
        feature(
            shared_fuse,
            kernel.calibration.shared_fuse,
            "fuses bound the traps of a watch in total",
            "fuses bound the traps of a watch for each thread; Linux 6.10 or later bounds them in total",
        ),
        feature(
            clock_samples,
            takes_samples(kernel)?,
            "timer interrupts sample the target",
            "no sample arrived, so the search is slower; boot without highres=off and nohz_full",
        ),
        feature(
            pmu_samples,
            source.is_some(),
            &format!("{} samples data addresses", source.map_or("", |source| source.name)),
            "no PMU with data addresses (Intel PEBS or AMD IBS), as in most virtual machines; clock samples stand in",
        ),
        feature(
            other_users,
            capabilities.contains(CapabilitySet::SYS_PTRACE),
            "the memory of other users' processes can be read",
            "only this user's processes can be watched; for others run as root or add CAP_SYS_PTRACE",
        ),
    ])
}

/// Keeps a CPU busy until the scheduler's tick samples this very process.
fn takes_samples(kernel: &Kernel) -> Result<bool, Error> {
    let (us, began) = (Pid(std::process::id()), Instant::now());
    kernel.follow(us)?;
    kernel.want_samples(1);
    let mut records =
        std::iter::repeat_with(|| kernel.records()).take_while(|_| began.elapsed() < SAMPLE_PATIENCE).flatten();
    let arrived = records.any(|record| matches!(record, Record::Sample(_)));
    kernel.forget(us);
    Ok(arrived)
}
