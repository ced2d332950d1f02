//! Where a report goes. It is opened before any work is done, so that a bad path costs nothing.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result};
use racewatch_model::report::Report;
use racewatch_report::{html, json, sarif, text};

use crate::cli::{Format, ReportOptions};

pub enum Output {
    Stdout,
    Stderr,
    /// A device, a pipe or a link.
    InPlace(File),
    /// A regular file, which is replaced in one step: a reader sees the old report or the new, never a part.
    Replacing(PathBuf),
}

fn beside(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    tempfile::Builder::new().prefix(".racewatch").make_in(folder, |path| File::create_new(path))
}

/// Another user's link may lead only to that user's own file, or it could aim root's report at any.
fn in_place(path: &Path, owner: u32) -> io::Result<File> {
    let is_trusted = [0, rustix::process::geteuid().as_raw()].contains(&owner);
    let file = OpenOptions::new().write(true).create(is_trusted).truncate(false).open(path)?;
    if is_trusted || file.metadata()?.uid() == owner {
        Ok(file)
    } else {
        Err(io::Error::other("it is another user's link to a file that is not theirs"))
    }
}

impl Output {
    pub fn open(path: Option<&Path>, default: Self) -> Result<Self> {
        let Some(path) = path else { return Ok(default) };
        let opened = match fs::symlink_metadata(path) {
            Ok(metadata) if !metadata.is_file() => in_place(path, metadata.uid()).map(Self::of_file),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ if path.as_os_str().as_encoded_bytes().ends_with(b"/") => Err(io::ErrorKind::IsADirectory.into()),
            _ => beside(path).map(|_| Self::Replacing(path.to_owned())),
        };
        opened.with_context(|| {
            format!("cannot write to {}; name a file in a writable folder with --output", path.display())
        })
    }

    /// `/dev/stdout` may lead to a log, which must be written on and not over.
    fn of_file(file: File) -> Self {
        let identity = |file: BorrowedFd| {
            let status = rustix::fs::fstat(file).ok()?;
            rustix::fs::FileType::from_raw_mode(status.st_mode).is_file().then_some((status.st_dev, status.st_ino))
        };
        match identity(file.as_fd()) {
            own @ Some(_) if own == identity(io::stdout().as_fd()) => Self::Stdout,
            own @ Some(_) if own == identity(io::stderr().as_fd()) => Self::Stderr,
            _ => Self::InPlace(file),
        }
    }

    pub fn is_terminal(&self) -> bool {
        match self {
            Self::Stdout => io::stdout().is_terminal(),
            Self::Stderr => io::stderr().is_terminal(),
            _ => false,
        }
    }

    pub fn style(&self, benign: bool) -> text::Style {
        let choice = match self {
            Self::Stdout => AutoStream::choice(&io::stdout()),
            Self::Stderr => AutoStream::choice(&io::stderr()),
            _ => ColorChoice::Never,
        };
        text::Style { colour: choice != ColorChoice::Never, benign }
    }

    pub fn render(&self, report: &Report, options: &ReportOptions) -> String {
        match options.format {
            Format::Text => text::report(report, self.style(options.benign)),
            Format::Json => json::write(report),
            Format::Sarif => sarif::render(report),
            Format::Html => {
                let title = report.targets.first().map_or("Report", |target| &target.executable);
                html::render(&html::Page { title, report, history: &[] })
            }
        }
    }

    /// If the text cannot be written it goes to stderr, so that the work behind it is not lost.
    pub fn write(&mut self, text: &str) -> Result<()> {
        match self.try_write(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                let _ = io::stderr().write_all(text.as_bytes());
                Err(error).context("cannot write the output, so it is printed above")
            }
            _ => Ok(()),
        }
    }

    fn try_write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            Self::Stderr => io::stderr().write_all(bytes),
            Self::InPlace(file) => {
                if file.metadata()?.is_file() {
                    file.set_len(0)?;
                }
                file.write_all(bytes)
            }
            Self::Replacing(path) => {
                let mut file = beside(path)?;
                if let Some(old) = fs::symlink_metadata(&path).ok().filter(Metadata::is_file) {
                    let kept = if old.uid() == file.as_file().metadata()?.uid() { 0o777 } else { 0o644 };
                    file.as_file().set_permissions(Permissions::from_mode(old.mode() & kept))?;
                }
                file.write_all(bytes)?;
                file.persist(path).map(drop).map_err(io::Error::from)
            }
        }
    }
}
