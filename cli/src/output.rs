//! Standard output, buffered for speed and still prompt.

use crate::{Failure, Text, progress::Progress};
use std::{
    io::{self, IsTerminal, Read, Write},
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

/// Standard output and the progress bar. Append to it as to a [`Text`], and call
/// [`drain`](Self::drain) now and then.
pub struct Output {
    text: Text,
    write_at: usize,
    stdout: Arc<Mutex<SharedStdout>>,
    /// The input comes through a [`FlushingReader`].
    has_pipe: bool,
    is_terminal: bool,
    progress: Option<Progress>,
}

/// What the tool shares with whichever thread reads its pipe.
struct SharedStdout {
    writer: Box<dyn Write + Send>,
    /// The unwritten text, while the tool waits for input.
    parked: Text,
    /// How writing the parked text failed.
    error: Option<io::Error>,
    /// A thread is reading the pipe, which may block for any time.
    is_reading: bool,
}

/// A pipe that writes the parked text before each read. A read takes up to 64 KiB of trace, so this
/// adds few writes.
pub(crate) struct FlushingReader<R> {
    pipe: R,
    stdout: Arc<Mutex<SharedStdout>>,
}

impl<R: Read> Read for FlushingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut stdout = lock(&self.stdout);
        stdout.is_reading = true;
        stdout.write_parked();
        drop(stdout);
        let result = self.pipe.read(buffer);
        lock(&self.stdout).is_reading = false;
        result
    }
}

impl Output {
    pub(crate) fn stdout() -> Self {
        let stdout = SharedStdout {
            writer: unbuffered_stdout(),
            parked: Text::default(),
            error: None,
            is_reading: false,
        };
        Self {
            text: Text::default(),
            write_at: FIRST_WRITE,
            stdout: Arc::new(Mutex::new(stdout)),
            has_pipe: false,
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
        let mut stdout = lock(&self.stdout);
        let result = match stdout.error.take() {
            Some(error) => Err(error),
            None => stdout.write(self.text.as_bytes()).and_then(|()| stdout.write(bytes)),
        };
        self.text.clear();
        result.map_err(Failure::Output)
    }

    /// Wraps the pipe that the input comes from, so that [`waiting`](Self::waiting) takes effect.
    pub(crate) fn flush_before_reading<R: Read>(&mut self, pipe: R) -> FlushingReader<R> {
        self.has_pipe = true;
        FlushingReader { pipe, stdout: Arc::clone(&self.stdout) }
    }

    /// Calls `read`, which may wait for the pipe or for a thread that does. The text is written
    /// before any such wait.
    #[inline]
    pub fn waiting<T>(&mut self, read: impl FnOnce() -> T) -> T {
        let park = self.has_pipe && !self.text.is_empty();
        if park {
            self.park_text();
        }
        let result = read();
        if park {
            self.unpark_text();
        }
        result
    }

    fn park_text(&mut self) {
        let mut stdout = lock(&self.stdout);
        mem::swap(&mut self.text, &mut stdout.parked);
        // Another thread's read has begun, and will not look at the parked text again.
        if stdout.is_reading {
            stdout.write_parked();
        }
    }

    fn unpark_text(&mut self) {
        let mut stdout = lock(&self.stdout);
        mem::swap(&mut self.text, &mut stdout.parked);
        if stdout.error.is_some() {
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

impl SharedStdout {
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

fn lock(stdout: &Mutex<SharedStdout>) -> MutexGuard<'_, SharedStdout> {
    stdout.lock().unwrap_or_else(PoisonError::into_inner)
}
