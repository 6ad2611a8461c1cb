//! Which transitions must go when a block is replaced.

use super::{build::Builder, directory::Page, entry::Key, graph::Graph, node::Link, table::Table};
use rustc_hash::FxHashMap;

/// The keys of the transitions that were worked out from each page's blocks.
///
/// Most code never changes, so a cache has these only from its first change on.
#[derive(Debug, Default)]
pub(super) struct Dependents {
    by_page: FxHashMap<Page, Vec<Key>>,
    len: usize,
}

impl Dependents {
    /// Those of all transitions in `table`. Any that passes a replaced block is removed instead.
    pub(super) fn find(table: &mut Table, graph: &mut Graph) -> Self {
        let (mut dependents, mut builder) = (Self::default(), Builder::default());
        for key in table.keys().collect::<Vec<_>>() {
            builder.retrace(graph, key);
            if builder.blocks_seen().any(|id| graph.node(id).link == Link::Replaced) {
                table.remove(key);
            } else {
                dependents.add(key, &builder, graph);
            }
        }
        dependents
    }

    pub(super) fn size(&self) -> usize {
        2 * self.len * size_of::<Key>() + 64 * self.by_page.len()
    }

    /// Notes the transition that was `built` for `key`.
    pub(super) fn add(&mut self, key: Key, built: &Builder, graph: &Graph) {
        for id in built.blocks_seen() {
            let keys = self.by_page.entry(graph.page(id)).or_default();
            if keys.last() != Some(&key) {
                keys.push(key);
                self.len += 1;
            }
        }
    }

    /// Removes the transitions of `page` from `table`.
    pub(super) fn remove(&mut self, page: Page, table: &mut Table) {
        for key in self.by_page.remove(&page).unwrap_or_default() {
            table.remove(key);
            self.len -= 1;
        }
    }
}
