//! Standard output, buffered for speed and still prompt.

use crate::{Failure, Text, progress::Progress};
use std::{
    io::{self, IsTerminal, Write},
    mem,
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

/// The first write is small so that the first lines appear at once. Each next one may be twice
/// as large, up to a size that still fits the processor's cache.
const FIRST_WRITE: usize = 256;
const LARGEST_WRITE: usize = 128 << 10;

/// The longest that text is held back while the tool waits for a pipe.
const PATIENCE: Duration = Duration::from_millis(25);

/// Standard output and the progress bar. Append to it as to a [`Text`], and call
/// [`drain`](Self::drain) now and then.
pub struct Output {
    text: Text,
    write_at: usize,
    sink: Arc<Mutex<Sink>>,
    /// A thread writes what is parked in the sink.
    watched: bool,
    is_terminal: bool,
    progress: Option<Progress>,
}

struct Sink {
    writer: Box<dyn Write + Send>,
    /// The unwritten text, while the tool waits for input.
    parked: Text,
    /// How writing the parked text failed.
    error: Option<io::Error>,
}

impl Output {
    pub(crate) fn stdout() -> Self {
        let sink = Sink { writer: unbuffered_stdout(), parked: Text::default(), error: None };
        Self {
            text: Text::default(),
            write_at: FIRST_WRITE,
            sink: Arc::new(Mutex::new(sink)),
            watched: false,
            is_terminal: io::stdout().is_terminal(),
            progress: None,
        }
    }

    /// Writes the text if enough has gathered.
    #[inline]
    pub fn drain(&mut self) -> Result<(), Failure> {
        if self.text.len() < self.write_at { Ok(()) } else { self.flush() }
    }

    /// Writes the text.
    pub fn flush(&mut self) -> Result<(), Failure> {
        self.write_at = (2 * self.write_at).min(LARGEST_WRITE);
        self.write_through(&[])
    }

    /// Writes the text and then `bytes`, without copying them.
    pub fn write_through(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        if let Some(progress) = self.progress.as_mut().filter(|_| self.is_terminal) {
            progress.hide();
        }
        let mut sink = lock(&self.sink);
        let result = match sink.error.take() {
            Some(error) => Err(error),
            None => sink.write(self.text.as_bytes()).and_then(|()| sink.write(bytes)),
        };
        self.text.clear();
        result.map_err(Failure::Output)
    }

    /// Says that input comes from a pipe, which makes [`waiting`](Self::waiting) take effect.
    pub(crate) fn expect_waits(&mut self) {
        if self.watched {
            return;
        }
        let sink = Arc::downgrade(&self.sink);
        let watch = move || {
            while let Some(sink) = sink.upgrade() {
                lock(&sink).write_parked();
                thread::sleep(PATIENCE);
            }
        };
        // Without the thread the text only appears later.
        self.watched = thread::Builder::new().spawn(watch).is_ok();
    }

    /// Calls `read`, which may wait for a pipe. If that takes long, the text is written meanwhile.
    #[inline]
    pub fn waiting<T>(&mut self, read: impl FnOnce() -> T) -> T {
        let park = self.watched && !self.text.is_empty();
        if park {
            self.swap_with_parked();
        }
        let result = read();
        if park {
            self.swap_with_parked();
        }
        result
    }

    fn swap_with_parked(&mut self) {
        let mut sink = lock(&self.sink);
        mem::swap(&mut self.text, &mut sink.parked);
        if sink.error.is_some() {
            self.write_at = 0; // the next `drain` reports it
        }
    }

    /// Shows a progress bar for `total` bytes of trace once the work has taken a while, if
    /// standard error is a terminal.
    pub fn start_progress(&mut self, total: Option<u64>) {
        self.progress = io::stderr().is_terminal().then(|| Progress::new(total));
    }

    /// Moves the progress bar, if there is one, to `done()` bytes.
    #[inline]
    pub fn progress(&mut self, done: impl FnOnce() -> u64) {
        if let Some(progress) = &mut self.progress {
            progress.set(done());
        }
    }
}

impl Deref for Output {
    type Target = Text;

    #[inline]
    fn deref(&self) -> &Text {
        &self.text
    }
}

impl DerefMut for Output {
    #[inline]
    fn deref_mut(&mut self) -> &mut Text {
        &mut self.text
    }
}

impl Sink {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.writer.write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(size) => bytes = &bytes[size..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // Whoever shares the descriptor may have made it non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    thread::sleep(Duration::from_millis(1));
                }
                Err(error) => return Err(error),
            }
        }
        self.writer.flush()
    }

    fn write_parked(&mut self) {
        let mut text = mem::take(&mut self.parked);
        if self.error.is_none() {
            self.error = self.write(text.as_bytes()).err();
        }
        text.clear();
        self.parked = text;
    }
}

/// The standard library's handle would search every write for line ends.
fn unbuffered_stdout() -> Box<dyn Write + Send> {
    #[cfg(unix)]
    if let Ok(descriptor) = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned() {
        return Box::new(std::fs::File::from(descriptor));
    }
    Box::new(io::stdout())
}

fn lock(sink: &Mutex<Sink>) -> MutexGuard<'_, Sink> {
    sink.lock().unwrap_or_else(PoisonError::into_inner)
}
