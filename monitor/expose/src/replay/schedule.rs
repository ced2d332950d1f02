//! The schedule file: a command, its failure, and the delays that bring it about.

use std::time::Duration;

use racewatch_model::Site;
use racewatch_model::report::Frame;
use serde::{Deserialize, Serialize};

use super::Mapper;
use crate::code::{Code, Decoded, Op};
use crate::delay::{Delay, Spot};
use crate::run::{Ending, Setup, Streams};
use crate::{Failure, Test};

const FORMAT: u64 = 1;
const MAX_DELAYS: usize = 1000;
/// How many callers are kept beyond the program's own innermost frame.
const OUTER_CALLERS: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    racewatch_schedule: u64,
    #[serde(flatten)]
    pub test: Test,
    pub failure: Failure,
    pub timeout_ms: Option<u64>,
    /// The failure also needs the slowness of a breakpoint on every site.
    pub(crate) slows: bool,
    pub(crate) delays: Vec<Delay<Place>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Does {
    Read,
    Write,
    Lock,
    Free,
    Call,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub does: Does,
    /// One frame for each address, innermost first. Of inlined ones, it is the program's own.
    pub stack: Vec<Frame>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleError {
    #[error("not a schedule ({0}); give the file that `racewatch expose` names after a failure")]
    Malformed(String),
    #[error("the schedule has format {0} and this racewatch reads format {FORMAT}; upgrade racewatch")]
    Newer(u64),
}

impl Does {
    pub fn of(decoded: &Decoded) -> Self {
        match (decoded.op, decoded.accesses.first()) {
            (Op::Lock { .. }, _) => Self::Lock,
            (Op::Free, _) => Self::Free,
            (Op::Access, Some(access)) if access.writes() => Self::Write,
            (Op::Access, _) => Self::Read,
            _ => Self::Call,
        }
    }
}

impl Place {
    pub(crate) fn of(code: &mut Code, spot: &Spot) -> Self {
        let sites: Vec<Site> = match spot {
            Spot::Exact(stack) => stack.to_vec(),
            Spot::Line { sites, callers } => [sites].into_iter().chain(callers).map(|set| set[0]).collect(),
        };
        let mut stack: Vec<_> = sites.iter().map(|&site| code.own_frame(&code.stack([site]))).collect();
        let is_own = |frame: &Frame| code.catalogue.is_own(frame);
        let own = stack.iter().position(is_own).unwrap_or(stack.len());
        stack.truncate(own + 1 + OUTER_CALLERS);
        stack.truncate(stack.iter().rposition(is_own).map_or(stack.len(), |last| last + 1));
        Self { does: Does::of(&code.decoded(sites[0])), stack }
    }
}

impl Schedule {
    pub(crate) fn new(test: Test, failure: Failure, timeout: Option<Duration>) -> Self {
        let timeout_ms = timeout.map(|timeout| timeout.as_millis() as u64);
        Self { racewatch_schedule: FORMAT, test, failure, timeout_ms, slows: false, delays: Vec::new() }
    }

    pub fn delay_count(&self) -> usize {
        self.delays.len()
    }

    pub fn parse(text: &str) -> Result<Self, ScheduleError> {
        /// Read alone at first, because a newer format may have changed every other field.
        #[derive(Deserialize)]
        struct Version {
            racewatch_schedule: u64,
        }

        let text = text.trim_start_matches('\u{feff}');
        let malformed = |error: serde_json::Error| ScheduleError::Malformed(error.to_string());
        let Version { racewatch_schedule } = serde_json::from_str(text).map_err(malformed)?;
        if racewatch_schedule > FORMAT {
            return Err(ScheduleError::Newer(racewatch_schedule));
        }
        let schedule: Self = serde_json::from_str(text).map_err(malformed)?;
        if schedule.delays.len() > MAX_DELAYS {
            return Err(ScheduleError::Malformed(format!("it has over {MAX_DELAYS} delays")));
        }
        let mut places = schedule.delays.iter().flat_map(Delay::places);
        match places.any(|place| place.stack.is_empty()) {
            true => Err(ScheduleError::Malformed("a place has no frame".into())),
            false => Ok(schedule),
        }
    }

    pub fn to_json(&self) -> Result<String, serde_json::Error> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    pub(crate) fn setup(&self, streams: Streams) -> Setup {
        Setup {
            delays: Vec::new(),
            mapper: Mapper::strict(self.delays.clone()),
            observes: self.slows,
            learns: false,
            timeout: self.timeout_ms.map(Duration::from_millis),
            streams,
            ending: Ending::Plain,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;

    use super::*;
    use crate::delay::Kind;

    fn schedule() -> Schedule {
        let command = vec!["./test".into(), OsString::from_vec(vec![b'a', 0xff])];
        let place = Place { does: Does::Write, stack: vec![Frame::default()] };
        let order = Kind::Order { first: place.clone(), then: place, visit: 2, skips: true };
        let empty = Schedule::new(Test { command, directory: None, check: None }, Failure::Exit { status: 3 }, None);
        Schedule { delays: vec![Delay { kind: order, wait_ms: 250 }], ..empty }
    }

    #[test]
    fn comes_back_whole_even_from_another_editor() {
        let text = format!("\u{feff}{}\r\n", schedule().to_json().unwrap().replace('\n', " \r\n"));
        assert_eq!(Schedule::parse(&text), Ok(schedule()));
    }

    #[test]
    fn refuses_what_it_cannot_run() {
        let text = schedule().to_json().unwrap();
        let newer = text.replace("\"racewatch_schedule\": 1", "\"racewatch_schedule\": 2");
        assert_eq!(Schedule::parse(&newer), Err(ScheduleError::Newer(2)));
        let mut commandless = schedule();
        commandless.test.command.clear();
        for bad in ["", "{}", "{\"schema\": 1}", &text[..text.len() / 2], &commandless.to_json().unwrap()] {
            assert!(matches!(Schedule::parse(bad), Err(ScheduleError::Malformed(_))), "{bad}");
        }
    }
}
