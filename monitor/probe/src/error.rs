//! What can go wrong at the kernel edge. Each message names the cause and the remedy.

use std::io;

use racewatch_model::Pid;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no process has the id {0}; check it with `ps` (in a container, racewatch needs the host's PID namespace)")]
    NoSuchProcess(Pid),
    #[error("{thread} is a thread of process {process}; attach to {process}, which covers all its threads")]
    IsThread { thread: Pid, process: Pid },
    #[error("{0} is a kernel thread; racewatch watches user-space processes only")]
    KernelThread(Pid),
    #[error("process {0} has exited and only waits to be reaped; attach to a running process")]
    Zombie(Pid),
    #[error("process {0} is a 32-bit program; racewatch watches x86-64 programs only")]
    ThirtyTwoBit(Pid),
    #[error("process {0} is racewatch itself; name another process")]
    Itself(Pid),
    #[error(
        "not permitted to {0}; run racewatch as root, or give it CAP_BPF, CAP_PERFMON and CAP_SYS_PTRACE \
         (and CAP_SYS_ADMIN where kernel.perf_event_paranoid is 3 or more)"
    )]
    Privileges(&'static str),
    #[error(
        "the kernel is in lockdown mode `confidentiality`, which forbids perf events and BPF tracing; \
         boot with lockdown=integrity"
    )]
    Lockdown,
    #[error("the kernel has no BTF type information; use a kernel built with CONFIG_DEBUG_INFO_BTF")]
    NoBtf,
    #[error("the kernel refused the BPF programs ({0:#}); racewatch needs Linux 6.1 or later with CONFIG_BPF_EVENTS")]
    Bpf(libbpf_rs::Error),
    #[error(
        "all four debug registers of process {0} are taken, by a debugger or another monitor; \
         remove its hardware watchpoints or detach it"
    )]
    DebugRegistersTaken(Pid),
    #[error(
        "this machine accepts hardware watchpoints but they never fire; \
         use a hypervisor that passes the debug registers through, such as KVM"
    )]
    DeadWatchpoints,
    #[error("cannot {0}: {1}")]
    System(&'static str, #[source] io::Error),
}

impl Error {
    /// For `map_err`: the error of a system call that was made in order to do `what`.
    pub(crate) fn doing<E: Into<io::Error>>(what: &'static str) -> impl Fn(E) -> Self {
        move |error| match error.into() {
            error if error.kind() != io::ErrorKind::PermissionDenied => Self::System(what, error),
            _ if is_locked_down() => Self::Lockdown,
            _ => Self::Privileges(what),
        }
    }
}

pub(crate) fn is_locked_down() -> bool {
    std::fs::read_to_string("/sys/kernel/security/lockdown").is_ok_and(|modes| modes.contains("[confidentiality]"))
}
