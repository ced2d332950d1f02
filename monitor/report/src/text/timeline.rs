//! An atomicity violation: the region's two accesses in one column, and the access that split them in another.

use racewatch_model::report::Event;

use super::event::Teller;
use super::{FAINT, STRONG, stack};
use crate::wording::event::deed;
use crate::wording::stack::own_frame;

/// Where the remote thread's column starts, unless the other's title needs more.
const COLUMN: usize = 28;

pub(super) fn timeline(events: &[Event; 3], teller: Teller) -> Vec<String> {
    [columns(events, teller), stacks(events, teller)].concat()
}

fn columns([first, remote, last]: &[Event; 3], teller: Teller) -> Vec<String> {
    let style = teller.style;
    let title = teller.names.thread(first);
    let width = COLUMN.max(title.chars().count() + 4);
    let mut lines = teller.heading(&format!("{title:width$}{}", teller.names.thread(remote)));
    let inside = format!("{}{}", style.paint(FAINT, ":"), " ".repeat(width - 1));
    for (number, event, margin) in [(1, first, ""), (2, remote, &inside), (3, last, "")] {
        lines.push(format!("  {margin}{} {}", style.paint(STRONG, number), teller.located(&deed(event), event)));
        let source = own_frame(&event.stack).and_then(|frame| stack::source(frame, style));
        lines.extend(source.map(|source| format!("  {margin}    {source}")));
    }
    lines
}

/// The callers that the region's two accesses share are listed once, last.
fn stacks([first, remote, last]: &[Event; 3], teller: Teller) -> Vec<String> {
    let depth = stack::shared_depth(&first.stack, &last.stack).min(stack::shared_depth(&last.stack, &first.stack));
    let callers = &first.stack[first.stack.len() - depth..];
    let remote_depth = stack::shared_depth(&remote.stack, callers);
    let mut lines = Vec::new();
    for (number, event, shared) in [(1, first, depth), (2, remote, remote_depth), (3, last, depth)] {
        let own = &event.stack[..event.stack.len() - shared];
        lines.extend(teller.section(&format!("{number} {}", teller.names.sentence(event)), own));
        if 0 < shared && shared < depth {
            lines.push(teller.aside(&format!("... then the last {shared} of the shared callers")));
        }
    }
    if depth > 0 {
        let sharers = if remote_depth == depth { "1, 2 and 3" } else { "1 and 3" };
        lines.extend(teller.heading(&format!("callers shared by {sharers}")));
        lines.extend(stack::unnumbered(callers, teller.style));
    }
    lines
}
