//! Decodes what the BPF programs emit.

use std::time::Duration;

use racewatch_model::{Addr, Hold, Pid, Registers, Snapshot, Thread, Tid, WatchId};

use crate::bpf::types::{self, hit_flag, record_kind};

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Hit(Hit),
    /// A clock sample.
    Sample(Box<Snapshot>),
    /// A PMU sample: the instruction at `ip` used `address`.
    Precise {
        thread: Thread,
        ip: Addr,
        address: Addr,
    },
    /// The watch has ended and waits to be disarmed.
    Spent(WatchId),
}

/// One trap.
#[derive(Clone, Debug, PartialEq)]
pub struct Hit {
    pub watch: WatchId,
    /// The position of the probe in its watch.
    pub probe: usize,
    pub thread: Thread,
    /// Changes when the process calls `exec`.
    pub exec_id: u64,
    pub time: Duration,
    pub ip: Addr,
    pub address: Addr,
    pub size: u64,
    /// Up to eight of the bytes, as they were before the access.
    pub value: Option<u64>,
    /// What would hold a thread at values like this one.
    pub like_value: Hold,
    /// Whether the store was about to change them.
    pub changes: Option<bool>,
    pub held: bool,
    /// What they changed to while the thread was held before its access.
    pub overtaken: Option<u64>,
    /// The number that the two sides of a collision share. A parked thread has one, though its other side may never come.
    pub collision: Option<u64>,
    pub snapshot: Option<Box<Snapshot>>,
}

pub(crate) fn registers(raw: &types::registers) -> Registers {
    Registers { general: raw.general, ip: raw.ip, flags: raw.flags, fs_base: raw.fs_base }
}

pub(crate) fn thread_name(raw: &[u8; 16]) -> String {
    String::from_utf8_lossy(raw.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

fn split<T: bytemuck::Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(head), rest))
}

pub(crate) fn decode(bytes: &[u8]) -> Option<Record> {
    let (raw, _) = split::<types::record>(bytes)?;
    let thread = Thread { pid: Pid(raw.pid), tid: Tid(raw.tid) };
    let snapshot = split::<types::snapshot>(bytes).and_then(|(head, stack)| {
        Some(Box::new(Snapshot {
            thread,
            name: thread_name(&head.name),
            registers: registers(&head.registers),
            stack_start: Addr(head.stack_start),
            stack: stack.get(..head.stack_size as usize)?.to_vec(),
        }))
    });
    let has = |flag: hit_flag| raw.flags & flag.0 != 0;
    Some(match record_kind(raw.kind) {
        record_kind::RECORD_SAMPLE => Record::Sample(snapshot?),
        record_kind::RECORD_PRECISE => Record::Precise { thread, ip: Addr(raw.ip), address: Addr(raw.address) },
        record_kind::RECORD_SPENT => Record::Spent(WatchId(raw.watch_id)),
        _ => Record::Hit(Hit {
            watch: WatchId(raw.watch_id),
            probe: raw.index as usize,
            thread,
            exec_id: raw.exec_id,
            time: Duration::from_nanos(raw.time_ns),
            ip: Addr(raw.ip),
            address: Addr(raw.address),
            size: raw.size,
            value: has(hit_flag::HIT_VALUE).then_some(raw.value),
            like_value: Hold(1 << (raw.value_class % 64)),
            changes: (has(hit_flag::HIT_CHANGES) || has(hit_flag::HIT_REPEATS)).then(|| has(hit_flag::HIT_CHANGES)),
            held: has(hit_flag::HIT_HELD),
            overtaken: has(hit_flag::HIT_OVERTAKEN).then_some(raw.changed),
            collision: (has(hit_flag::HIT_COLLIDED) || has(hit_flag::HIT_PARKED)).then_some(raw.hold),
            snapshot,
        }),
    })
}
