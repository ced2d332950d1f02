//! Work that needs debug information can take long, so it has a thread of its own, at low priority.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use racewatch_engine::Witnessed;
use racewatch_engine::locks::Told;
use racewatch_probe::scheduling;

use super::collision::{Collision, Key};
use super::{Signals, explain};

pub enum Answer {
    Collision(Key, Box<Witnessed>),
    Lock(Told),
}

type Question = Box<dyn FnOnce() -> Answer + Send>;

pub struct Explainer {
    questions: Sender<Question>,
    answers: Receiver<(Answer, Duration)>,
    pub pending: usize,
    pub cpu: Duration,
}

impl Explainer {
    /// `signals` is rung at each answer.
    pub fn start(signals: Signals) -> std::io::Result<Self> {
        let (questions, asked) = mpsc::channel::<Question>();
        let (answer, answers) = mpsc::channel();
        std::thread::Builder::new().name("explain".into()).spawn(move || {
            scheduling::run_in_background();
            for question in asked {
                let _ = answer.send((question(), scheduling::thread_cpu_time()));
                signals.ring();
            }
        })?;
        Ok(Self { questions, answers, pending: 0, cpu: Duration::ZERO })
    }

    pub fn ask(&mut self, question: impl FnOnce() -> Answer + Send + 'static) {
        self.pending += usize::from(self.questions.send(Box::new(question)).is_ok());
    }

    pub fn collision(&mut self, collision: Collision) {
        self.ask(move || Answer::Collision(collision.key, Box::new(explain::explain(collision))));
    }

    pub fn answer(&mut self, patience: Duration) -> Option<Answer> {
        self.pending.checked_sub(1)?;
        let (answer, cpu) = self.answers.recv_timeout(patience).ok()?;
        (self.pending, self.cpu) = (self.pending - 1, cpu);
        Some(answer)
    }
}
