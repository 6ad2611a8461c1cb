//! Remembering what a caller has worked out about blocks and transitions.

use super::{Block, Decoder, Transition};
use std::marker::PhantomData;

/// A value for each [`Block`] or [`Transition`] that has been asked about, found by its index.
///
/// It empties itself when the decoder has forgotten its indices, or when it is used with another
/// decoder. See the [module's example](super#working-on-transitions).
#[derive(Clone, Debug)]
pub struct Memo<K, V> {
    /// The cache whose indices these are.
    cache_id: u64,
    values: Vec<Option<V>>,
    key: PhantomData<fn(K)>,
}

/// What a [`Memo`] is keyed by: [`Block`] or [`Transition`].
pub trait Indexed: sealed::Indexed {}
impl Indexed for Block {}
impl Indexed for Transition {}

mod sealed {
    pub trait Indexed {
        fn index(&self) -> usize;
    }

    impl Indexed for super::Block {
        #[inline]
        fn index(&self) -> usize {
            self.index()
        }
    }

    impl Indexed for super::Transition {
        #[inline]
        fn index(&self) -> usize {
            self.index()
        }
    }
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { cache_id: 0, values: Vec::new(), key: PhantomData }
    }
}

impl<K: Indexed, V> Memo<K, V> {
    /// An empty memo.
    pub fn new() -> Self {
        Self::default()
    }

    /// The place for the value of `key`, which `decoder` has yielded. It is `None` until the caller
    /// fills it, as with [`Option::get_or_insert_with`].
    #[inline]
    pub fn entry(&mut self, decoder: &Decoder, key: &K) -> &mut Option<V> {
        let index = key.index();
        if self.cache_id != decoder.cache_id() || index >= self.values.len() {
            self.make_room(decoder.cache_id(), index);
        }
        &mut self.values[index]
    }

    #[cold]
    fn make_room(&mut self, cache_id: u64, index: usize) {
        if std::mem::replace(&mut self.cache_id, cache_id) != cache_id {
            self.clear();
        }
        self.values.resize_with(index + 256, || None);
    }

    /// Forgets all values.
    pub fn clear(&mut self) {
        self.values.clear();
    }
}
