//! Adds up the address of every instruction in a raw trace.
//!
//! ```sh
//! cargo run --release --example sum_addresses -- samples/hello.pt samples/hello.bin 0 48 0x40010c
//! ```

use libipt::{
    Bytes, Config,
    flow::{Decoder, Options, Stream},
    image::Image,
};
use std::{error::Error, fs::File, num::ParseIntError};

const USAGE: &str = "usage: sum_addresses TRACE CODE [FROM TO ADDRESS]...";

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [trace, code, sections @ ..] = &args[..] else { return Err(USAGE.into()) };
    let trace = Bytes::map(&File::open(trace)?)?;
    let code = Bytes::map(&File::open(code)?)?;

    // Each section is a range of the code file, and the address at which it was loaded.
    let mut image = Image::new();
    for section in sections.chunks(3) {
        let [from, to, address] = section else { return Err(USAGE.into()) };
        image.map(number(address)?, code.slice(number(from)? as usize..number(to)? as usize));
    }

    let decoder = Decoder::new(Stream::new(trace, &Config::default(), image), Options::default());
    let (mut count, mut sum) = (0_u64, 0_u64);
    for instruction in decoder.into_instructions() {
        match instruction {
            Ok(instruction) => {
                count += 1;
                sum = sum.wrapping_add(instruction.ip());
            }
            Err(error) => eprintln!("{error}"), // decoding goes on
        }
    }
    println!("{count} instructions, sum {sum:#x}");
    Ok(())
}

fn number(text: &str) -> Result<u64, ParseIntError> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16))
}
