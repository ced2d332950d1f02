//! The command's standard streams.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, PipeReader, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::thread::{self, JoinHandle};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streams {
    Kept,
    /// Its output passes through racewatch, to be compared with that of other runs.
    Compared,
    /// Its output is only compared.
    Discarded,
}

impl Streams {
    pub(super) fn connect(self, command: &mut Command) -> io::Result<Option<PipeReader>> {
        if self == Self::Kept {
            return Ok(None);
        }
        let (reader, writer) = io::pipe()?;
        self.connect_check(command);
        command.stdout(writer);
        Ok(Some(reader))
    }

    pub(super) fn connect_check(self, command: &mut Command) {
        if self == Self::Discarded {
            command.stdout(Stdio::null()).stderr(Stdio::null());
        }
    }

    /// Copies the output on as it comes, and gives its digest.
    pub(super) fn digest(self, mut output: PipeReader) -> JoinHandle<u64> {
        thread::spawn(move || {
            let (mut digest, mut buffer) = (DefaultHasher::new(), vec![0; 64 << 10]);
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                digest.write(&buffer[..length]);
                if self == Self::Compared {
                    let _ = io::stdout().write_all(&buffer[..length]).and_then(|()| io::stdout().flush());
                }
            }
            digest.finish()
        })
    }
}

/// Standard input, if it is a file. Every run reads it from the same place.
pub(super) struct Input(Option<(File, u64)>);

impl Input {
    pub fn new() -> Self {
        let file = io::stdin().as_fd().try_clone_to_owned().ok().map(File::from);
        Self(file.and_then(|mut file| file.stream_position().ok().map(|start| (file, start))))
    }

    pub fn rewind(&mut self) {
        if let Some((file, start)) = &mut self.0 {
            let _ = file.seek(SeekFrom::Start(*start));
        }
    }
}
