//! Bounded reads of a file that may shrink or change at any time.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// No section or table is loaded if it is larger than this, before or after decompression.
pub(crate) const MAX_SECTION_BYTES: u64 = 512 << 20;

/// Longer names are ignored, so that many entries pointing into one endless string cannot take quadratic time.
pub(crate) const MAX_NAME_BYTES: usize = 8192;

pub(crate) enum Source {
    File { file: File, len: u64 },
    Memory(Vec<u8>),
}

impl Source {
    pub fn len(&self) -> u64 {
        match self {
            Self::File { len, .. } => *len,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    /// Exactly `len` bytes. Nothing is allocated for a range that the file does not have.
    pub fn read(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        if len > MAX_SECTION_BYTES || offset.checked_add(len).is_none_or(|end| end > self.len()) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match self {
            Self::File { file, .. } => {
                let mut bytes = vec![0; len as usize];
                file.read_exact_at(&mut bytes, offset)?;
                Ok(bytes)
            }
            Self::Memory(bytes) => Ok(bytes[offset as usize..][..len as usize].to_vec()),
        }
    }
}

/// The NUL-terminated name at `offset` of a string table.
pub(crate) fn name_at(strings: &[u8], offset: u64) -> Option<&str> {
    let rest = strings.get(offset as usize..)?;
    let name = CStr::from_bytes_until_nul(&rest[..rest.len().min(MAX_NAME_BYTES)]).ok()?;
    name.to_str().ok().filter(|name| !name.is_empty())
}

pub(crate) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub(crate) fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}
