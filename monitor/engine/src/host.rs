//! Spares the processes that are not watched.
//!
//! While any thread on the host has a perf event, and for a second after the last is closed, the kernel runs its
//! perf hooks at every context switch of every process. That is nothing to most, but some 2% to one that does little
//! else. Where the others switch that often, watches come in short spells, far enough apart to keep their loss small.

use std::time::Duration;

/// What the hooks add to a context switch, in seconds; measured in a guest with all mitigations on.
const HOOKS: f64 = 85e-9;
/// The share of their CPU time that the others may lose.
const ALLOWED_LOSS: f64 = 0.0035;
/// The kernel removes the hooks this long after the last event has gone.
const LINGERING: Duration = Duration::from_secs(1);
const SPELL: Duration = Duration::from_millis(600);
/// The loss is averaged over this many seconds.
const AVERAGING: f64 = 12.0;
/// With fewer cores in use than this, what the others seem to do is mostly error in the counters.
const BUSY: f64 = 0.25;

/// What the processes that are not watched did in some span of time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Others {
    pub switches: u64,
    pub cpu: Duration,
}

pub(crate) struct Host {
    /// The share of their CPU time that the others lose while the hooks are in.
    loss: f64,
    /// The seconds that they may yet lose on each core.
    balance: f64,
    hooked_until: Duration,
    /// For how long watching has had to pause.
    pub paused: Duration,
}

impl Host {
    pub fn new() -> Self {
        Self { loss: 0.0, balance: ALLOWED_LOSS * AVERAGING, hooked_until: LINGERING, paused: Duration::ZERO }
    }

    pub fn update(&mut self, now: Duration, span: Duration, others: Others) {
        let is_idle = others.cpu.as_secs_f64() < BUSY * span.as_secs_f64() || others.cpu.is_zero();
        let loss = if is_idle { 0.0 } else { others.switches as f64 * HOOKS / others.cpu.as_secs_f64() };
        self.loss += (loss - self.loss) / 2.0;
        let hooked = self.hooked_until.min(now).saturating_sub(now.saturating_sub(span));
        // No more is saved than the next spell takes, or a process that starts switching would pay for quiet times.
        let income = ALLOWED_LOSS * span.as_secs_f64() - loss * hooked.as_secs_f64();
        self.balance = (self.balance + income).min(self.price(LINGERING + SPELL));
        self.paused += if self.allows_watching(now) { Duration::ZERO } else { span };
    }

    /// To be called whenever a watch is armed at `now`.
    pub fn in_use(&mut self, now: Duration) {
        self.hooked_until = now + LINGERING;
    }

    pub fn allows_watching(&self, now: Duration) -> bool {
        let committed = if now < self.hooked_until { LINGERING } else { LINGERING + SPELL };
        self.loss <= ALLOWED_LOSS || self.balance >= self.price(committed)
    }

    fn price(&self, hooked: Duration) -> f64 {
        (self.loss * hooked.as_secs_f64()).min(ALLOWED_LOSS * AVERAGING)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of ten minutes in which watching is allowed, and the share for which the hooks are in.
    fn duties(switches_a_second: u64) -> (f64, f64) {
        let (mut host, span, steps) = (Host::new(), Duration::from_millis(100), 6000);
        let (mut allowed, mut hooked) = (0.0, 0.0);
        for now in (1..=steps).map(|step| span * step) {
            host.update(now, span, Others { switches: switches_a_second / 10, cpu: span });
            if host.allows_watching(now) {
                host.in_use(now);
                allowed += 1.0;
            }
            hooked += f64::from(now < host.hooked_until);
        }
        (allowed / f64::from(steps), hooked / f64::from(steps))
    }

    #[test]
    fn quiet_times_are_not_paid_for_by_a_process_that_starts_switching() {
        let (mut host, span) = (Host::new(), Duration::from_millis(500));
        let mut allows = |step, switches| {
            host.in_use(span * step - span);
            host.update(span * step, span, Others { switches, cpu: span });
            host.allows_watching(span * step)
        };
        assert!((1..200).all(|step| allows(step, 100)));
        assert!(!allows(200, 140_000));
    }

    #[test]
    fn an_ordinary_host_is_watched_all_the_time() {
        assert_eq!(duties(30_000).0, 1.0);
    }

    #[test]
    fn a_process_that_only_switches_loses_under_half_a_percent_and_watching_goes_on() {
        for rate in [80_000, 280_000, 400_000] {
            let (allowed, hooked) = duties(rate);
            assert!(allowed > 0.005 && hooked * rate as f64 * HOOKS < 0.005, "{rate}: {allowed} {hooked}");
        }
    }
}
