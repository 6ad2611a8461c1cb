//! Which frame last made each call of code without a symbol. Any of those may be of `setjmp`.
//!
//! That is noted at every such call and hardly ever asked. So a site is given a number once, and a
//! note is a store in an array.

use super::stack::Serial;
use crate::analysis::functions::{FunctionId, Place};
use rustc_hash::FxHashMap;

/// The most sites, and the most notes of threads that were not the last to call from theirs.
const MOST_SITES: usize = 1 << 19;

/// A call instruction, in whichever process. The default stands for all those past the limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Site(u32);

#[derive(Debug)]
pub(super) struct CallSites {
    /// By the function and the home of the return address.
    sites: FxHashMap<(FunctionId, u64), Site>,
    /// For each site, the thread and the frame that last called from it.
    latest: Vec<(usize, Serial)>,
    /// The same for the other threads.
    earlier: FxHashMap<(Site, usize), Serial>,
}

impl Default for CallSites {
    fn default() -> Self {
        Self {
            sites: Default::default(),
            latest: vec![Default::default()],
            earlier: Default::default(),
        }
    }
}

impl CallSites {
    /// The site of the call of `size` bytes at `call`.
    pub(super) fn site(&mut self, call: Place, size: u8) -> Site {
        let key = (call.function, call.home.wrapping_add(size.into()));
        if self.latest.len() >= MOST_SITES {
            return self.sites.get(&key).copied().unwrap_or_default();
        }
        *self.sites.entry(key).or_insert_with(|| {
            self.latest.push(Default::default());
            Site(self.latest.len() as u32 - 1)
        })
    }

    #[inline]
    pub(super) fn note(&mut self, site: Site, thread: usize, frame: Serial) {
        let before = std::mem::replace(&mut self.latest[site.0 as usize], (thread, frame));
        if before.0 != thread {
            self.keep(site, before);
        }
    }

    #[inline(never)]
    fn keep(&mut self, site: Site, (thread, frame): (usize, Serial)) {
        if self.earlier.len() >= MOST_SITES {
            self.earlier.clear();
        }
        self.earlier.insert((site, thread), frame);
    }

    /// The frame of `thread` that last made the call which returns to `resume`.
    pub(super) fn last_caller(&self, thread: usize, resume: Place) -> Option<Serial> {
        let site = *self.sites.get(&(resume.function, resume.home))?;
        match self.latest[site.0 as usize] {
            (latest, frame) if latest == thread => Some(frame),
            _ => self.earlier.get(&(site, thread)).copied(),
        }
    }
}
