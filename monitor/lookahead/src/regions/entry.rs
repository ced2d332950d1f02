//! Where a thread can be held on its way into a region without widening the region.
//!
//! The place lies outside the first access's own critical section, so that other threads can get at the bytes, and
//! inside any lock that is held throughout, so that a thread which gets at them is really not kept out.

use racewatch_model::report::Action;
use racewatch_model::{Access, Bytes, Form, Length, Operand, Reg, Sighting};

use super::find::Region;
use crate::prelude::OBJECT_SIZE;
use crate::route::{Mark, Point};
use crate::trace::{Step, Trace};

/// How many instructions before the region its entry may be.
pub(super) const REACH: u32 = 80;

/// The region's first instruction: the one that takes the first access's own lock, or else that access.
fn start(trace: &Trace, region: &Region) -> Option<(Point, Option<Mark>)> {
    let (first, last) = (&trace.steps[region.first], &trace.steps[region.last]);
    match trace.sections.apart(first.time(), last.time()) {
        Some(section) => section.acquired.map(|it| (it.point, Some(trace.route.marks[it.mark as usize]))),
        None => Some((first.point, None)),
    }
}

/// Whether nothing that could wait for another thread lies between the time `since` and the region's first access,
/// other than that access's own lock.
pub(super) fn is_unhindered(trace: &Trace, region: &Region, since: u32) -> bool {
    let (first, last) = (&trace.steps[region.first], &trace.steps[region.last]);
    let Some((start, _)) = start(trace, region) else { return false };
    let is_on_the_way = |point: Point| (since + 1..start.time).contains(&point.time);
    let is_sync = |step: &Step| (step.access().form == Form::Atomic || step.tested.is_some()) && !trace.is_lock(step);
    start.time - since <= REACH
        && first.last_gap <= since
        && !trace.steps[..region.first].iter().any(|step| is_on_the_way(step.point) && is_sync(step))
        && trace.sections.all.iter().all(|section| {
            let acquired = section.acquired.map(|it| it.point);
            let spans = section.covers(first.time()) && section.covers(last.time());
            !acquired.into_iter().chain(section.released).any(is_on_the_way) && (!spans || section.covers(since + 1))
        })
}

pub(super) fn sighting(trace: &Trace, region: &Region) -> Option<Sighting> {
    let (first, last) = (&trace.steps[region.first], &trace.steps[region.last]);
    // The load of a straight update is held anyway, as a stand-in for its store.
    if last.sighting.source.is_some_and(|source| source.straight && source.load.site == first.point.site) {
        return None;
    }
    let (bytes, (start, at_lock)) = (first.sighting.bytes?, start(trace, region)?);
    let entry = |mark: &Mark, operand| (mark.site, mark.next, operand);
    // A getter has many callers, and only one of them may make the region. So that caller is the best place,
    // unless an index is involved: a small number is too easily found in the wrong register. A run that began inside
    // the getter has not seen that place, and may be on a slow path of the lock.
    let mark = &trace.route.marks[trace.route.in_common_frame(start, last.point)?.0.block? as usize];
    let early = exact_operand(first, bytes, mark)
        .filter(|it| mark.site != start.site && it.index.is_none() && is_unhindered(trace, region, mark.time))
        .map(|operand| entry(mark, operand));
    let (site, next, operand) = early.or_else(|| match &at_lock {
        Some(mark) => {
            Some(entry(mark, exact_operand(first, bytes, mark).unwrap_or_else(|| nearest_operand(first, bytes, mark))))
        }
        None => Some((start.site, None, first.access().operand)),
    })?;
    let access = Access { site, action: Action::Acquire, operand, form: Form::Entry(region.link), stored: None, next };
    let locks = trace.sections.throughout(first.time(), last.time());
    Some(Sighting { locks, odds: last.sighting.odds, ..Sighting::bare(access, Some(bytes)) })
}

fn register_with(value: u64, likeliest: Reg, mark: &Mark) -> Option<Reg> {
    let mut registers = [likeliest].into_iter().chain((0..16).map(Reg).filter(|&reg| reg != Reg::RSP));
    registers.find(|reg| mark.registers[usize::from(reg.0)] == value)
}

/// The step's operand in terms of the registers at `mark`, if they hold the same values.
fn exact_operand(step: &Step, bytes: Bytes, mark: &Mark) -> Option<Operand> {
    let own = Operand { length: Length::Bytes(bytes.size.try_into().ok()?), ..step.access().operand };
    let index = own.index.map_or(Some(None), |reg| register_with(step.index, reg, mark).map(Some))?;
    let unindexed = bytes.address.0.wrapping_sub(step.index.wrapping_mul(own.scale.into()));
    let base = own.base.and_then(|reg| register_with(unindexed.wrapping_sub(own.displacement), reg, mark));
    match base {
        Some(_) => Some(Operand { base, index, ..own }),
        // A module's data moves with its code.
        None => (bytes.global && mark.site.module == step.point.site.module).then(|| Operand {
            base,
            index,
            displacement: unindexed.wrapping_sub(mark.bias),
            relocated: true,
            ..own
        }),
    }
}

/// Bytes that lie behind a pointer under the lock are known by this one address alone.
fn nearest_operand(step: &Step, bytes: Bytes, mark: &Mark) -> Operand {
    let offsets = (0..16).map(|reg| (bytes.address.0.wrapping_sub(mark.registers[usize::from(reg)]), Some(Reg(reg))));
    let nearest = offsets.min_by_key(|&(offset, _)| offset).filter(|&(offset, _)| offset < OBJECT_SIZE);
    let (displacement, base) = nearest.unwrap_or((bytes.address.0, None));
    let length = Length::Bytes(step.access().operand.least_size() as u32);
    Operand::at(base, displacement, length)
}
