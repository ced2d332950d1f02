//! A deadlock or an inversion, drawn.

use super::event::Teller;
use super::{FAINT, STRONG, stack};
use crate::wording::stack::own_frame;
use crate::wording::waits::Waits;

/// The line down the left side is drawn only when the waits do close a circle.
pub(super) fn cycle(waits: &Waits, teller: Teller) -> Vec<String> {
    let mut rows = Vec::new();
    for link in &waits.links {
        let holds = link.holds().map(|holds| format!(" {holds}"));
        rows.push(teller.style.paint(STRONG, teller.names.thread(link.wait)) + &holds.unwrap_or_default());
        rows.push(format!("  {}", waits.sentence(link)));
        rows.extend(own_frame(&link.wait.stack).map(|frame| format!("  in {}", stack::call(frame, teller.style))));
    }
    let closed = waits.close_a_circle();
    let drawn = rows.iter().enumerate().map(|(index, row)| {
        let rail = match index {
            _ if !closed => return format!("  {row}"),
            0 => "+->",
            _ if index + 1 == rows.len() => "+--",
            _ => "|  ",
        };
        format!("  {} {row}", teller.style.paint(FAINT, rail))
    });
    (!rows.is_empty()).then(String::new).into_iter().chain(drawn).collect()
}
