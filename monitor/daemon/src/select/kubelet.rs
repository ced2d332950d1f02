//! The names of pods and containers. The kubelet puts them in the names of its log files, so the daemon needs no
//! access to the API server or the runtime's socket.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    /// From UID to `namespace/name`.
    pub(super) pods: BTreeMap<String, String>,
    /// From id to name.
    pub(super) containers: BTreeMap<String, String>,
}

impl Names {
    pub(super) fn read(log_dir: &Path) -> Self {
        let list = |folder| {
            let entries = fs::read_dir(log_dir.join(folder)).into_iter().flatten().flatten();
            entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect::<Vec<_>>()
        };
        Self::parse(&list("pods"), &list("containers"))
    }

    /// From names such as `NAMESPACE_POD_UID` and `POD_NAMESPACE_CONTAINER-ID.log`.
    pub fn parse(pods: &[String], containers: &[String]) -> Self {
        let pod = |file: &String| file.rsplit_once('_').map(|(name, uid)| (uid.into(), name.replacen('_', "/", 1)));
        let container = |file: &String| {
            let (name, id) = file.strip_suffix(".log")?.rsplit_once('_')?.1.rsplit_once('-')?;
            Some((id.into(), name.into()))
        };
        Self {
            pods: pods.iter().filter_map(pod).collect(),
            containers: containers.iter().filter_map(container).collect(),
        }
    }
}
