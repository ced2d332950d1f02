//! What a broken region means.
//!
//! The pattern alone proves nothing: a limit that is checked and then overshot may be a soft one, and a value that is
//! read back may be meant to be the latest. An update that is lost is a bug however its accesses are protected.

use racewatch_model::report::{Kind, Verdict};
use racewatch_model::{Form, Link, Shape};

use super::race::{LOST_UPDATE, explanation, proof};
use super::{Code, Declared, Evidence, Ruling, Side, Written};

/// `evidence` has the region's first access and the other thread's.
pub(super) fn rule(evidence: &Evidence, shape: Shape, last: Side) -> Ruling {
    let with_last = Evidence { sides: [last, evidence.sides[1]], ..*evidence };
    let is_atomic = [evidence, &with_last].iter().any(|it| it.is_declared_atomic() || it.synchronises)
        || with_last.any(|side| side.access.form == Form::Atomic);
    let is_race = !shape.is_split && !is_atomic;
    let is_plain = is_race && matches!(evidence.declared, Declared::Plain { .. });
    let is_proved = is_race && (evidence.races || [evidence, &with_last].into_iter().any(|it| proof(it).is_some()));
    let is_plain_store = matches!(evidence.sides[0].written, Written::Assigned | Written::Moved);
    let excuse = explanation(evidence).filter(|_| is_race || shape.link == Link::Passing && !shape.is_split);
    // Atomics are there to be read again and again, and a second look is how a thread checks that nothing has changed.
    let is_deliberate = match shape.link {
        Link::Reread => !is_race && (!shape.is_split || shape.is_compared),
        // A flag that is set and tested later is how threads tell each other things.
        Link::ReadBack if shape.is_compared => is_atomic && !shape.is_split,
        Link::ReadBack => !is_race && shape.is_tested,
        // Its plain update is a race, and is reported as one.
        Link::Outcome => is_race,
        _ => false,
    };
    let excuse = excuse.or(is_deliberate.then_some("The thread looks at the variable again on purpose."));
    let ruling = |kind, verdict, reason, fix| Ruling {
        kind,
        verdict,
        reason,
        fix,
        is_race,
        conclusive: shape.is_sure || shape.link != Link::Update,
        is_general: false,
        wants_witness: shape.is_elsewhere,
    };
    let (verdict, reason) = match shape.link {
        _ if evidence.any(|side| side.code == Code::Runtime) => (Verdict::Benign, "The language runtime came between."),
        Link::Update if shape.is_straight && is_race => {
            return ruling(Kind::DataRace, Verdict::Confirmed, LOST_UPDATE, super::race::FIX);
        }
        Link::Update if shape.is_elsewhere => (
            Verdict::Suspected,
            "A value is read in one critical section and a value computed from it is stored in another. Threads do so at \
             the same time and share their keys, but two have not been caught on the same one; \
             a lock for each key would look the same.",
        ),
        Link::Update if !shape.is_sure => (
            Verdict::Suspected,
            "Another thread wrote the bytes while this one was about to load them and store a value computed from \
             them, but a branch on the way might have kept it from the store.",
        ),
        Link::Update if shape.is_split => (
            Verdict::Confirmed,
            "A value is read in one critical section and a value computed from it is stored in another, with no check \
             that it is still current, and another thread wrote it meanwhile, so updates get lost.",
        ),
        Link::Update if is_atomic => (
            Verdict::Confirmed,
            "An atomic load is followed by a separate atomic store of a value computed from it, and another thread \
             wrote meanwhile, so updates get lost.",
        ),
        Link::Update => (
            Verdict::Confirmed,
            "A value is read and a value computed from it is stored later, and another thread wrote it meanwhile with \
             nothing to keep it out, so updates get lost.",
        ),
        _ if excuse.is_some() => (Verdict::Benign, excuse.unwrap_or_default()),
        Link::Check if is_proved || is_plain && shape.is_sure && shape.trusts_pointer => (
            Verdict::Confirmed,
            "A thread checks a plain variable and then acts on the result, and another thread's write, which nothing \
             orders, made the check false.",
        ),
        Link::Check => (
            Verdict::Suspected,
            "A thread checks the variable and later acts on the result without checking again, and another thread made \
             the check false; a program that tolerates that would look the same.",
        ),
        Link::ReadBack if is_proved || is_plain && shape.is_sure && shape.trusts_pointer => (
            Verdict::Confirmed,
            "A thread stores to a plain variable and relies on reading its own value back, and another thread stored a \
             different one with nothing to order the two.",
        ),
        Link::ReadBack => (
            Verdict::Suspected,
            "A thread stores a value and reads it back, and another thread stored a different one; a program that wants \
             the latest value would look the same.",
        ),
        Link::Passing if is_proved || is_plain && shape.is_locked && is_plain_store => (
            Verdict::Confirmed,
            "A thread gives a plain variable a passing value before its final one, and another thread reads it with \
             nothing to keep it from seeing the first.",
        ),
        Link::Passing => (
            Verdict::Suspected,
            "A thread gives the variable a passing value before its final one, and another thread can read the first; \
             a status that is meant to be seen would look the same.",
        ),
        Link::Reread if is_proved => (
            Verdict::Confirmed,
            "A thread reads a plain variable twice, and another thread changes it with nothing to keep it from between them.",
        ),
        Link::Reread => (
            Verdict::Suspected,
            "A thread reads the variable twice, and another thread changes it with nothing to keep it from between them; \
             a program that does not need the two to agree would look the same.",
        ),
        Link::Outcome => (
            Verdict::Suspected,
            "A thread changes the variable and then loads it to learn the result, and another thread changes it with \
             nothing to keep it from between the two; a program that wants the latest value would look the same.",
        ),
        Link::Pairing => (
            Verdict::Suspected,
            "Two variables are read in two critical sections and then used together, and another thread changed both in \
             one with nothing to keep it from between them; a program that needs only rough values would look the same.",
        ),
        Link::Companions => (
            Verdict::Suspected,
            "Two variables are changed in two critical sections, and another thread that reads both in one came by with \
             nothing to keep it from between them; unrelated variables would look the same.",
        ),
    };
    let fix = match shape.link {
        Link::Update if is_atomic && !shape.is_split => {
            "Replace {region} with one read-modify-write operation: fetch_add or its kin, or a compare-and-swap loop."
        }
        Link::Check if is_atomic && !shape.is_split => {
            "Load the value once, or make {region} one compare-and-swap or one critical section."
        }
        Link::Outcome => "Use the value that the update itself returns, or make {region} one critical section.",
        Link::Reread => "Read the value once, or make {region} one critical section.",
        Link::ReadBack => "Keep the value in a local or thread-local variable, or make {region} one critical section.",
        _ if shape.is_split => "Make {region} one critical section.",
        _ if shape.is_locked => "Take the lock that is held across {region} at {remote} too.",
        _ => "Make {region} one critical section, and take the same lock at {remote}.",
    };
    ruling(Kind::AtomicityViolation, verdict, reason, fix)
}
