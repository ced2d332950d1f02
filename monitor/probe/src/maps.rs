//! Parses `/proc/PID/maps`, as bytes: a target's paths need not be UTF-8.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use racewatch_model::{Addr, Mapping};

pub(crate) fn parse(text: &[u8]) -> Vec<Mapping> {
    text.split(|&byte| byte == b'\n').filter_map(line).collect()
}

fn line(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let (permissions, offset) = (field()?, field()?);
    let (major, minor) = field()?.split_once(':')?;
    let inode = field()?.parse().ok()?;
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Mapping {
        range: Addr(hex(start)?)..Addr(hex(end)?),
        writable: permissions.contains('w'),
        executable: permissions.contains('x'),
        shared: permissions.contains('s'),
        offset: hex(offset)?,
        device: rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32),
        inode,
        path: OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_odd_paths_and_anonymous_memory() {
        let maps =
            parse(b"1000-3000 r-xp 00002000 fe:01 77     /opt/a b\xff (deleted)\n4000-5000 rw-s 00000000 00:00 0 \n");
        assert_eq!(maps.len(), 2);
        assert_eq!(maps[0].path.as_os_str().as_bytes(), b"/opt/a b\xff");
        assert_eq!((maps[0].range.clone(), maps[0].offset, maps[0].inode), (Addr(0x1000)..Addr(0x3000), 0x2000, 77));
        assert!(maps[0].executable && !maps[0].writable && !maps[0].shared);
        assert!(maps[1].shared && maps[1].writable && maps[1].path.as_os_str().is_empty());
    }
}
