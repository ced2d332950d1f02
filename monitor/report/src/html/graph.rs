//! The wait-for graph: threads, what they wait for, and who has that.
//!
//! The nodes stand in two columns, clockwise from the top left, so a cycle of any length is a ring that fits a phone.

use maud::{Html, html};
use racewatch_model::Tid;
use racewatch_model::report::Object;

use super::text;
use super::timeline::Lanes;
use crate::wording::event::{Names, object, object_kind};
use crate::wording::waits::{UNSEEN, Waits};
use crate::wording::words::printable;

/// A graph with more waits, or more blockers for one wait, is no longer a help.
const MOST: usize = 12;

const WIDTH: i32 = 164;
const HEIGHT: i32 = 50;
const COLUMN_GAP: i32 = 104;
const ROW_GAP: i32 = 46;
/// How many characters fit in a node.
const LABEL: usize = 19;

#[derive(Clone, Copy, PartialEq)]
enum Node<'a> {
    /// The thread of the link with this index. In an inversion one thread can have several.
    Waiter(usize),
    Object(&'a Object),
    Unseen(Tid),
}

#[derive(PartialEq)]
struct Edge {
    from: usize,
    to: usize,
    label: String,
    is_wait: bool,
}

#[derive(Default)]
struct Graph<'a> {
    nodes: Vec<Node<'a>>,
    edges: Vec<Edge>,
}

impl<'a> Graph<'a> {
    fn new(waits: &Waits<'a>) -> Self {
        let mut graph = Self::default();
        let waits_for = format!("{} for", waits.verb());
        for (index, link) in waits.links.iter().enumerate() {
            let mut from = graph.place(Node::Waiter(index));
            let mut label = waits_for.as_str();
            if let Some((wanted, relation)) = link.wait.object.as_ref().zip(waits.relation(link)) {
                let to = graph.place(Node::Object(wanted));
                graph.join(from, to, label);
                (from, label) = (to, relation);
            }
            let seen = waits.links.iter().enumerate().filter(|(_, other)| other.blocks(link));
            let is_unseen = |thread: &&Tid| waits.links.iter().all(|other| other.wait.thread != **thread);
            let unseen = link.wait.blocked_by.iter().filter(is_unseen).map(|&thread| Node::Unseen(thread));
            for blocker in seen.map(|(other, _)| Node::Waiter(other)).chain(unseen) {
                let to = graph.place(blocker);
                graph.join(from, to, label);
            }
        }
        graph
    }

    fn place(&mut self, node: Node<'a>) -> usize {
        self.nodes.iter().position(|other| *other == node).unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }

    fn join(&mut self, from: usize, to: usize, label: &str) {
        let edge = Edge { from, to, label: label.to_owned(), is_wait: matches!(self.nodes[from], Node::Waiter(_)) };
        if from != to && !self.edges.contains(&edge) {
            self.edges.push(edge);
        }
    }

    fn rows(&self) -> usize {
        self.nodes.len().div_ceil(2)
    }

    fn centre(&self, node: usize) -> (i32, i32) {
        let (column, row) = match node {
            0 => (0, 0),
            _ if node <= self.rows() => (1, node - 1),
            _ => (0, 2 * self.rows() - node),
        };
        (column * (WIDTH + COLUMN_GAP) + WIDTH / 2, row as i32 * (HEIGHT + ROW_GAP) + HEIGHT / 2)
    }

    fn arrow(&self, edge: &Edge) -> Html {
        let ((x1, y1), (x2, y2)) = (self.centre(edge.from), self.centre(edge.to));
        // Two arrows between the same nodes each keep to one side.
        let is_paired = self.edges.iter().any(|other| (other.from, other.to) == (edge.to, edge.from));
        let side = |direction: i32| if is_paired { direction.signum() } else { 0 };
        let (start, bend, end, label, align);
        if x1 != x2 {
            let (reach, shift) = ((x2 - x1).signum() * WIDTH / 2, -9 * side(x2 - x1));
            (start, end) = ((x1 + reach, y1 + shift), (x2 - reach, y2 + shift));
            bend = midpoint(start, end);
            (label, align) = ((bend.0, bend.1 + if shift > 0 { 16 } else { -8 }), "middle");
        } else {
            let inwards = if x1 < WIDTH { 1 } else { -1 };
            if self.is_clear_between(edge) {
                let (reach, shift) = ((y2 - y1).signum() * HEIGHT / 2, 9 * side(y2 - y1));
                (start, end) = ((x1 + shift, y1 + reach), (x2 + shift, y2 - reach));
                bend = midpoint(start, end);
                let beside = if is_paired { shift.signum() } else { inwards };
                (label, align) = ((bend.0 + 9 * beside, bend.1 + 4), if beside > 0 { "start" } else { "end" });
            } else {
                let x = x1 + inwards * WIDTH / 2;
                (start, bend, end) = ((x, y1), (x + inwards * COLUMN_GAP * 2 / 3, (y1 + y2) / 2), (x, y2));
                (label, align) = ((x + inwards * COLUMN_GAP / 2, bend.1), "middle");
            }
        }
        let angle = f64::from(end.1 - bend.1).atan2(f64::from(end.0 - bend.0)).to_degrees();
        let point = |(x, y): (i32, i32)| format!("{x} {y}");
        html! {
            g.edge.wait[edge.is_wait] {
                path d={ "M" (point(start)) "Q" (point(bend)) " " (point(end)) } {}
                polygon points="0,0 -10,-5 -10,5" transform=(format!("translate({}) rotate({angle:.0})", point(end))) {}
                text x=(label.0) y=(label.1) text-anchor=(align) { (edge.label) }
            }
        }
    }

    /// Whether no node stands between two in one column.
    fn is_clear_between(&self, edge: &Edge) -> bool {
        let ((x, y1), (_, y2)) = (self.centre(edge.from), self.centre(edge.to));
        let mut centres = (0..self.nodes.len()).map(|node| self.centre(node));
        !centres.any(|other| other.0 == x && y1.min(y2) < other.1 && other.1 < y1.max(y2))
    }

    fn node(&self, index: usize, waits: &Waits, lanes: &Lanes, names: Names) -> Html {
        let (class, whole, label, detail) = match self.nodes[index] {
            Node::Waiter(link) => {
                let wait = waits.links[link].wait;
                let class = lanes.colour(wait.thread);
                (class, names.thread(wait), format!("thread {}", wait.thread), wait.thread_name.clone())
            }
            Node::Object(wanted) => {
                let (noun, mode) = object_kind(wanted.kind);
                ("object".to_owned(), object(wanted), wanted.name.clone(), Some(format!("{noun}{mode}")))
            }
            Node::Unseen(thread) => {
                let label = format!("thread {thread}");
                ("unseen".to_owned(), label.clone(), label, Some(UNSEEN.to_owned()))
            }
        };
        let (x, y) = self.centre(index);
        let radius = if matches!(self.nodes[index], Node::Object(_)) { 6 } else { HEIGHT / 2 };
        html! {
            g.node.(class) {
                title { (text(&whole)) }
                rect x=(x - WIDTH / 2) y=(y - HEIGHT / 2) width=(WIDTH) height=(HEIGHT) rx=(radius) {}
                text x=(x) y=(y + if detail.is_some() { -3 } else { 5 }) { (tail(&label)) }
                @if let Some(detail) = detail { text.detail x=(x) y=(y + 14) { (tail(&detail)) } }
            }
        }
    }
}

fn midpoint(a: (i32, i32), b: (i32, i32)) -> (i32, i32) {
    (a.0.midpoint(b.0), a.1.midpoint(b.1))
}

/// As much of a name's end as fits in a node: that is where `pool.mutex` and `pool.mutex #2` differ.
fn tail(name: &str) -> String {
    let name = printable(name);
    match name.chars().count().saturating_sub(LABEL) {
        0 => name,
        excess => std::iter::once('…').chain(name.chars().skip(excess + 1)).collect(),
    }
}

/// The drawing, and beside it the same in words.
pub fn figure(waits: &Waits, lanes: &Lanes, names: Names) -> Html {
    let links = &waits.links;
    if links.is_empty() || links.len() > MOST || links.iter().any(|link| link.wait.blocked_by.len() > MOST) {
        return html! {};
    }
    let graph = Graph::new(waits);
    let (width, height) = (2 * WIDTH + COLUMN_GAP, graph.rows() as i32 * (HEIGHT + ROW_GAP) - ROW_GAP);
    html! {
        figure.graph {
            svg role="img" aria-label="The wait-for graph" viewBox={ "-2 -2 " (width + 4) " " (height + 4) } {
                @for index in 0..graph.nodes.len() { (graph.node(index, waits, lanes, names)) }
                @for edge in &graph.edges { (graph.arrow(edge)) }
            }
            figcaption {
                @for link in links {
                    p.(lanes.colour(link.wait.thread)) {
                        span.thread { (text(&names.thread(link.wait))) } " "
                        @if let Some(holds) = link.holds() { (text(&holds)) " and " }
                        (text(&waits.sentence(link))) "."
                    }
                }
            }
        }
    }
}
