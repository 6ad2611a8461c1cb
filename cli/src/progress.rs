//! The progress bar on standard error.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::time::{Duration, Instant};

/// Work that ends, or prints to the terminal, within this time shows no bar.
const DELAY: Duration = Duration::from_millis(500);
/// The clock is read once in this many bytes of trace.
const STRIDE: u64 = 64 << 10;

pub(crate) struct Progress {
    total: Option<u64>,
    done: u64,
    hidden_since: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub(crate) fn new(total: Option<u64>) -> Self {
        Self { total, done: 0, hidden_since: Instant::now(), bar: None }
    }

    #[inline]
    pub(crate) fn set(&mut self, done: u64) {
        if done.abs_diff(self.done) >= STRIDE {
            self.done = done;
            self.draw();
        }
    }

    /// Takes the bar off the screen, to make way for output.
    pub(crate) fn hide(&mut self) {
        self.bar = None;
        self.hidden_since = Instant::now();
    }

    fn draw(&mut self) {
        if let Some(bar) = &self.bar {
            bar.set_position(self.done);
        } else if self.hidden_since.elapsed() >= DELAY {
            let (bar, template) = match self.total {
                Some(total) => {
                    (ProgressBar::new(total), "{wide_bar} {percent:>3}% {bytes}/{total_bytes}")
                }
                None => (ProgressBar::no_length(), "{spinner} {bytes} decoded"),
            };
            let style = ProgressStyle::with_template(template).expect("the template is valid");
            let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
            bar.set_position(self.done);
            self.bar = Some(bar);
        }
    }
}
