//! Lines of source text. racewatch runs as root and a binary can name any file, so little is shown.

use std::collections::HashMap;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use crate::{DebugSearch, names, root};

const EXTENSIONS: &[&str] = &[
    "c", "h", "cc", "cpp", "cxx", "c++", "hh", "hpp", "hxx", "h++", "inl", "ipp", "tcc", "tpp", "rs", "go", "s", "zig",
];
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_LINE_CHARS: usize = 200;
const MAX_CACHED: usize = 4096;

#[derive(Default)]
pub(crate) struct SourceLines(Mutex<HashMap<(String, u32), Option<String>>>);

impl SourceLines {
    pub fn get(&self, search: &DebugSearch, binary: &Path, file: &str, line: u32) -> Option<String> {
        let mut cache = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.entry((file.to_owned(), line)).or_insert_with(|| read(search, binary, Path::new(file), line)).clone()
    }
}

fn read(search: &DebugSearch, binary: &Path, path: &Path, line: u32) -> Option<String> {
    let extension = path.extension()?.to_str()?.to_ascii_lowercase();
    if !EXTENSIONS.contains(&extension.as_str()) {
        return None;
    }
    let file = root::open_for(search.user.or(search.binary.as_ref().map(MetadataExt::uid)), &search.root, path)?;
    let built = search.binary.clone().or_else(|| root::open(&search.root, binary)?.metadata().ok())?.modified().ok()?;
    let facts = file.metadata().ok()?;
    if facts.modified().ok()? > built {
        return None;
    }
    let mut bytes = Vec::new();
    file.take(facts.len().min(MAX_FILE_BYTES)).read_to_end(&mut bytes).ok()?;
    let text = names::from_bytes(bytes.split(|byte| *byte == b'\n').nth(line.checked_sub(1)? as usize)?);
    let text = text.trim_start_matches('\u{feff}').trim();
    let cut = if text.chars().count() > MAX_LINE_CHARS { "…" } else { "" };
    (!text.is_empty()).then(|| text.chars().take(MAX_LINE_CHARS).chain(cut.chars()).collect())
}
