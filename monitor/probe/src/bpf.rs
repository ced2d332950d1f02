//! Loads the BPF object, and gives atomic access to the variables that it shares with us.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{AsRawLibbpf, ErrorKind, Link, libbpf_sys};
use racewatch_model::Pid;

use crate::error::{Error, is_locked_down};

#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/skeleton.rs"));
}
pub(crate) use skeleton::types;

macro_rules! plain_data {
    ($($name:ident),*) => {$(
        // SAFETY: ebpf/shared.h makes these structures of integers alone, and spells out their padding.
        unsafe impl bytemuck::Zeroable for types::$name {}
        // SAFETY: as above.
        unsafe impl bytemuck::Pod for types::$name {}
    )*};
}
plain_data!(probe_key, probe, record, snapshot, reflex, thread);

pub(crate) const MAX_WATCHES: usize = 16;

/// A 64-bit variable of the BPF programs, as an `&AtomicU64`: `shared!(bpf, watches[2].traps)`.
macro_rules! shared {
    ($bpf:expr, $($path:tt)+) => {
        $bpf.variable(|globals| {
            // SAFETY: `variable` passes a valid pointer, and this takes an address without making a reference.
            unsafe { (&raw mut (*globals).$($path)+).cast() }
        })
    };
}
pub(crate) use shared;

pub(crate) struct Bpf {
    pub skeleton: skeleton::RacewatchSkel<'static>,
    globals: NonNull<types::bss>,
    _hooks: [Link; 3],
}

// SAFETY: the skeleton is Send and Sync, the links are only ever dropped, and `globals` is used atomically.
unsafe impl Send for Bpf {}
// SAFETY: as above.
unsafe impl Sync for Bpf {}

impl Bpf {
    pub fn load() -> Result<Self, Error> {
        if !Path::new("/sys/kernel/btf/vmlinux").exists() {
            return Err(Error::NoBtf);
        }
        libbpf_rs::set_print(None);
        Self::try_load().map_err(|error| match error.kind() {
            // Lockdown hides helpers from the verifier, which then finds fault with the programs.
            _ if is_locked_down() => Error::Lockdown,
            ErrorKind::PermissionDenied if !may_trace() => Error::Privileges("load BPF programs"),
            _ => Error::Bpf(error),
        })
    }

    fn try_load() -> libbpf_rs::Result<Self> {
        let storage = Box::leak(Box::new(MaybeUninit::uninit()));
        let mut skeleton = skeleton::RacewatchSkelBuilder::default().open(storage)?.load()?;
        let globals = NonNull::from(skeleton.maps.bss_data.take().expect("the object has global variables"));
        let programs = &skeleton.progs;
        let _hooks = [programs.on_exit.attach()?, programs.on_fork.attach()?, programs.on_timer.attach()?];
        Ok(Self { skeleton, globals, _hooks })
    }

    pub fn variable(&self, select: impl FnOnce(*mut types::bss) -> *mut u64) -> &AtomicU64 {
        // SAFETY: `shared!` selects an aligned 64-bit field of a mapping that lives as long as the skeleton.
        unsafe { AtomicU64::from_ptr(select(self.globals.as_ptr())) }
    }

    pub fn trap_handler(&self) -> BorrowedFd<'_> {
        self.skeleton.progs.on_trap.as_fd()
    }

    /// An iterator over the threads of one process. libbpf-rs cannot pass the process, so this calls libbpf.
    pub fn thread_iterator(&self, pid: Pid) -> std::io::Result<Link> {
        let mut scope = libbpf_sys::bpf_iter_link_info::default();
        scope.task.pid = pid.0;
        let options = libbpf_sys::bpf_iter_attach_opts {
            sz: size_of::<libbpf_sys::bpf_iter_attach_opts>() as _,
            link_info: &raw mut scope,
            link_info_len: size_of_val(&scope) as _,
            ..Default::default()
        };
        let program = self.skeleton.progs.list_threads.as_libbpf_object();
        // SAFETY: the program is loaded, and the options outlive the call.
        let link = unsafe { libbpf_sys::bpf_program__attach_iter(program.as_ptr(), &options) };
        let link = NonNull::new(link).ok_or_else(std::io::Error::last_os_error)?;
        // SAFETY: libbpf has just made this link, and nothing else owns it.
        Ok(unsafe { Link::from_ptr(link) })
    }
}

/// The verifier also rejects a program with EACCES, which must not be taken for a lack of privilege.
fn may_trace() -> bool {
    use rustix::thread::CapabilitySet as Set;
    let effective = rustix::thread::capabilities(None).map_or(Set::empty(), |sets| sets.effective);
    effective.contains(Set::SYS_ADMIN) || effective.contains(Set::BPF | Set::PERFMON)
}
