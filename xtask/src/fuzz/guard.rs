//! Ends the process at the first fault. The first line on standard error then tells it from other
//! faults, and the rest has the details.
#![allow(unsafe_code, reason = "an allocator")]

use crate::clock;
use std::{
    alloc::{GlobalAlloc, Layout, System},
    backtrace::Backtrace,
    fmt::Display,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

/// What one input may have allocated at a time. No input is much over a megabyte.
const MEMORY: usize = 512 << 20;

/// Threads that wait for each other use no processor time, so the wall clock counts too: this
/// many times less, since the machine may be busy.
const WALL_CLOCK_SLACK: u32 = 15;

const TICK: Duration = Duration::from_millis(100);

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);
static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Watches over checks.
pub(crate) struct Guard {
    /// The processor time at which the current check began, and how long it has been waited for.
    /// That is counted in ticks, so that the time for which the process was suspended is left out.
    started: Arc<Mutex<Option<(Duration, Duration)>>>,
}

impl Guard {
    /// From now on, a panic on any thread is a fault.
    pub(crate) fn install(patience: u64) -> Self {
        std::panic::set_hook(Box::new(|panic| {
            let place = panic.location().map(ToString::to_string).unwrap_or_default();
            fail(format_args!("panic at {place}"), panic);
        }));
        let guard = Self { started: Arc::default() };
        let (started, patience) = (Arc::clone(&guard.started), Duration::from_secs(patience));
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(TICK);
                if let Some((used, waited)) = &mut *started.lock().unwrap() {
                    *waited += TICK;
                    if clock::own_time() - *used > patience || *waited > patience * WALL_CLOCK_SLACK
                    {
                        fail("hang", format_args!("no end after {waited:.0?}"));
                    }
                }
            }
        });
        guard
    }

    /// Runs `check`, whose error is a wrong result: a title, and details on further lines.
    pub(crate) fn watch(&self, check: impl FnOnce() -> Result<(), String>) {
        *self.started.lock().unwrap() = Some((clock::own_time(), Duration::ZERO));
        LIMIT.store(ALLOCATED.load(Relaxed) + MEMORY, Relaxed);
        if let Err(difference) = check() {
            fail(format_args!("disagreement: {difference}"), "");
        }
        LIMIT.store(usize::MAX, Relaxed);
        *self.started.lock().unwrap() = None;
    }
}

fn fail(title: impl Display, details: impl Display) -> ! {
    LIMIT.store(usize::MAX, Relaxed);
    eprintln!("{title}\n{details}");
    let backtrace = Backtrace::capture();
    if backtrace.status() == std::backtrace::BacktraceStatus::Captured {
        eprintln!("{backtrace}");
    }
    // As after a panic; no tool exits with this.
    std::process::exit(101)
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(size: usize) {
    if ALLOCATED.fetch_add(size, Relaxed).saturating_add(size) > LIMIT.load(Relaxed) {
        fail("runaway allocation", format_args!("{size} more bytes exceed {} MiB", MEMORY >> 20));
    }
}

// SAFETY: every call goes on to the system's allocator unchanged, and `count` does not unwind.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size());
        // SAFETY: the contract is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size());
        // SAFETY: the contract is the caller's.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATED.fetch_sub(layout.size(), Relaxed);
        count(size);
        // SAFETY: the contract is the caller's.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        ALLOCATED.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the contract is the caller's.
        unsafe { System.dealloc(pointer, layout) }
    }
}
