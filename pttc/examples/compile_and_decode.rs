//! Compiles a `.ptt` file in memory, and prints the instructions that its trace says ran.
//!
//! ```sh
//! cargo run -p pttc --example compile_and_decode -- samples/countdown.ptt
//! ```

use libipt::{
    Config,
    flow::{Decoder, Options, Stream},
    image::Image,
};
use std::{error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: compile_and_decode FILE.ptt")?;
    let output = pttc::compile(&fs::read(&path)?, &path, None)?;

    let mut image = Image::new();
    image.map(output.origin(), output.code().bytes().to_vec());
    let stream = Stream::new(output.trace().bytes().to_vec(), &Config::default(), image);
    for instruction in Decoder::new(stream, Options::default()).into_instructions() {
        let instruction = instruction?;
        println!("{:016x}  {:02x?}", instruction.ip(), instruction.bytes());
    }
    Ok(())
}
