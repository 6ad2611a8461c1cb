//! A worker for `cargo xtask fuzz` whose inputs libFuzzer chooses; see docs/fuzzing.md.
//!
//! libFuzzer owns the command line, so the orders come in variables, which
//! `xtask/src/fuzz/engine.rs` sets.
#![no_main]

mod mutator;

#[path = "../../src/fuzz"]
#[allow(dead_code, reason = "only the supervisor needs some of it")]
mod shared {
    pub(crate) mod clock;
    pub(crate) mod guard;
    pub(crate) mod input;
    pub(crate) mod mutate;
    pub(crate) mod progress;
    pub(crate) mod targets;
}

use clap::ValueEnum;
use libfuzzer_sys::{Corpus, fuzz_mutator, fuzz_target};
use mutator::Mutator;
use shared::{clock, guard, input, mutate, progress, targets};
use std::{
    env,
    sync::{LazyLock, Mutex},
    time::Duration,
};

struct Worker {
    target: targets::Target,
    guard: guard::Guard,
    progress: progress::Progress,
    mutator: Mutator,
    /// Processor time after which to stop.
    duration: Duration,
}

static WORKER: LazyLock<Mutex<Worker>> = LazyLock::new(|| {
    let text = |name| env::var(name).expect("`cargo xtask fuzz --guided` starts this program");
    let number = |name| text(name).parse().expect("a number");
    let target = targets::Target::from_str(&text("FUZZ_TARGET"), false).expect("a target");
    let progress = progress::Progress::new(text("FUZZ_PROGRESS").as_ref(), number("FUZZ_FIRST"));
    Mutex::new(Worker {
        target,
        guard: guard::Guard::install(number("FUZZ_PATIENCE")),
        progress: progress.expect("the file can be written"),
        mutator: Mutator::new(target),
        duration: Duration::from_secs(number("FUZZ_SECONDS")),
    })
});

fuzz_target!(|bytes: &[u8]| -> Corpus {
    // libFuzzer also tries a few bytes of its own.
    let Some(input) = input::Input::from_bytes(bytes) else { return Corpus::Reject };
    let Worker { target, guard, progress, .. } = &mut *WORKER.lock().unwrap();
    let check = || guard.watch(|| target.check(&input));
    progress.during(bytes, check).expect("the file can be written");
    Corpus::Keep
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let worker = &mut *WORKER.lock().unwrap();
    // libFuzzer's own limit is on the wall clock. It would take an exit during a check for a fault.
    if clock::own_time() >= worker.duration {
        std::process::exit(0);
    }
    let rng = &mut fastrand::Rng::with_seed(seed.into());
    let bytes = worker.mutator.mutate(rng, input::Input::from_bytes(&data[..size])).to_bytes();
    // At 0, libFuzzer asks again.
    data[..max_size].get_mut(..bytes.len()).map_or(0, |room| {
        room.copy_from_slice(&bytes);
        bytes.len()
    })
});
