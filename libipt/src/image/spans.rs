//! Ranges of addresses that show parts of files, where a later one hides what it overlaps.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock},
};

/// Addresses that show a file from `offset` on. `F` is whatever identifies the file.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Span<F> {
    pub first: u64,
    pub last: u64,
    pub offset: u64,
    pub file: F,
}

impl<F> Span<F> {
    /// `None` if it would be empty. It stops at the end of the address space.
    pub fn new(first: u64, size: u64, offset: u64, file: F) -> Option<Self> {
        Some(Self { first, last: first.saturating_add(size.checked_sub(1)?), offset, file })
    }

    /// The same addresses and offset in another file.
    pub fn with_file<G>(&self, file: G) -> Span<G> {
        Span { first: self.first, last: self.last, offset: self.offset, file }
    }

    /// The offset in the file that `address` shows.
    #[inline]
    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address.wrapping_sub(self.first))
    }
}

/// Spans that do not overlap.
///
/// A recording has a version of a process's mappings for each change, so a clone shares all with
/// its original, and a change copies only one path of the tree. That is a treap: sorted by address,
/// and balanced by random priorities. Published persistent maps allocate an iterator to find
/// the entry before a key, which takes eight times as long, and reading a block needs that.
#[derive(Clone)]
pub struct Spans<F> {
    root: Tree<F>,
    len: usize,
}

type Tree<F> = Option<Arc<Node<F>>>;

#[derive(Clone)]
struct Node<F> {
    span: Span<F>,
    /// No node below this one has a higher priority.
    priority: u64,
    lower: Tree<F>,
    higher: Tree<F>,
}

impl<F> Default for Spans<F> {
    fn default() -> Self {
        Self::new()
    }
}

impl<F> Spans<F> {
    pub(crate) const fn new() -> Self {
        Self { root: None, len: 0 }
    }

    /// The span that holds `address`.
    #[inline]
    pub fn get(&self, address: u64) -> Option<&Span<F>> {
        node_at(&self.root, address).map(|node| &node.span)
    }

    /// The lowest span that ends at or after `address`.
    fn next_from(&self, address: u64) -> Option<&Span<F>> {
        let (mut tree, mut found) = (&self.root, None);
        while let Some(node) = tree {
            if node.span.last < address {
                tree = &node.higher;
            } else {
                found = Some(&node.span);
                tree = &node.lower;
            }
        }
        found
    }

    /// The spans with an address in `first..=last`, lowest first.
    pub fn overlapping(&self, first: u64, last: u64) -> impl Iterator<Item = &Span<F>> {
        let after = |span: &&Span<F>| self.next_from(span.last.checked_add(1)?);
        std::iter::successors(self.next_from(first), after).take_while(move |it| it.first <= last)
    }

    /// All spans, lowest first.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Span<F>> {
        let mut all = self.overlapping(0, u64::MAX);
        (0..self.len).map(move |_| all.next().expect("`len` counts the spans"))
    }

    /// Every span of `older` that has been cut or removed since. If this is a changed clone of
    /// `older`, that takes as long as the changes did.
    pub(crate) fn changed_since<'a>(
        &'a self,
        older: &'a Self,
        is_same_file: impl Fn(&F, &F) -> bool,
    ) -> impl Iterator<Item = &'a Span<F>> {
        // Each with the part of this tree in which its spans would be.
        let mut pending: Vec<_> = older.root.iter().map(|root| (root, &self.root)).collect();
        std::iter::from_fn(move || {
            loop {
                let (old, within) = pending.pop()?;
                let new = node_at(within, old.span.first);
                if new.is_some_and(|new| Arc::ptr_eq(old, new)) {
                    continue;
                }
                let root = within.as_ref().filter(|root| root.span.first == old.span.first);
                let (lower, higher) = root.map_or((within, within), |it| (&it.lower, &it.higher));
                pending.extend(old.lower.iter().map(|child| (child, lower)));
                pending.extend(old.higher.iter().map(|child| (child, higher)));
                let place = |span: &Span<F>| (span.first, span.last, span.offset);
                let is_same = |new: &Arc<Node<F>>| {
                    place(&new.span) == place(&old.span)
                        && is_same_file(&new.span.file, &old.span.file)
                };
                if !new.is_some_and(is_same) {
                    return Some(&old.span);
                }
            }
        })
    }
}

/// The node whose span holds `address`.
#[inline]
fn node_at<F>(tree: &Tree<F>, address: u64) -> Option<&Arc<Node<F>>> {
    let mut node = tree.as_ref()?;
    while !(node.span.first..=node.span.last).contains(&address) {
        node = if address < node.span.first { &node.lower } else { &node.higher }.as_ref()?;
    }
    Some(node)
}

impl<F: Clone> Spans<F> {
    /// Adds `span`, and cuts back those that it hides.
    pub fn insert(&mut self, span: Span<F>) {
        self.replace(span.first, span.last, Some(span));
    }

    /// Cuts `first..=last` out of the spans.
    pub fn remove(&mut self, first: u64, last: u64) {
        self.replace(first, last, None);
    }

    /// Adds the spans of `under` where these have none. It shares both trees, and costs only as
    /// much as there are spans here that do not lie below all of `under`.
    pub(crate) fn underlay(&mut self, under: &Self) {
        let Some(lowest) = under.next_from(0).map(|span| span.first) else { return };
        let above: Vec<_> = self.overlapping(lowest, u64::MAX).cloned().collect();
        self.remove(lowest, u64::MAX);
        self.root = join(self.root.take(), under.root.clone());
        self.len += under.len;
        above.into_iter().for_each(|span| self.insert(span));
    }

    fn replace(&mut self, first: u64, last: u64, mut new: Option<Span<F>>) {
        let cut_tail = |old: &Span<F>| {
            let first = last.checked_add(1).filter(|&after| after <= old.last)?;
            Some(Span { first, offset: old.offset_of(first), ..old.clone() })
        };
        let mut tail = None;
        if let Some(key) = self.get(first).map(|old| old.first) {
            // This span's node can stay where it is, for its own head or for the new span.
            let old = span_mut(&mut self.root, key);
            tail = cut_tail(old);
            if key < first {
                old.last = first - 1;
            } else if let Some(new) = new.take_if(|_| old.last >= last) {
                *old = new;
                return tail.into_iter().for_each(|span| self.add(span));
            }
        }
        while let Some(key) = self.next_from(first).map(|old| old.first).filter(|&at| at <= last) {
            tail = cut_tail(&take(&mut self.root, key));
            self.len -= 1;
        }
        new.into_iter().chain(tail).for_each(|span| self.add(span));
    }

    fn add(&mut self, span: Span<F>) {
        put(&mut self.root, priority(span.first), span);
        self.len += 1;
    }
}

/// Looks random, and differs from run to run so that a file cannot choose its addresses to make the
/// tree deep.
fn priority(address: u64) -> u64 {
    static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));
    let mix = |value: u64| (value ^ value >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(address ^ *SEED)))
}

/// The span that starts at `first`, which must be in `tree`.
fn span_mut<F: Clone>(tree: &mut Tree<F>, first: u64) -> &mut Span<F> {
    &mut Arc::make_mut(find(tree, first).as_mut().expect("the span is in the tree")).span
}

/// The subtree whose root starts at `first`.
fn find<F: Clone>(mut tree: &mut Tree<F>, first: u64) -> &mut Tree<F> {
    while tree.as_ref().is_some_and(|node| node.span.first != first) {
        tree = subtree(tree, first);
    }
    tree
}

/// Adds `span`, which must overlap none in `tree`.
fn put<F: Clone>(mut tree: &mut Tree<F>, priority: u64, span: Span<F>) {
    while tree.as_ref().is_some_and(|node| node.priority >= priority) {
        tree = subtree(tree, span.first);
    }
    let (lower, higher) = split(tree.take(), span.first);
    *tree = Some(Arc::new(Node { span, priority, lower, higher }));
}

/// Removes the span that starts at `first`, which must be in `tree`.
fn take<F: Clone>(tree: &mut Tree<F>, first: u64) -> Span<F> {
    let tree = find(tree, first);
    let node = Arc::unwrap_or_clone(tree.take().expect("the span is in the tree"));
    *tree = join(node.lower, node.higher);
    node.span
}

/// The side of `tree`, which must not be empty, on which `address` belongs.
fn subtree<F: Clone>(tree: &mut Tree<F>, address: u64) -> &mut Tree<F> {
    let node = Arc::make_mut(tree.as_mut().expect("the tree is not empty"));
    if address < node.span.first { &mut node.lower } else { &mut node.higher }
}

/// The spans that start below `address`, and the rest.
fn split<F: Clone>(tree: Tree<F>, address: u64) -> (Tree<F>, Tree<F>) {
    let Some(mut root) = tree else { return (None, None) };
    let node = Arc::make_mut(&mut root);
    if node.span.first < address {
        let (lower, higher) = split(node.higher.take(), address);
        node.higher = lower;
        (Some(root), higher)
    } else {
        let (lower, higher) = split(node.lower.take(), address);
        node.lower = higher;
        (lower, Some(root))
    }
}

/// Every span of `lower` must lie below every span of `higher`.
fn join<F: Clone>(lower: Tree<F>, higher: Tree<F>) -> Tree<F> {
    match (lower, higher) {
        (None, only) | (only, None) => only,
        (Some(mut lower), Some(higher)) if lower.priority >= higher.priority => {
            let node = Arc::make_mut(&mut lower);
            node.higher = join(node.higher.take(), Some(higher));
            Some(lower)
        }
        (lower, Some(mut higher)) => {
            let node = Arc::make_mut(&mut higher);
            node.lower = join(lower, node.lower.take());
            Some(higher)
        }
    }
}

impl<F: fmt::Debug> fmt::Debug for Spans<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The file and offset at each of the first 200 addresses.
    fn table(spans: &Spans<u32>) -> Vec<Option<(u32, u64)>> {
        (0..200).map(|at| spans.get(at).map(|span| (span.file, span.offset_of(at)))).collect()
    }

    #[test]
    fn every_version_keeps_what_a_plain_table_would() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut versions = vec![(Spans::default(), vec![None; 200])];
        for file in 0..2000 {
            let (old, mut plain) = versions[rng.usize(versions.len() / 2..versions.len())].clone();
            let (mut new, first, offset) = (old.clone(), rng.u64(..180), rng.u64(..1000));
            let (last, removes) = (first + rng.u64(..20), rng.u8(..4) == 0);
            new.replace(first, last, (!removes).then_some(Span { first, last, offset, file }));
            for at in first..=last {
                plain[at as usize] = (!removes).then_some((file, offset + at - first));
            }
            let mut changed: Vec<_> = new.changed_since(&old, u32::eq).map(|it| it.first).collect();
            changed.sort_unstable();
            assert!(old.overlapping(first, last).map(|span| span.first).eq(changed));
            versions.push((new, plain));
        }
        for (spans, plain) in &versions {
            assert_eq!(table(spans), *plain);
            let covered: u64 = spans.iter().map(|span| span.last - span.first + 1).sum();
            assert_eq!(covered as usize, plain.iter().flatten().count());
        }
    }

    #[test]
    fn what_is_laid_under_shows_only_through_holes() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let [mut over, under] = [(0, 0..120), (1, 60..180)].map(|(file, range)| {
                let mut spans = Spans::default();
                for _ in 0..rng.u8(..8) {
                    let (first, size) = (rng.u64(range.clone()), rng.u64(1..20));
                    spans.insert(Span::new(first, size, rng.u64(..1000), file).unwrap());
                }
                spans
            });
            let both = table(&over).into_iter().zip(table(&under));
            let expected: Vec<_> = both.map(|(over, under)| over.or(under)).collect();
            over.underlay(&under);
            assert_eq!(table(&over), expected);
            assert_eq!(over.iter().len(), over.overlapping(0, u64::MAX).count());
        }
    }

    #[test]
    fn a_change_copies_few_of_many_spans() {
        let mut old = Spans::default();
        (0..100_000).for_each(|at| old.insert(Span::new(10 * at, 10, 0, ()).unwrap()));
        let mut new = old.clone();
        new.insert(Span::new(500_003, 1, 0, ()).unwrap());
        let compared = std::cell::Cell::new(0);
        let count = |(): &(), (): &()| {
            compared.set(compared.get() + 1);
            true
        };
        assert_eq!(new.changed_since(&old, count).count(), 1);
        assert!(compared.get() < 200);
    }
}
