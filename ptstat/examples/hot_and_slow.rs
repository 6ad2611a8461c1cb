//! Prints the hottest functions of a perf.data, and the longest call of each.
//!
//! ```sh
//! cargo run -p ptstat --no-default-features --example hot_and_slow -- samples/matmul.perf.data samples
//! ```

use libipt_recording::{
    Input,
    perf::{CodeSearch, PerfData},
};
use ptstat::{Analyzer, CallEventKind, Function};
use std::{collections::HashMap, error::Error};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let path = arguments.next().ok_or("usage: hot_and_slow PERF.DATA [SYSROOT]")?;
    let mut search = CodeSearch::default();
    search.sysroot = arguments.next().map(Into::into);
    let input = Input::perf(&PerfData::open(path)?, search.clone());
    let analyzer = Analyzer::new(&input, &search)
        .decoding_threads(std::thread::available_parallelism()?.get())
        .timing(false);

    let (profile, summary) = analyzer.profile()?;
    let longest = longest_calls(&analyzer);
    println!("{:>12} {:>12} {:>8} {:>12}  function", "own", "inclusive", "calls", "longest");
    for (function, figures) in profile.functions().into_iter().take(10) {
        println!(
            "{:12} {:12} {:8} {:12}  {}",
            figures.own.instructions,
            figures.inclusive.instructions,
            figures.calls,
            longest.get(function).unwrap_or(&0),
            function.name().escape_debug(),
        );
    }

    summary.notes().iter().for_each(|note| eprintln!("{note}"));
    for (file, problem) in summary.problems() {
        eprintln!("{}: {problem}", file.name().escape_debug());
    }
    if !summary.losses().is_empty() {
        eprintln!("some of what ran is not counted");
    }
    Ok(())
}

/// The most instructions that one call of each function took, callees included.
fn longest_calls(analyzer: &Analyzer) -> HashMap<Function, u64> {
    // For each thread, the count of instructions at which each of its frames began.
    let mut starts = HashMap::<_, Vec<u64>>::new();
    let mut longest = HashMap::new();
    let mut calls = analyzer.calls();
    for event in &mut calls {
        let starts = starts.entry(event.thread).or_default();
        match event.kind {
            CallEventKind::Call(_) | CallEventKind::Resume(_) => starts.push(event.instructions),
            CallEventKind::Return(function) => {
                let length = event.instructions - starts.pop().expect("calls and returns nest");
                let most = longest.entry(function).or_insert(0);
                *most = length.max(*most);
            }
            _ => {}
        }
    }
    longest.into_iter().map(|(index, most)| (calls.function(index).clone(), most)).collect()
}
