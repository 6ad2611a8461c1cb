//! Rules that hold for any program and trace, tried on generated ones.
//!
//! Seeds are fixed, and a failure names its own. `SEEDS=1000..2000` tries others.

mod code;
mod edges;
mod flow;
mod instructions;
mod packets;
mod sharing;
mod stepper;

use fastrand::Rng;

/// Runs `check` for each of the first `count` seeds.
fn for_seeds(count: u64, mut check: impl FnMut(&mut Rng)) {
    struct NameOnFailure(u64);
    impl Drop for NameOnFailure {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("run this again with SEEDS={}..{}", self.0, self.0 + 1);
            }
        }
    }
    let seeds = std::env::var("SEEDS").map_or(0..count, |text| {
        let bounds = text.split_once("..");
        let range = bounds.and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
        range.expect("SEEDS is a range such as 0..100")
    });
    for seed in seeds {
        let _guard = NameOnFailure(seed);
        check(&mut Rng::with_seed(seed));
    }
}
