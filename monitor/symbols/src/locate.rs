//! Finds the files that hold a module's debug info. Each is checked against the module before it is believed.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use racewatch_code::Image;
use racewatch_model::BuildId;

use crate::limits::Ledger;
use crate::{debuginfod, root};

const SYSTEM_TREE: &str = "/usr/lib/debug";
const MAX_LINK_BYTES: u64 = 8192;
const MAX_CHECKSUMMED_BYTES: u64 = 4 << 30;

/// Where to look for one module's debug info and source, and how much to spend on it.
#[derive(Clone, Debug)]
pub struct DebugSearch {
    /// The target's root, such as `/proc/PID/root`. Paths that come from the target are resolved inside it.
    pub root: PathBuf,
    /// The target's user, unless that is root. Only files that this user could read are taken from `root`.
    pub user: Option<u32>,
    /// The operator's own folders on the host, flat or with a `.build-id` tree.
    pub debug_dirs: Vec<PathBuf>,
    /// Server URLs. With none, the network is never used.
    pub debuginfod: Vec<String>,
    /// How long a server may take to start answering.
    pub debuginfod_timeout: Duration,
    /// By default the folder that other debuginfod clients use. With none, downloads are not kept.
    pub debuginfod_cache: Option<PathBuf>,
    /// The metadata of the very file that was mapped. Source files are shown only if they are no newer, and with no
    /// `user` its owner stands for one. Without it, they must be world-readable, and no newer than the module's path.
    pub binary: Option<Metadata>,
    /// In bytes: the most that the module's debug info may take, decompressed and indexed.
    pub memory_cap: u64,
}

impl Default for DebugSearch {
    fn default() -> Self {
        Self {
            root: PathBuf::from("/"),
            user: None,
            debug_dirs: Vec::new(),
            debuginfod: Vec::new(),
            debuginfod_timeout: Duration::from_secs(10),
            debuginfod_cache: debuginfod::standard_cache(),
            binary: None,
            memory_cap: 1 << 30,
        }
    }
}

enum Place {
    Target(PathBuf),
    /// Never a path that a target chose freely.
    Host(PathBuf),
}

pub(crate) struct Locator {
    /// As the target sees it.
    pub path: PathBuf,
    pub search: DebugSearch,
    pub ledger: Arc<Ledger>,
}

impl Locator {
    pub fn new(path: &Path, search: DebugSearch) -> Self {
        let ledger = Arc::new(Ledger::new(path.display().to_string(), search.memory_cap));
        Self { path: path.to_owned(), search, ledger }
    }

    /// The module itself or, failing that, its debug file.
    pub fn module(&self, id: &BuildId) -> Option<Image> {
        let places = [Place::Target(self.path.clone())].into_iter().chain(self.by_name(None)).chain(self.by_id(id));
        let found = self.images(places).find(|image| image.build_id() == Some(id));
        found.or_else(|| self.under_any_name(id)).or_else(|| self.download(id))
    }

    pub fn debug_file(&self, module: &Image) -> Option<Image> {
        let link = link(module, ".gnu_debuglink");
        let name = link.as_ref().and_then(|(path, _)| path.file_name());
        let Some(id) = module.build_id() else {
            let expected = u32::from_le_bytes(*link.as_ref()?.1.last_chunk()?);
            let files = self.by_name(name).into_iter().filter_map(|place| self.open(&place));
            let intact = files.filter(|file| checksum(file) == Some(expected));
            return intact.filter_map(|file| Image::open(file).ok()).find(has_dwarf);
        };
        let mut images = self.images(self.by_id(id).into_iter().chain(self.by_name(name))).filter(has_dwarf);
        let mut mismatched = false;
        let found = images.find(|image| {
            mismatched |= image.build_id() != Some(id);
            image.build_id() == Some(id)
        });
        let found = found.or_else(|| self.under_any_name(id)).or_else(|| self.download(id).filter(has_dwarf));
        if found.is_none() && mismatched {
            self.ledger.note("a debug file was found, but it is for another build");
        }
        found
    }

    /// The file into which dwz moved what several debug files share.
    pub fn supplement(&self, debug: &Image) -> Option<Arc<Image>> {
        let (path, id) = link(debug, ".gnu_debugaltlink")?;
        let id = BuildId::from_bytes(&id);
        let in_tree: PathBuf = path.components().skip_while(|part| part.as_os_str() != ".dwz").collect();
        let mut places = vec![Place::Target(self.folder().join(&path))];
        places.extend(self.in_trees(&in_tree).into_iter().chain(self.in_own_folders(&path)).chain(self.by_id(&id)));
        let found = self.images(places).find(|image| image.build_id() == Some(&id)).or_else(|| self.download(&id));
        if found.is_none() {
            self.ledger.note(format!("its shared debug file {} is missing, so some names are too", path.display()));
        }
        found.map(Arc::new)
    }

    /// The `.dwp` file beside the module. Its units carry IDs, which the caller checks.
    pub fn package(&self) -> Option<Image> {
        self.split_files(Path::new(&suffixed(self.path.as_os_str(), ".dwp"))).next()
    }

    pub fn split_files(&self, path: &Path) -> impl Iterator<Item = Image> + use<'_> {
        let beside = path.file_name().map(|name| Place::Target(self.folder().join(name)));
        self.images([Place::Target(path.to_owned())].into_iter().chain(beside).chain(self.in_own_folders(path)))
    }

    /// Builds that users keep are often renamed, so the files in their own folders are also tried one by one.
    fn under_any_name(&self, id: &BuildId) -> Option<Image> {
        let files = self.search.debug_dirs.iter().flat_map(std::fs::read_dir).flatten().flatten();
        self.images(files.map(|file| Place::Host(file.path())))
            .find(|image| image.build_id() == Some(id) && has_dwarf(image))
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    fn by_id(&self, id: &BuildId) -> Vec<Place> {
        let Some((head, tail)) = id.0.split_at_checked(2).filter(|_| is_well_formed(id)) else { return Vec::new() };
        let mut places = self.in_trees(Path::new(&format!(".build-id/{head}/{tail}.debug")));
        places.extend(self.in_own_folders(Path::new(&format!("{}.debug", id.0))));
        let cache = self.search.debuginfod_cache.as_ref().filter(|_| !self.search.debuginfod.is_empty());
        places.extend(cache.map(|cache| Place::Host(debuginfod::cached(cache, id))));
        places
    }

    fn by_name(&self, linked: Option<&OsStr>) -> Vec<Place> {
        let own = self.path.file_name().unwrap_or_default();
        let mut places = Vec::new();
        for name in [linked.map(OsStr::to_owned), Some(suffixed(own, ".debug"))].into_iter().flatten() {
            let beside = self.folder().join(&name);
            places.extend([beside.clone(), self.folder().join(".debug").join(&name)].map(Place::Target));
            places.extend(self.in_trees(beside.strip_prefix("/").unwrap_or(&beside)));
            places.extend(self.in_own_folders(&beside));
        }
        places.extend(self.in_own_folders(&self.path));
        places
    }

    fn in_trees(&self, relative: &Path) -> Vec<Place> {
        if !relative.components().all(|part| matches!(part, Component::Normal(_))) {
            return Vec::new();
        }
        let system = Path::new(SYSTEM_TREE).join(relative);
        let own = self.search.debug_dirs.iter().map(|folder| Place::Host(folder.join(relative)));
        [Place::Target(system.clone()), Place::Host(system)].into_iter().chain(own).collect()
    }

    /// Uses only the last part of `path`.
    fn in_own_folders(&self, path: &Path) -> Vec<Place> {
        self.search.debug_dirs.iter().filter_map(|folder| Some(Place::Host(folder.join(path.file_name()?)))).collect()
    }

    fn open(&self, place: &Place) -> Option<File> {
        match place {
            Place::Target(path) => match self.search.user {
                Some(user) => root::open_for(Some(user), &self.search.root, &root::follow(&self.search.root, path)?),
                None => root::open(&self.search.root, path),
            },
            Place::Host(path) => root::open(Path::new("/"), &std::path::absolute(path).ok()?),
        }
    }

    fn images<P: IntoIterator<Item = Place>>(&self, places: P) -> impl Iterator<Item = Image> + use<'_, P> {
        places.into_iter().filter_map(|place| Image::open(self.open(&place)?).ok())
    }

    fn download(&self, id: &BuildId) -> Option<Image> {
        let DebugSearch { debuginfod: servers, debuginfod_cache: cache, debuginfod_timeout: timeout, .. } =
            &self.search;
        servers.iter().filter(|_| is_well_formed(id)).find_map(|server| {
            // A URL may hold a password, and problems go into reports.
            let shown = server.rsplit('@').next().unwrap_or_default();
            let outcome = debuginfod::download(server, id, cache.as_deref(), *timeout);
            outcome.inspect_err(|cause| self.ledger.note(format!("debuginfod server {shown} failed: {cause}"))).ok()?
        })
    }
}

pub(crate) fn has_dwarf(image: &Image) -> bool {
    image.section_size(".debug_info").is_some_and(|size| size > 0)
}

/// Build IDs go into paths and URLs, and one may come from a report that anyone wrote.
fn is_well_formed(id: &BuildId) -> bool {
    (4..=240).contains(&id.0.len()) && id.0.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn suffixed(name: &OsStr, suffix: &str) -> OsString {
    [name, OsStr::new(suffix)].into_iter().collect()
}

/// The path that starts a link section, and the bytes after it.
fn link(image: &Image, section: &str) -> Option<(PathBuf, Vec<u8>)> {
    image.section_size(section).filter(|size| *size <= MAX_LINK_BYTES)?;
    let (_, bytes) = image.section(section)?;
    let (path, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == 0)?);
    Some((OsStr::from_bytes(path).into(), rest[1..].to_vec()))
}

fn checksum(file: &File) -> Option<u32> {
    let length = file.metadata().ok()?.len().min(MAX_CHECKSUMMED_BYTES);
    let mut reader = BufReader::with_capacity(1 << 16, file.take(length));
    let mut sum = crc32fast::Hasher::new();
    while let bytes @ [_, ..] = reader.fill_buf().ok()? {
        sum.update(bytes);
        let read = bytes.len();
        reader.consume(read);
    }
    Some(sum.finalize())
}
