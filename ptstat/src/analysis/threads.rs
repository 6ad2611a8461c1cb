//! Numbering the threads of a recording as they first run.

use crate::analysis::profile::Thread;
use libipt_recording::{
    Context,
    perf::{self, Source},
};
use rustc_hash::FxHashMap;

/// What tells threads apart: their ids or, failing that, the stream.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ThreadKey {
    Ids { pid: u32, tid: u32 },
    Stream(Option<Source>),
}

impl ThreadKey {
    #[inline]
    pub(super) fn of(context: &Context) -> Self {
        match &context.thread {
            Some(thread) => Self::Ids { pid: thread.pid, tid: thread.tid },
            None => Self::Stream(context.source),
        }
    }
}

pub(super) struct ThreadNumbers {
    numbers: FxHashMap<ThreadKey, usize>,
    /// By process and thread id, of those that have not run yet.
    last_names: FxHashMap<(u32, u32), String>,
}

impl ThreadNumbers {
    /// `named` are the threads that the recording names.
    pub(super) fn new(named: &[perf::Thread]) -> Self {
        let names = named.iter().map(|it| ((it.pid, it.tid), it.name.to_string()));
        Self { numbers: FxHashMap::default(), last_names: names.collect() }
    }

    /// The index of a thread in `threads`, to which it is added if it is new.
    pub(super) fn get(&mut self, key: ThreadKey, threads: &mut Vec<Thread>) -> usize {
        *self.numbers.entry(key).or_insert_with(|| {
            threads.push(match key {
                ThreadKey::Ids { pid, tid } => {
                    let name = self.last_names.remove(&(pid, tid)).filter(|name| !name.is_empty());
                    Thread {
                        pid: Some(pid),
                        tid: Some(tid),
                        name: name.unwrap_or_else(|| "[unnamed]".into()),
                    }
                }
                ThreadKey::Stream(source) => {
                    let name = source.map_or("trace".into(), |source| source.to_string());
                    Thread { name, ..Thread::default() }
                }
            });
            threads.len() - 1
        })
    }
}
