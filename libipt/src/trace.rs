//! Where the bytes of a trace come from.

use crate::Bytes;
use std::{
    collections::VecDeque,
    fmt,
    io::{self, Read},
    ops::Range,
    panic::RefUnwindSafe,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// The most bytes that a reader holds at a time.
const WINDOW: usize = 1 << 20;

/// One gapless stream of trace bytes: in memory, in pieces of mapped files, or arriving through
/// a pipe. Clones share the bytes.
///
/// Readers let go of what lies more than a few megabytes behind them, so a trace may be far
/// larger than memory.
#[derive(Clone)]
pub struct Trace {
    source: Arc<Source>,
    measure_unknown: Option<Arc<MeasureUnknown>>,
}

type MeasureUnknown = dyn Fn(u64) -> usize + Send + Sync + RefUnwindSafe;

enum Source {
    Parts(Vec<Window>),
    Pipe(Pipe),
}

/// Consecutive bytes of a trace and the offset of the first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Window {
    pub(crate) start: u64,
    pub(crate) bytes: Bytes,
}

impl Window {
    pub(crate) fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl Trace {
    /// Joins `parts` end to end without copying them. A packet may span parts.
    pub fn from_parts(parts: impl IntoIterator<Item = Bytes>) -> Self {
        let mut windows: Vec<Window> = Vec::new();
        for part in parts {
            for from in (0..part.len()).step_by(WINDOW) {
                let start = windows.last().map_or(0, Window::end);
                windows.push(Window { start, bytes: part.slice(from..from + WINDOW) });
            }
        }
        Self { source: Arc::new(Source::Parts(windows)), measure_unknown: None }
    }

    /// Reads the trace from `input` as decoding needs it, so it can be decoded only once.
    ///
    /// A failed read ends the trace; ask [`Trace::take_read_error`] afterwards.
    pub fn from_reader(input: impl Read + Send + 'static) -> Self {
        let input = Mutex::new(Some(Box::new(input) as Box<dyn Read + Send>));
        let pipe = Pipe { input, received: Mutex::default() };
        Self { source: Arc::new(Source::Pipe(pipe)), measure_unknown: None }
    }

    /// Makes readers take a packet with an unknown opcode for padding, if `size_at` its offset is
    /// not zero. They look ahead, so it may be asked about one packet several times.
    #[must_use]
    pub fn skipping_unknown(
        self,
        size_at: impl Fn(u64) -> usize + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        Self { measure_unknown: Some(Arc::new(size_at)), ..self }
    }

    /// The size of the unknown packet at `offset`, if it is to be skipped.
    pub(crate) fn unknown_size(&self, offset: u64) -> Option<usize> {
        Some(self.measure_unknown.as_ref()?(offset)).filter(|&size| size != 0)
    }

    /// The size in bytes. That of a trace from a reader is known once its end was read.
    pub fn size(&self) -> Option<u64> {
        match &*self.source {
            Source::Parts(windows) => Some(windows.last().map_or(0, Window::end)),
            Source::Pipe(pipe) => {
                let received = lock(&pipe.received);
                received.complete.then_some(received.end)
            }
        }
    }

    /// The error that ended a trace from a reader early, if any.
    pub fn take_read_error(&self) -> Option<io::Error> {
        match &*self.source {
            Source::Parts(_) => None,
            Source::Pipe(pipe) => lock(&pipe.received).error.take(),
        }
    }

    /// The first offset that can still be read: a pipe cannot go back.
    pub(crate) fn first_kept(&self) -> u64 {
        match &*self.source {
            Source::Parts(windows) => windows.first().map_or(0, |first| first.start),
            Source::Pipe(pipe) => {
                lock(&pipe.received).windows.front().map_or(0, |first| first.start)
            }
        }
    }

    /// The window that holds the byte at `offset`, unless that is past the end or released.
    pub(crate) fn window_at(&self, offset: u64) -> Option<Window> {
        match &*self.source {
            Source::Parts(windows) => {
                let window = windows.get(windows.partition_point(|window| window.end() <= offset));
                window.filter(|window| window.start <= offset).cloned()
            }
            Source::Pipe(pipe) => pipe.window_at(offset),
        }
    }

    /// A trace with at least the bytes in `range`, at the same offsets, whose readers never wait.
    /// For a pipe, this waits for those bytes.
    pub(crate) fn received(&self, range: Range<u64>) -> Self {
        let Source::Pipe(pipe) = &*self.source else { return self.clone() };
        let next = |last: &Window| (last.end() < range.end).then(|| pipe.window_at(last.end()))?;
        let windows = std::iter::successors(pipe.window_at(range.start), next);
        Self { source: Arc::new(Source::Parts(windows.collect())), ..self.clone() }
    }

    /// Frees the memory of the windows that end in `range`.
    pub(crate) fn release(&self, range: Range<u64>) {
        match &*self.source {
            Source::Parts(windows) => {
                let first = windows.partition_point(|window| window.end() < range.start);
                let passed = windows[first..].iter().take_while(|window| window.end() < range.end);
                passed.for_each(|window| window.bytes.evict());
            }
            Source::Pipe(pipe) => {
                let windows = &mut lock(&pipe.received).windows;
                windows.drain(..windows.partition_point(|window| window.end() < range.end));
            }
        }
    }
}

impl<T: Into<Bytes>> From<T> for Trace {
    fn from(bytes: T) -> Self {
        Self::from_parts([bytes.into()])
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").field("size", &self.size()).finish()
    }
}

/// Two locks, so that a thread that waits for input never blocks one that reads behind it.
struct Pipe {
    input: Mutex<Option<Box<dyn Read + Send>>>,
    received: Mutex<Received>,
}

#[derive(Default)]
struct Received {
    windows: VecDeque<Window>,
    end: u64,
    complete: bool,
    error: Option<io::Error>,
}

impl Pipe {
    fn window_at(&self, offset: u64) -> Option<Window> {
        loop {
            let received = lock(&self.received);
            if offset < received.end {
                let index = received.windows.partition_point(|window| window.end() <= offset);
                return received.windows.get(index).filter(|it| it.start <= offset).cloned();
            }
            if received.complete {
                return None;
            }
            let end = received.end;
            drop(received);
            self.receive_after(end);
        }
    }

    fn receive_after(&self, end: u64) {
        let mut input = lock(&self.input);
        let Some(reader) = input.as_mut().filter(|_| lock(&self.received).end == end) else {
            return; // another thread was faster
        };
        let mut buffer = vec![0; 64 << 10];
        let result = reader.read(&mut buffer);
        let mut received = lock(&self.received);
        match result {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => {
                received.error = result.err();
                received.complete = true;
                *input = None;
            }
            Ok(size) => {
                buffer.truncate(size);
                buffer.shrink_to_fit();
                received.windows.push_back(Window { start: end, bytes: buffer.into() });
                received.end += size as u64;
            }
        }
    }
}

/// Locks `mutex`. A panic elsewhere is reported there, so poisoning adds nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
