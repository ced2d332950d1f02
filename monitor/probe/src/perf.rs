//! Perf events: hardware breakpoints on one thread, and samplers on one CPU.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use perf_event_open_sys::bindings::{self, perf_event_attr};
use perf_event_open_sys::ioctls;
use racewatch_model::{Addr, Tid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trigger {
    Execute,
    Write,
    /// x86 has no watchpoint for reads alone.
    ReadWrite,
}

/// Closing the event frees its debug register.
pub(crate) struct Event(OwnedFd);

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Event {
    /// A disabled breakpoint whose traps go to `handler`.
    pub fn breakpoint(tid: Tid, at: Addr, trigger: Trigger, inherit: bool, handler: BorrowedFd) -> io::Result<Self> {
        let (kind, length) = match trigger {
            Trigger::Execute => (bindings::HW_BREAKPOINT_X, size_of::<u64>() as u64),
            Trigger::Write => (bindings::HW_BREAKPOINT_W, 1),
            Trigger::ReadWrite => (bindings::HW_BREAKPOINT_RW, 1),
        };
        let mut attributes =
            perf_event_attr { type_: bindings::PERF_TYPE_BREAKPOINT, bp_type: kind, ..Default::default() };
        attributes.__bindgen_anon_3.bp_addr = at.0;
        attributes.__bindgen_anon_4.bp_len = length;
        attributes.__bindgen_anon_1.sample_period = 1;
        attributes.set_exclude_kernel(1);
        attributes.set_remove_on_exec(1);
        attributes.set_inherit(inherit.into());
        attributes.set_inherit_thread(inherit.into());
        Self::open(attributes, tid.0 as i32, -1, handler)
    }

    /// A disabled event on a thread (`cpu` is -1) or on a CPU (`tid` is -1).
    pub fn open(mut attributes: perf_event_attr, tid: i32, cpu: i32, handler: BorrowedFd) -> io::Result<Self> {
        attributes.size = size_of::<perf_event_attr>() as u32;
        attributes.set_disabled(1);
        let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes are initialised and state their own size.
        let fd = check(unsafe { perf_event_open_sys::perf_event_open(&mut attributes, tid, cpu, -1, flags) })?;
        // SAFETY: the kernel has just returned this descriptor.
        let event = Self(unsafe { OwnedFd::from_raw_fd(fd) });
        // SAFETY: this request takes a descriptor by value.
        check(unsafe { ioctls::SET_BPF(fd, handler.as_raw_fd() as u32) })?;
        Ok(event)
    }

    /// Enables the event. With a fuse, the kernel disables it for good after that many counted traps.
    pub fn enable(&self, fuse: Option<u32>) -> io::Result<()> {
        let fd = self.0.as_raw_fd();
        // SAFETY: both requests take an integer.
        check(unsafe { fuse.map_or_else(|| ioctls::ENABLE(fd, 0), |traps| ioctls::REFRESH(fd, traps as i32)) })
            .map(drop)
    }

    pub fn disable(&self) {
        disable(self.0.as_raw_fd());
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Disables `fd` if it is a perf event. Any other descriptor rejects the request.
pub(crate) fn disable(fd: RawFd) {
    // SAFETY: the request takes an integer, and its number belongs to perf alone.
    unsafe { ioctls::DISABLE(fd, 0) };
}
