//! The rules by which a service chooses its processes. Only what the kernel says of a process counts, never its own
//! name or command line.

use std::path::Path;

use serde::Deserialize;
use wildmatch::WildMatch;

use super::Names;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub exe: String,
    /// Its path in each hierarchy, so that cgroup v1, v2 and hybrid hosts name a service alike.
    pub cgroups: Vec<String>,
}

impl Facts {
    /// From the link `/proc/PID/exe` and the text of `/proc/PID/cgroup`.
    pub fn new(exe: &str, cgroups: &str) -> Self {
        let mut cgroups: Vec<_> =
            cgroups.lines().filter_map(|line| line.splitn(3, ':').nth(2)).map(Into::into).collect();
        cgroups.sort();
        cgroups.dedup();
        Self { exe: exe.strip_suffix(" (deleted)").unwrap_or(exe).into(), cgroups }
    }

    fn groups(&self) -> impl Iterator<Item = &str> {
        self.cgroups.iter().flat_map(|path| path.split('/'))
    }

    /// Runtimes write `ID`, `docker-ID.scope`, `cri-containerd-ID.scope` and the like. A container's monitor, which
    /// is not in the container, has `conmon` before the same id.
    fn container_ids(&self) -> impl Iterator<Item = &str> {
        let words =
            self.groups().filter(|group| !group.contains("conmon")).flat_map(|group| group.split(['-', '.', ':']));
        words.filter(|word| word.len() == 64 && is_hexadecimal(word))
    }

    /// The kubelet writes `podUID`, or under systemd `kubepods-…-podUID.slice` with `_` for `-`.
    fn pod_uids(&self) -> impl Iterator<Item = String> {
        self.groups().filter_map(|group| Some(group.rsplit_once("pod")?.1.split('.').next()?.replace('_', "-")))
    }
}

fn is_hexadecimal(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A process must meet every rule that is given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector {
    pub exe: Option<Exe>,
    pub unit: Option<Unit>,
    pub cgroup: Option<Cgroup>,
    pub container: Option<Container>,
    pub pod: Option<Pod>,
}

impl Selector {
    /// `real_exe` is where the path in `exe` leads, if it is a link.
    pub fn matches(&self, facts: &Facts, real_exe: Option<&Path>, names: &Names) -> bool {
        self.exe.as_ref().is_none_or(|exe| exe.0.matches(&facts.exe) || real_exe == Some(Path::new(&facts.exe)))
            && self.unit.as_ref().is_none_or(|unit| unit.matches(facts))
            && self.cgroup.as_ref().is_none_or(|it| facts.cgroups.iter().any(|path| Path::new(path).starts_with(&it.0)))
            && self.container.as_ref().is_none_or(|container| container.matches(facts, names))
            && self.pod.as_ref().is_none_or(|pod| pod.matches(facts, names))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Exe(pub(super) WildMatch);

impl TryFrom<String> for Exe {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_whole = text.starts_with('/') || text.starts_with("*/");
        is_whole
            .then(|| Self(WildMatch::new(&text)))
            .ok_or("give the whole path, such as /usr/bin/memcached or */memcached")
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Unit(WildMatch);

impl TryFrom<String> for Unit {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.is_empty() || text.contains('/') {
            return Err("give the name of a systemd unit, such as memcached.service; a path goes in `cgroup`");
        }
        let has_type = [".service", ".scope", ".slice"].iter().any(|suffix| text.ends_with(suffix));
        Ok(Self(WildMatch::new(&if has_type { text } else { text + ".service" })))
    }
}

impl Unit {
    /// What lies below a service or a scope is named by its owner, who could call it anything.
    fn matches(&self, facts: &Facts) -> bool {
        facts.cgroups.iter().any(|path| {
            let groups: Vec<_> = path.split('/').collect();
            let delegated = groups.iter().position(|group| group.ends_with(".service") || group.ends_with(".scope"));
            groups.iter().take(delegated.map_or(usize::MAX, |unit| unit + 1)).any(|group| self.0.matches(group))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Cgroup(String);

impl TryFrom<String> for Cgroup {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if !text.starts_with('/') || text.starts_with("/sys/fs/cgroup") {
            Err("give the path as /proc/PID/cgroup shows it, such as /system.slice/memcached.service")
        } else if Path::new(&text).parent().is_none() {
            Err("the root cgroup holds every process on the host; name the service's own")
        } else {
            Ok(Self(text))
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "String")]
pub enum Container {
    /// In full, or its first 12 digits or more.
    Id(String),
    /// Within a Kubernetes pod.
    Name(WildMatch),
}

impl From<String> for Container {
    fn from(text: String) -> Self {
        if text.len() >= 12 && is_hexadecimal(&text) {
            Self::Id(text.to_ascii_lowercase())
        } else {
            Self::Name(WildMatch::new(&text))
        }
    }
}

impl Container {
    fn matches(&self, facts: &Facts, names: &Names) -> bool {
        facts.container_ids().any(|id| match self {
            Self::Id(start) => id.starts_with(start),
            Self::Name(pattern) => names.containers.get(id).is_some_and(|name| pattern.matches(name)),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Pod {
    Uid(String),
    /// `namespace/name`
    Name(WildMatch),
}

impl TryFrom<String> for Pod {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.contains('/') {
            Ok(Self::Name(WildMatch::new(&text)))
        } else if text.len() >= 32 && is_hexadecimal(&text.replace('-', "")) {
            Ok(Self::Uid(text.to_ascii_lowercase()))
        } else {
            Err("give the namespace and the name, such as shop/cache-*, or the pod's UID")
        }
    }
}

impl Pod {
    fn matches(&self, facts: &Facts, names: &Names) -> bool {
        facts.pod_uids().any(|uid| match self {
            Self::Uid(wanted) => uid == *wanted,
            Self::Name(pattern) => names.pods.get(&uid).is_some_and(|name| pattern.matches(name)),
        })
    }
}
