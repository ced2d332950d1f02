//! Carries register values along a function's branches until they settle.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::FlowControl;

use super::effects::Effects;
use super::values::State;
use crate::Image;

struct Block {
    code: Range<usize>,
    entry: Option<State>,
    /// The block from which this one was first reached.
    root: usize,
}

/// Calls `visitor` for the instructions in address order, each with the state before it.
pub(super) fn visit(image: &Image, code: &[Effects], start: State, mut visitor: impl FnMut(&Effects, &State)) {
    let mut blocks = split(code);
    let mut guess = None;
    for root in 0..blocks.len() {
        // No branch names a `switch` case or a landing pad, so such a block starts from a guess: the state at the
        // last computed jump or, until there is one, after the first call, when the frame is set up.
        if blocks[root].entry.is_none() {
            (blocks[root].entry, blocks[root].root) = (guess.or(Some(start)), root);
            settle(image, code, &mut blocks, root);
        }
        let mut state = blocks[root].entry.unwrap_or(start);
        for effects in &code[blocks[root].code.clone()] {
            visitor(effects, &state);
            state.step(image, effects);
            match effects.instruction.flow_control() {
                FlowControl::IndirectBranch if !effects.instruction.is_ip_rel_memory_operand() => guess = Some(state),
                FlowControl::Call | FlowControl::IndirectCall => guess = guess.or(Some(state)),
                _ => {}
            }
        }
    }
}

/// Padding that nothing runs belongs to no block.
fn split(code: &[Effects]) -> Vec<Block> {
    let mut is_target = vec![false; code.len()];
    for target in code.iter().filter_map(Effects::jump_target) {
        if let Ok(position) = code.binary_search_by_key(&target, |effects| effects.instruction.ip()) {
            is_target[position] = true;
        }
    }
    let mut blocks: Vec<Block> = Vec::new();
    let (mut flows, mut branched) = (false, false);
    for (position, effects) in code.iter().enumerate() {
        match blocks.last_mut() {
            Some(block) if flows && !branched && !is_target[position] => block.code.end += 1,
            Some(_) if !flows && !is_target[position] && effects.is_padding() => continue,
            _ => blocks.push(Block { code: position..position + 1, entry: None, root: 0 }),
        }
        (flows, branched) = (effects.falls_through(), effects.jump_target().is_some());
    }
    blocks
}

/// Spreads from `root`. Blocks that an earlier root reached are left alone, so a guess never blurs what is known.
fn settle(image: &Image, code: &[Effects], blocks: &mut [Block], root: usize) {
    let mut pending = BTreeSet::from([root]);
    while let Some(current) = pending.pop_first() {
        let (body, Some(mut state)) = (&code[blocks[current].code.clone()], blocks[current].entry) else { continue };
        body.iter().for_each(|effects| state.step(image, effects));

        let starting_at = |ip| blocks.binary_search_by_key(&ip, |block| code[block.code.start].instruction.ip()).ok();
        let taken = body.last().and_then(Effects::jump_target).and_then(starting_at);
        let next =
            (body.last().is_some_and(Effects::falls_through) && current + 1 < blocks.len()).then_some(current + 1);
        for successor in [taken, next].into_iter().flatten() {
            let block = &mut blocks[successor];
            let entry = match block.entry {
                None => state,
                Some(entry) if block.root == root => entry.join(&state),
                Some(_) => continue,
            };
            if block.entry != Some(entry) {
                (block.entry, block.root) = (Some(entry), root);
                pending.insert(successor);
            }
        }
    }
}
