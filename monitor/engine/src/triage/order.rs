//! Races in which one access was meant to come first. No lock cures these.

use racewatch_model::report::{Kind, Verdict};
use serde::{Deserialize, Serialize};

use super::{Declared, Evidence, Ruling, Validation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Disorder {
    /// The writer hands an object over and only then fills it in. `first_pointer`: the object is new, and the
    /// store is the first to a pointer in it.
    UseBeforeInitialisation { first_pointer: bool },
    /// The writer tells the reader to go ahead and only then stores the data. `by_atomic`: with a variable of an
    /// atomic type, which the reader tests.
    FlagBeforeData { by_atomic: bool },
    /// The reader has started the writer, and takes its result without waiting for it.
    UseBeforeCompletion,
    /// The writer clears or frees what the reader is still using.
    UseAfterTeardown,
}

/// Gives a race its name.
pub(super) fn rule(evidence: &Evidence, disorder: Disorder, race: Ruling) -> Ruling {
    // A program that has atomic types for its flags, or publishes before it initialises, is not using built-ins here.
    let is_plain = matches!(evidence.declared, Declared::Plain { .. });
    let (is_proved, reason, fix) = match disorder {
        Disorder::UseBeforeInitialisation { first_pointer } => (
            first_pointer && evidence.sides.iter().all(|side| side.validation == Validation::None),
            "Use before initialisation: a thread hands an object to another and only then fills it in, and nothing \
             kept the other from reading it first.",
            "Move the store at {write} before the thread is started or the object is published.",
        ),
        Disorder::FlagBeforeData { by_atomic } => (
            by_atomic && evidence.varies(),
            "A flag published before its data: a thread lets another go ahead and only then stores the data, and \
             nothing kept the other from reading it first.",
            "Move the store at {write} before the flag is raised or the signal is sent.",
        ),
        Disorder::UseBeforeCompletion => (
            false,
            "Use before completion: a thread starts another and reads what that one is to write, without waiting for it.",
            "Join the thread, or wait for a signal from it, before {read}.",
        ),
        Disorder::UseAfterTeardown => (
            false,
            "Use after teardown: a thread clears or frees an object, and nothing made it wait for another that was \
             still using it.",
            "Wait for the users at {read} to finish before {write}, or leave the teardown to the last of them.",
        ),
    };
    let verdict = if is_proved && is_plain { Verdict::Confirmed } else { race.verdict };
    match race.verdict {
        Verdict::Benign => race,
        _ => Ruling { kind: Kind::OrderViolation, verdict, reason, fix, ..race },
    }
}
