//! Which instructions lie between two others.

use std::collections::{BTreeSet, VecDeque};

use super::{Function, Node};

pub type Nodes = BTreeSet<Node>;

/// What `edges` lead to from `from`, nearest first, without going on from a node that `stops`.
fn search(edges: &[Vec<Node>], from: Node, stops: impl Fn(Node) -> bool) -> impl Iterator<Item = Node> {
    let mut seen: Nodes = edges[from].iter().copied().collect();
    let mut queue: VecDeque<Node> = seen.iter().copied().collect();
    std::iter::from_fn(move || {
        let node = queue.pop_front()?;
        if !stops(node) {
            queue.extend(edges[node].iter().filter(|&&next| seen.insert(next)));
        }
        Some(node)
    })
}

impl Function {
    /// What can run after `from`, nearest first, up to and including the nodes that `stops`.
    pub fn after(&self, from: Node, stops: impl Fn(Node) -> bool) -> impl Iterator<Item = Node> {
        search(&self.successors, from, stops)
    }

    /// The instructions on the paths from `from` to `to` that pass neither twice, both included.
    pub fn between(&self, from: Node, to: Node) -> Option<Nodes> {
        if from == to {
            return Some([from].into());
        }
        let is_end = |node| node == from || node == to;
        let ahead: Nodes = self.after(from, is_end).collect();
        let behind = search(&self.predecessors, to, is_end);
        ahead.contains(&to).then(|| behind.filter(|node| ahead.contains(node)).chain([from, to]).collect())
    }
}
