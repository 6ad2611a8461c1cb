//! Prints the last instructions of a perf.data, each with its function and source line.
//!
//! ```sh
//! cargo run -p libipt-recording --example last_instructions -- samples/crash.perf.data samples
//! ```

use libipt::flow::{Options, Step};
use libipt_recording::{
    Input, Item, Location, Reader, Selection,
    perf::{CodeSearch, PerfData},
    symbols::Symbolizer,
};
use std::error::Error;

const COUNT: u64 = 10;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let path = arguments.next().ok_or("usage: last_instructions PERF.DATA [SYSROOT]")?;
    let mut search = CodeSearch::default();
    search.sysroot = arguments.next().map(Into::into);
    let symbolizer = Symbolizer::new(&search);
    let input = Input::perf(&PerfData::open(path)?, search);

    // The first block may begin before the instructions that are wanted.
    let (mut reader, mut surplus) =
        Reader::last(&input, Options::default(), &Selection::default(), COUNT)?;
    while let Some(item) = reader.next() {
        match item {
            Item::Step(Step::Block(block)) => {
                let surplus = usize::try_from(std::mem::take(&mut surplus))?;
                for instruction in reader.decoder().instructions(&block).skip(surplus) {
                    let location = reader.space().locate(instruction.ip());
                    let place = location.and_then(|location| describe(&symbolizer, location));
                    println!("{:016x}  {}", instruction.ip(), place.unwrap_or_default());
                }
            }
            Item::Context(context) => println!("[{context}]"),
            Item::Error(error) => eprintln!("{error}"),
            _ => {}
        }
    }
    for (file, problem) in reader.problems() {
        eprintln!("{}: {problem}", file.name());
    }
    Ok(())
}

/// Like `main+0x1f at main.c:12`, as far as that is known.
fn describe(symbolizer: &Symbolizer, location: Location<'_>) -> Option<String> {
    let symbol = symbolizer.symbol(location)?;
    Some(match symbolizer.source_line(location) {
        Some(line) => format!("{symbol} at {line}"),
        None => symbol.to_string(),
    })
}
