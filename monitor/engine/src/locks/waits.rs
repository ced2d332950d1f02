//! The wait-for graph.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Bfs, EdgeFiltered, Reversed};
use racewatch_model::Tid;
use rustc_hash::{FxHashMap, FxHashSet};

/// `waiter` cannot go on before `blocker` has. A thread that has exited waits for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub waiter: Tid,
    pub blocker: Tid,
    /// It rests on no guess, and no other thread could end the wait instead.
    pub is_sure: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hang {
    /// Each waits for the next, and the last for the first.
    pub cycle: Vec<Tid>,
    pub is_sure: bool,
    /// The threads that wait for the cycle, the nearest first.
    pub behind: Vec<Tid>,
}

/// One cycle for each knot of threads. Sure cycles come first, and a thread is part of one hang at most.
pub fn hangs(waits: &[Wait]) -> Vec<Hang> {
    let (mut graph, mut nodes) = (DiGraph::<Tid, bool>::new(), FxHashMap::default());
    for wait in waits {
        let [from, to] =
            [wait.waiter, wait.blocker].map(|tid| *nodes.entry(tid).or_insert_with(|| graph.add_node(tid)));
        graph.add_edge(from, to, wait.is_sure);
    }
    let (mut cycles, mut taken) = (Vec::new(), FxHashSet::default());
    for is_sure in [true, false] {
        let usable = graph.filter_map(|_, &tid| Some(tid), |_, &sure| (sure || !is_sure).then_some(()));
        for knot in kosaraju_scc(&usable) {
            if let Some(cycle) = cycle_in(&usable, &knot).filter(|_| knot.iter().all(|node| !taken.contains(node))) {
                taken.extend(cycle.iter().copied());
                cycles.push((cycle, is_sure));
            }
        }
    }
    let hang = |(cycle, is_sure): (Vec<NodeIndex>, bool)| {
        let sure_waits = EdgeFiltered::from_fn(&graph, |edge| *edge.weight());
        let mut behind = Vec::new();
        let mut search = Bfs::new(&graph, cycle[0]);
        search.stack.extend(&cycle[1..]);
        while let Some(node) = search.next(Reversed(&sure_waits)) {
            behind.extend(taken.insert(node).then_some(graph[node]));
        }
        Hang { cycle: cycle.into_iter().map(|node| graph[node]).collect(), is_sure, behind }
    };
    cycles.into_iter().map(hang).collect()
}

/// None if the strongly connected `knot` is one thread that does not wait for itself.
fn cycle_in(graph: &DiGraph<Tid, ()>, knot: &[NodeIndex]) -> Option<Vec<NodeIndex>> {
    let members: FxHashSet<_> = knot.iter().collect();
    let (mut path, mut positions) = (Vec::new(), FxHashMap::default());
    let mut node = *knot.iter().min()?;
    while !positions.contains_key(&node) {
        positions.insert(node, path.len());
        path.push(node);
        node = graph.neighbors(node).filter(|next| members.contains(next)).min()?;
    }
    Some(path.split_off(positions[&node]))
}
