//! Finds a PMU event whose samples carry a data address: Intel PEBS or AMD IBS.
//!
//! The kernel describes each PMU in sysfs: its type number, named events such as `event=0xd0,umask=0x82`,
//! and for each term the bits that it fills, such as `config:8-15`.

use std::fs;
use std::path::Path;

use perf_event_open_sys::bindings::{self, perf_event_attr};

pub const DEVICES: &str = "/sys/bus/event_source/devices";

/// A PMU counts every process on a CPU, so the period keeps it to some tens of interrupts a second.
const PERIOD: u64 = 0x300_0000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub name: &'static str,
    pub kind: u32,
    pub config: [u64; 3],
    pub period: u64,
    pub precise: u8,
    /// IBS cannot leave the kernel out; the BPF program drops those samples.
    pub user_only: bool,
}

/// The best source that the PMUs under `devices` offer.
pub fn discover(devices: &Path) -> Option<Source> {
    let text = |path: String| fs::read_to_string(devices.join(path)).ok().map(|text| text.trim().to_owned());
    let kind = |pmu: &str| text(format!("{pmu}/type"))?.parse().ok();
    // Every race has a write in it, so stores are what is sampled.
    let pebs = ["cpu", "cpu_core"].into_iter().find_map(|pmu| {
        let precise = text(format!("{pmu}/caps/max_precise"))?.parse::<u8>().ok().filter(|&level| level >= 2)?;
        let config = encode(&text(format!("{pmu}/events/mem-stores"))?, |term| text(format!("{pmu}/format/{term}")))?;
        Some(Source {
            name: "Intel PEBS",
            kind: kind(pmu)?,
            config,
            period: PERIOD / 4,
            precise: precise.min(2),
            user_only: true,
        })
    });
    let ibs = |kind| Source { name: "AMD IBS", kind, config: [0; 3], period: PERIOD, precise: 0, user_only: false };
    pebs.or_else(|| kind("ibs_op").map(ibs))
}

/// Packs an event's terms into `config`, `config1` and `config2`.
fn encode(event: &str, format: impl Fn(&str) -> Option<String>) -> Option<[u64; 3]> {
    let mut config = [0; 3];
    for term in event.split(',') {
        let (name, value) = term.split_once('=').unwrap_or((term, "1"));
        let mut value =
            value.strip_prefix("0x").map_or_else(|| value.parse(), |hex| u64::from_str_radix(hex, 16)).ok()?;
        let format = format(name)?;
        let (word, ranges) = format.split_once(':')?;
        let word = &mut config[["config", "config1", "config2"].iter().position(|&name| name == word)?];
        for range in ranges.split(',') {
            for bit in crate::scheduling::numbers_in(range)? {
                *word |= (value & 1).checked_shl(bit as u32)?;
                value >>= 1;
            }
        }
    }
    Some(config)
}

impl Source {
    pub(crate) fn attributes(&self) -> perf_event_attr {
        let mut attributes = perf_event_attr { type_: self.kind, config: self.config[0], ..Default::default() };
        attributes.__bindgen_anon_3.config1 = self.config[1];
        attributes.__bindgen_anon_4.config2 = self.config[2];
        attributes.__bindgen_anon_1.sample_period = self.period;
        // Without this the kernel gathers PEBS records in bulk, and writes them out past the BPF program.
        attributes.__bindgen_anon_2.wakeup_events = 1;
        attributes.sample_type = (bindings::PERF_SAMPLE_IP | bindings::PERF_SAMPLE_ADDR).into();
        attributes.set_precise_ip(self.precise.into());
        attributes.set_exclude_kernel(self.user_only.into());
        attributes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn devices(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        root
    }

    fn intel(max_precise: &str) -> tempfile::TempDir {
        devices(&[
            ("cpu/type", "4"),
            ("cpu/caps/max_precise", max_precise),
            ("cpu/events/mem-stores", "event=0xd0,umask=0x82"),
            ("cpu/format/event", "config:0-7"),
            ("cpu/format/umask", "config:8-15"),
        ])
    }

    #[test]
    fn intel_samples_retired_stores_precisely() {
        let attributes = discover(intel("3").path()).unwrap().attributes();
        assert_eq!((attributes.type_, attributes.config), (4, 0x82d0));
        assert_eq!((attributes.precise_ip(), attributes.exclude_kernel()), (2, 1));
        // SAFETY: both members of the union are a `u32`.
        assert_eq!(unsafe { attributes.__bindgen_anon_2.wakeup_events }, 1);
        assert_ne!(attributes.sample_type & u64::from(bindings::PERF_SAMPLE_ADDR), 0);
    }

    #[test]
    fn a_guest_without_pebs_has_no_source() {
        assert_eq!(discover(intel("0").path()), None);
    }

    #[test]
    fn ibs_gets_no_filter_and_a_period_that_it_can_count() {
        let source = discover(devices(&[("ibs_op/type", "11")]).path()).unwrap();
        assert_eq!((source.kind, source.attributes().exclude_kernel()), (11, 0));
        assert!(source.period.is_multiple_of(16) && source.period < 1 << 27);
    }

    #[test]
    fn terms_are_spread_over_split_ranges_and_words() {
        let format = |term: &str| Some(if term == "event" { "config:0-7,32-35" } else { "config1:0-15" }.to_owned());
        assert_eq!(encode("event=0x1c2,ldlat=3", format), Some([0x1_0000_00c2, 3, 0]));
    }
}
