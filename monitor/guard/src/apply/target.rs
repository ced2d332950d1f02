//! A process's mappings and memory.

use std::fs::{File, OpenOptions};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use racewatch_code::Image;
use racewatch_model::{Mapping, Tid};
use racewatch_probe::Process;

use crate::code::Module;
use crate::{Error, PAGE};

/// Linux's usual `vm.mmap_min_addr`.
const LOWEST_ADDRESS: u64 = 1 << 16;

/// Writes go past page protections, as a debugger's do. One that stays within a page is made whole or not at all.
pub struct Memory(File);

impl Memory {
    pub fn open(thread: Tid) -> Result<Self, Error> {
        let file = OpenOptions::new().read(true).write(true).open(format!("/proc/{thread}/mem"));
        file.map(Self).map_err(Error::doing(
            "open the process's memory (run as root, or with CAP_SYS_PTRACE and CAP_DAC_OVERRIDE)",
        ))
    }

    pub fn read(&self, at: u64, len: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; len];
        self.0.read_exact_at(&mut bytes, at).map_err(Error::doing("read the process's memory"))?;
        Ok(bytes)
    }

    pub fn write(&self, at: u64, bytes: &[u8]) -> Result<(), Error> {
        self.0.write_all_at(bytes, at).map_err(Error::doing("write to the process's memory"))
    }
}

pub fn range(mapping: &Mapping) -> Range<u64> {
    mapping.range.start.0..mapping.range.end.0
}

pub fn mappings(process: &Process) -> Result<Vec<Mapping>, Error> {
    match process.mappings() {
        Ok(mappings) if !mappings.is_empty() && !process.has_exited() => Ok(mappings),
        Err(error) if !process.has_exited() => Err(Error::doing("read the process's mappings (run as root)")(error)),
        _ => Err(Error::Exited),
    }
}

/// Code that is the process's private copy of a file.
pub fn is_file_code(mapping: &Mapping) -> bool {
    mapping.executable && !mapping.shared && mapping.inode != 0
}

pub fn is_anonymous(mapping: &Mapping) -> bool {
    mapping.inode == 0 && !mapping.shared && mapping.path.as_os_str().is_empty()
}

/// The mapped ELF files, and some executable bytes past the end of the code of one, which nothing uses.
pub fn modules(process: &Process, mappings: &[Mapping], slack_bytes: u64) -> (Vec<Rc<Module>>, Option<u64>) {
    let (mut modules, mut slack) = (Vec::<Rc<Module>>::new(), None);
    for mapping in mappings.iter().filter(|mapping| is_file_code(mapping)) {
        let Some(image) = process.mapped_file(mapping).ok().and_then(|file| Image::open(file).ok()) else { continue };
        let Some(bias) = image.load_bias(mapping.range.start, mapping.offset) else { continue };
        let module = Module::new(image, mapping.path.to_string_lossy().into_owned(), bias);
        // Without a segment of its own, the last page of the code may hold the start of the data, but in a mapping
        // through which nobody reads that.
        let last = mapping.range.end.0 - slack_bytes;
        let ends = module.image.code_ranges().iter().map(|code| module.runtime_address(code.end.0));
        slack = slack.or(ends.max().is_some_and(|end| end <= last && last - end < PAGE).then_some(last));
        if !modules.iter().any(|known| known.bias == bias && known.path == module.path) {
            modules.push(Rc::new(module));
        }
    }
    (modules, slack)
}

/// Finds free addresses.
pub struct Space {
    taken: Vec<Range<u64>>,
}

impl Space {
    pub fn new(mappings: &[Mapping]) -> Self {
        Self { taken: mappings.iter().map(range).collect() }
    }

    /// Takes `bytes` as close to `near` as can be, with a free page on either side. Below is better: the heap grows up
    /// from the program. Above, only the bottom of a gap is used, since the stack grows down into its top.
    pub fn take(&mut self, bytes: u64, near: u64) -> Option<u64> {
        const REACH: u64 = 1 << 30;
        self.taken.sort_by_key(|range| range.start);
        let floors = [LOWEST_ADDRESS].into_iter().chain(self.taken.iter().map(|range| range.end));
        let gaps = floors.zip(&self.taken).map(|(floor, above)| floor..above.start);
        let gaps = gaps.filter(|gap| gap.end.saturating_sub(gap.start) >= bytes + 2 * PAGE);
        let places = gaps.map(|gap| if gap.end <= near { gap.end - PAGE - bytes } else { gap.start + PAGE });
        let at = places.filter(|at| at.abs_diff(near) < REACH).min_by_key(|&at| (at > near, at.abs_diff(near)))?;
        self.taken.push(at..at + bytes);
        Some(at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_near_and_touches_no_mapping() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let mut end = 0;
            let mut mapping = |_| {
                let start = end + PAGE * rng.u64(..40);
                end = start + PAGE * rng.u64(1..1 << 17);
                start..end
            };
            let taken: Vec<_> = (0..8).map(&mut mapping).collect();
            let (bytes, near) = (PAGE * rng.u64(1..30), taken[rng.usize(..8)].start);
            let mut space = Space { taken: taken.clone() };
            let places: Vec<u64> = (0..3).filter_map(|_| space.take(bytes, near)).collect();
            for (index, &at) in places.iter().enumerate() {
                let others = taken.iter().cloned().chain(places[..index].iter().map(|&at| at..at + bytes));
                assert!(others.into_iter().all(|other| other.end < at || at + bytes < other.start));
                assert!(at % PAGE == 0 && at.abs_diff(near) < 1 << 30);
            }
        }
    }
}
