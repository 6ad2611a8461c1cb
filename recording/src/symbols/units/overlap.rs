//! Ranges of addresses that overlap, as those of inlined functions and merged code do.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

/// Gives each address the greatest value that claims it. The result is in order of address.
pub(super) fn flatten<T: Ord + Copy>(mut claims: Vec<(Range<u64>, T)>) -> Vec<(Range<u64>, T)> {
    claims.sort_unstable_by_key(|(range, _)| Reverse(range.start));
    let mut flat: Vec<(Range<u64>, T)> = Vec::new();
    // The claims that have begun, each with its end.
    let mut open = BinaryHeap::new();
    let mut at = 0;
    loop {
        while let Some((range, value)) = claims.pop_if(|(range, _)| range.start <= at) {
            open.push((value, range.end));
        }
        while open.peek().is_some_and(|&(_, end)| end <= at) {
            open.pop();
        }
        let next_start = claims.last().map(|(range, _)| range.start);
        match (open.peek(), next_start) {
            (None, None) => return flat,
            (None, Some(start)) => at = start,
            (Some(&(value, end)), _) => {
                let end = end.min(next_start.unwrap_or(end));
                match flat.last_mut() {
                    Some((last, same)) if last.end == at && *same == value => last.end = end,
                    _ => flat.push((at..end, value)),
                }
                at = end;
            }
        }
    }
}

/// Those of the `flat` ranges that end after `address`.
pub(super) fn from<T>(flat: &[(Range<u64>, T)], address: u64) -> &[(Range<u64>, T)] {
    &flat[flat.partition_point(|(range, _)| range.end <= address)..]
}

#[cfg(test)]
mod tests {
    use super::flatten;

    #[test]
    fn the_greatest_claim_wins_and_the_others_keep_the_rest() {
        let claims = vec![(10..50, 1), (20..30, 2), (25..60, 0), (22..24, 1), (70..80, 0)];
        let flat = [(10..20, 1), (20..30, 2), (30..50, 1), (50..60, 0), (70..80, 0)];
        assert_eq!(flatten(claims), flat);
    }
}
