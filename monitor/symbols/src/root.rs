//! Opens files by paths that a target chose, without leaving its root, blocking, or waking a device.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};

const MAX_FOLDERS: usize = 256;
const MAX_LINKS: usize = 8;

/// A handle that names a file but cannot read it, so that taking it has no effect on the file.
fn handle(root: impl AsFd, path: &Path, flags: OFlags) -> Option<File> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
    // The kernel asks for another try when anything on the host is renamed while it resolves `..`.
    let mut tries = std::iter::repeat_with(|| rustix::fs::openat2(&root, path, flags, Mode::empty(), resolve)).take(8);
    tries.find(|opened| !matches!(opened, Err(rustix::io::Errno::AGAIN)))?.ok().map(File::from)
}

fn folder(at: impl AsFd, path: &Path) -> Option<File> {
    rustix::fs::openat(at, path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok().map(File::from)
}

fn readable(handle: &File) -> Option<File> {
    handle.metadata().ok().filter(Metadata::is_file)?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(format!("/proc/self/fd/{}", handle.as_raw_fd()), flags, Mode::empty()).ok().map(File::from)
}

/// The regular file at `path`, with `..` and symbolic links resolved as if `root` were `/`.
pub(crate) fn open(root: &Path, path: &Path) -> Option<File> {
    readable(&handle(folder(rustix::fs::CWD, root)?, path, OFlags::empty())?)
}

/// Where `path` leads if it is a link, as those in a `.build-id` tree are.
pub(crate) fn follow(root: &Path, path: &Path) -> Option<PathBuf> {
    let (root, mut path) = (folder(rustix::fs::CWD, root)?, path.to_owned());
    for _ in 0..MAX_LINKS {
        match rustix::fs::readlinkat(handle(&root, &path, OFlags::NOFOLLOW)?, "", Vec::new()) {
            Ok(target) => path = path.parent()?.join(OsStr::from_bytes(target.as_bytes())),
            Err(_) => return Some(path),
        }
    }
    None
}

/// As [`open`], but only a file that `user` owns or that anyone could reach and read. It may not be a link.
pub(crate) fn open_for(user: Option<u32>, root: &Path, path: &Path) -> Option<File> {
    let root = folder(rustix::fs::CWD, root)?;
    let mut parent = handle(&root, path.parent()?, OFlags::DIRECTORY)?;
    let file = handle(&parent, Path::new(path.file_name()?), OFlags::NOFOLLOW)?;
    let facts = file.metadata().ok()?;
    if Some(facts.uid()) == user {
        return readable(&file);
    }
    let top = root.metadata().ok().filter(|_| facts.mode() & 0o004 != 0)?;
    for _ in 0..MAX_FOLDERS {
        let facts = parent.metadata().ok()?;
        if (facts.dev(), facts.ino()) == (top.dev(), top.ino()) {
            return readable(&file);
        }
        if facts.mode() & 0o001 == 0 && Some(facts.uid()) != user {
            return None;
        }
        parent = folder(&parent, Path::new(".."))?;
    }
    None
}
