//! The lines that show one event.

use racewatch_model::report::{Event, Frame};

use super::{FAINT, STRONG, Style, stack};
use crate::wording::event::Names;
use crate::wording::stack::own_frame;

/// Describes the events of one finding.
#[derive(Clone, Copy)]
pub(super) struct Teller {
    pub style: Style,
    pub names: Names,
}

impl Teller {
    /// `text`, and the place of `event`, on one line.
    pub fn located(self, text: &str, event: &Event) -> String {
        match own_frame(&event.stack) {
            Some(frame) => format!("{text}: {}", stack::call(frame, self.style)),
            None => text.to_owned(),
        }
    }

    pub fn heading(self, text: &str) -> Vec<String> {
        vec![String::new(), format!("  {}", self.style.paint(STRONG, text))]
    }

    pub fn section(self, heading: &str, frames: &[Frame]) -> Vec<String> {
        [self.heading(heading), stack::numbered(frames, self.style)].concat()
    }

    pub fn aside(self, text: &str) -> String {
        format!("    {}", self.style.paint(FAINT, text))
    }
}
