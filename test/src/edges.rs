//! The edges of a trace, derived from its listing.

use libipt::{
    event::EventKind,
    flow::{Decoder, Edge, Options, Recovery, Step, Stream},
};
use std::collections::BTreeMap;

/// Checks the `edges` that have been found in `stream` against the walker's instructions and events.
///
/// A listing does not show where an indirect branch led that comes just before an overflow, an error
/// or the end. Such a branch may have one edge more.
pub fn check_edges(edges: &[(Edge, u64)], stream: Stream) -> Result<(), String> {
    let (mut listed, mut open) = list(stream);
    for &(edge, count) in edges {
        let expected = listed.remove(&edge).unwrap_or(0);
        let allowed = open.entry(edge.from).or_default();
        let left = count.checked_sub(expected).and_then(|more| allowed.checked_sub(more));
        *allowed =
            left.ok_or_else(|| format!("{edge:x?} is counted {count} times, not {expected}"))?;
    }
    listed.first_key_value().map_or(Ok(()), |(edge, _)| Err(format!("{edge:x?} is missing")))
}

/// The edges with their counts, and how often each branch has led to an address that is not shown.
fn list(stream: Stream) -> (BTreeMap<Edge, u64>, BTreeMap<u64, u64>) {
    let mut options = Options::default();
    options.set_recovery(Recovery::Cautious);
    let mut decoder = Decoder::new(stream, options);
    let (mut edges, mut open, mut branch) = (BTreeMap::new(), BTreeMap::new(), None);
    let mut lead = |from: Option<u64>, to: Option<u64>| match (from, to) {
        (Some(from), Some(to)) => *edges.entry(Edge { from, to }).or_default() += 1,
        (Some(from), None) => *open.entry(from).or_default() += 1,
        (None, _) => {}
    };
    while let Some(step) = decoder.next() {
        match step {
            Ok(Step::Block(block)) => {
                lead(branch.take(), Some(block.ip()));
                let last = decoder.instructions(&block).last();
                let Some(last) = last.filter(|it| it.class().needs_trace()) else { continue };
                match block.taken() {
                    Some(true) => lead(Some(last.ip()), last.target()),
                    Some(false) => lead(Some(last.ip()), Some(last.end())),
                    None => branch = Some(last.ip()),
                }
            }
            Ok(Step::Event(event)) if !event.is_status_update() => match event.kind() {
                EventKind::AsyncBranch { from: at } | EventKind::AsyncDisabled { at } => {
                    lead(branch.take(), Some(at));
                }
                EventKind::Disabled => {
                    lead(branch.take().filter(|_| event.ip().is_some()), event.ip())
                }
                EventKind::Overflow => lead(branch.take(), None),
                _ => {}
            },
            Ok(_) => {}
            Err(_) => lead(branch.take(), None),
        }
    }
    lead(branch, None);
    (edges, open)
}
