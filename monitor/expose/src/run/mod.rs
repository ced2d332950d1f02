//! One run of the command: the loop that joins the kernel's events, the history and the director.

mod actors;
mod arming;
mod ending;
mod hangs;
mod output;
mod rounds;
mod tasks;
mod traps;

use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use racewatch_model::report::Target;
use racewatch_model::{Pid, Thread, Tid};
use rustc_hash::FxHashMap;

use self::actors::Actors;
pub use self::ending::{Ending, Hang, Moment, Scene, Sleeper};
use self::hangs::Vigil;
use self::output::Input;
pub use self::output::Streams;
use self::rounds::Pace;
use self::tasks::Task;
use crate::code::Code;
use crate::delay::{Delay, Spot};
use crate::direct::{Director, Tally};
use crate::learn::plan::Planner;
use crate::learn::{GoalId, History, Knowledge};
use crate::replay::Mapper;
use crate::trace::breakpoints::Breakpoints;
use crate::trace::kernel::{self, Events};
use crate::trace::launch::{self, Cores};
use crate::trace::sleep::Sleep;
use crate::{Error, Failure, Test};

/// While threads are held, the others are looked at this often: soon after an event, and then less and less.
const LOOK: std::ops::Range<Duration> = Duration::from_micros(100)..Duration::from_millis(2);
/// How long processes may outlive the command.
const AFTERLIFE: Duration = Duration::from_millis(500);
/// How long the command has to end after racewatch was asked to.
const FAREWELL: Duration = Duration::from_secs(10);

/// What lasts from run to run.
pub struct Stage {
    pub code: Code,
    pub knowledge: Knowledge,
    pub planner: Planner,
    pub events: Events,
    /// The signal by which racewatch was asked to end.
    pub interrupted: Option<i32>,
    input: Input,
}

pub struct Setup {
    pub delays: Vec<(Delay<Spot>, Option<GoalId>)>,
    /// Further delays, whose places are found as their modules are loaded.
    pub mapper: Mapper,
    /// Every site has a breakpoint, and not only those of the delays.
    pub observes: bool,
    /// What is observed is kept, and a long run goes on to delays of its own.
    pub learns: bool,
    pub timeout: Option<Duration>,
    pub streams: Streams,
    pub ending: Ending,
}

/// A delay that was in force, and what came of it.
pub struct Played {
    pub delay: Delay<Spot>,
    pub goal: Option<GoalId>,
    pub tally: Tally,
}

#[derive(Default)]
pub struct Outcome {
    pub failure: Option<Failure>,
    /// None if racewatch ended the command, or left it to a debugger.
    pub status: Option<ExitStatus>,
    pub scene: Scene,
    pub duration: Duration,
    /// How long it took until the first process was perturbed.
    pub before_threads: Duration,
    pub played: Vec<Played>,
    pub output: Option<u64>,
    pub targets: Vec<Target>,
    pub threads: u64,
    pub traps: u64,
    pub has_dumped_core: bool,
    /// The thread of interest in the process that stands stopped for a debugger.
    pub handed_over: Option<Thread>,
    pub blind: Vec<String>,
}

struct Run<'a> {
    stage: &'a mut Stage,
    setup: &'a mut Setup,
    outcome: Outcome,
    began: Instant,
    root: Pid,
    tasks: FxHashMap<Tid, Task>,
    /// New tasks that were heard of before their parents told of them, and whether they are still alive.
    unclaimed: FxHashMap<Tid, bool>,
    /// Of the processes that are perturbed.
    spaces: FxHashMap<Pid, Breakpoints>,
    actors: Actors,
    history: History,
    director: Director,
    /// For each of the director's cues.
    goals: Vec<Option<GoalId>>,
    pace: Pace,
    vigil: Vigil,
    /// When whatever is left is killed.
    deadline: Option<Duration>,
    refusal: Option<Error>,
}

impl Stage {
    pub fn new(code: Code, seed: u64, max_wait: Duration) -> Self {
        let planner = Planner { random: fastrand::Rng::with_seed(seed), max_wait, usual_run: Duration::ZERO };
        let (knowledge, events, input) = (Knowledge::default(), Events::new(), Input::new());
        Self { code, knowledge, planner, events, interrupted: None, input }
    }

    /// Runs the command and, if it passes, its check.
    pub fn test(&mut self, test: &Test, setup: &mut Setup) -> Result<Outcome, Error> {
        self.input.rewind();
        let mut outcome = self.run(test.command(test.command.iter()), setup)?;
        let has_passed = outcome.status.is_some_and(|status| status.success()) && outcome.failure.is_none();
        if let Some(check) = test.check.as_ref().filter(|_| has_passed) {
            let mut command = test.command(["sh".into(), "-c".into(), check.into()].iter());
            setup.streams.connect_check(&mut command);
            launch::prepare(&mut command, Cores::AsInherited, &self.events);
            let status = command.status().map_err(|cause| Error::CannotStart { name: "sh".into(), cause })?;
            outcome.failure = (!status.success() && !self.is_interrupted()).then_some(Failure::Check);
        }
        Ok(outcome)
    }

    fn run(&mut self, mut command: Command, setup: &mut Setup) -> Result<Outcome, Error> {
        let name = command.get_program().to_string_lossy().into_owned();
        let tap = setup.streams.connect(&mut command).map_err(Error::System)?;
        let cores = match (setup.ending, setup.streams) {
            (Ending::Core, _) => Cores::Always,
            (_, Streams::Discarded) => Cores::Never,
            _ => Cores::AsInherited,
        };
        let mut launched = launch::launch(command, cores, &self.events)?;
        let digest = tap.map(|tap| setup.streams.digest(tap));
        self.knowledge.seen_in_run.clear();
        self.knowledge.last_passed.clear();
        let mut run = Run::new(self, setup, launched.pid);
        run.serve();
        let Run { mut outcome, director, goals, refusal, .. } = run;
        let played = director.cues.into_iter().zip(goals);
        outcome.played = played.map(|(cue, goal)| Played { delay: cue.delay, goal, tally: cue.tally }).collect();
        outcome.output = digest.and_then(|digest| digest.join().ok());
        let failure = outcome.status.and_then(|_| launched.failure()).map(|cause| Error::CannotStart { name, cause });
        failure.or(refusal).map_or(Ok(outcome), Err)
    }

    /// Takes note of a signal that came between two runs.
    pub fn is_interrupted(&mut self) -> bool {
        for _ in 0..2 {
            self.interrupted = self.interrupted.or(self.events.wait(Duration::ZERO).map(|(signal, _)| signal));
        }
        self.interrupted.is_some()
    }
}

impl<'a> Run<'a> {
    fn new(stage: &'a mut Stage, setup: &'a mut Setup, root: Pid) -> Self {
        let (mut director, mut goals, mut actors) = (Director::default(), Vec::new(), Actors::default());
        for (delay, goal) in &setup.delays {
            director.add(delay.clone());
            goals.push(*goal);
        }
        Self {
            tasks: [(Tid(root.0), Task::new(root, root, actors.start(root)))].into_iter().collect(),
            stage,
            setup,
            outcome: Outcome::default(),
            began: Instant::now(),
            root,
            unclaimed: FxHashMap::default(),
            spaces: FxHashMap::default(),
            actors,
            history: History::default(),
            director,
            goals,
            pace: Pace::default(),
            vigil: Vigil::default(),
            deadline: None,
            refusal: None,
        }
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn serve(&mut self) {
        let (mut last_event, mut next_look) = (Duration::ZERO, Duration::ZERO);
        while !self.tasks.is_empty() {
            let event = self.stage.events.next();
            if let Some((tid, event)) = event {
                self.handle(tid, event);
                self.carry_out();
                last_event = self.now();
                next_look = next_look.min(last_event + LOOK.start);
            }
            if !self.stage.events.is_idle() {
                continue;
            }
            let now = self.now();
            if self.director.deadline().is_some_and(|deadline| now >= deadline.min(next_look)) {
                self.look(now);
                next_look = now + ((now - last_event) / 4).clamp(LOOK.start, LOOK.end);
            }
            self.keep_time(now);
            // Under a stream of events the wait is never reached, and the vigil's pace serves for signals.
            let wake = self.director.deadline().map_or(self.vigil.next, |at| at.min(next_look).min(self.vigil.next));
            if event.is_none() || now >= self.vigil.next {
                self.wait(if event.is_none() { wake.saturating_sub(self.now()) } else { Duration::ZERO });
            }
            if now >= self.vigil.next {
                self.watch_for_hangs(now);
            }
        }
        // A parent that was killed in the act never told of its child.
        self.unclaimed
            .iter()
            .filter(|(_, is_alive)| **is_alive)
            .for_each(|(tid, _)| kernel::kill(Pid(tid.0), libc::SIGKILL));
        self.outcome.duration = self.now();
    }

    fn look(&mut self, now: Duration) {
        let perturbed = self.tasks.iter().filter(|(_, task)| self.spaces.contains_key(&task.memory));
        let threads: Vec<Tid> = perturbed.map(|(&tid, _)| tid).collect();
        self.director.look(now, &threads, |tid| Sleep::of(tid).activity());
        self.carry_out();
    }

    fn keep_time(&mut self, now: Duration) {
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            self.kill_all();
        } else if self.setup.timeout.is_some_and(|timeout| now >= timeout) && self.deadline.is_none() {
            let pid = self.spaces.keys().copied().max().unwrap_or(self.root);
            self.fail(pid, Failure::Timeout, Vec::new());
        } else {
            self.keep_pace(now);
        }
    }

    fn wait(&mut self, longest: Duration) {
        let Some((signal, is_from_terminal)) = self.stage.events.wait(longest) else { return };
        let is_second = self.stage.interrupted.replace(signal).is_some();
        self.deadline = Some(self.now() + if is_second { Duration::ZERO } else { FAREWELL });
        if !is_from_terminal && self.outcome.status.is_none() {
            kernel::kill(self.root, signal);
        }
    }
}
