//! One line of a process's memory map.

use std::ops::Range;
use std::path::PathBuf;

use crate::Addr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<Addr>,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub offset: u64,
    pub device: u64,
    /// 0 for private anonymous memory.
    pub inode: u64,
    /// As the process sees it, or a name such as `[stack]`, or empty.
    pub path: PathBuf,
}
