//! Random programs and their traces, with the truth about what ran.
//!
//! Nothing here uses the decoder's rules or its packet encoder, so a fault in those cannot cancel
//! itself out. The same seed and knobs always give the same result.
//!
//! ```
//! use libipt::flow::{Decoder, Options};
//! use libipt_tests::generate::{Knobs, generate};
//!
//! let run = generate(7, &Knobs { deferred_tips: true, ..Knobs::default() });
//! let decoded = Decoder::new(run.stream(), Options::default()).into_instructions();
//! assert!(decoded.map(|instruction| instruction.unwrap().ip()).eq(run.addresses));
//! ```

mod assemble;
mod damage;
mod encoder;
mod machine;
mod plain;
mod program;

pub use damage::{damage_code, damage_trace};

use fastrand::Rng;
use libipt::{Config, flow::Stream, image::Image};
use std::ops::Range;

/// What a program and its trace may contain.
#[derive(Clone, Debug)]
pub struct Knobs {
    /// About how many instructions run.
    pub length: usize,
    /// About how many functions the program has.
    pub functions: usize,
    /// Each call from the main loop takes one of only so many paths, which then repeat as those of
    /// real programs do. Otherwise every branch goes at random.
    pub paths: Option<u64>,
    /// The code is more like a compiler's: blocks are longer, few branches are indirect or enter the
    /// kernel, and none probes a decoder's limits.
    pub is_ordinary: bool,
    /// The program runs in 32-bit mode.
    pub is_32_bit: bool,
    /// Far calls lead to code in the other of 32-bit and 64-bit mode.
    pub mode_switches: bool,
    /// The longest stretch of code without a branch.
    pub longest_block: usize,
    /// Some returns go elsewhere than to their caller.
    pub retpolines: bool,
    /// The code has PTWRITE instructions.
    pub ptwrite: bool,
    /// The code has transactions, and some abort.
    pub transactions: bool,
    /// Code is cut into adjacent sections at arbitrary bytes.
    pub split_sections: bool,
    /// Interrupts arrive.
    pub interrupts: bool,
    /// Tracing is off in the kernel and in some called functions.
    pub disable: bool,
    /// Packets get lost in overflows.
    pub overflow: bool,
    /// A return to its caller takes one TNT bit.
    pub return_compression: bool,
    /// It does so even if a PSB came after the call, which hardware avoids.
    pub compression_across_psbs: bool,
    /// TNT packets hold up to 47 bits.
    pub long_tnt: bool,
    /// A TIP may wait until the TNT packet before it is full.
    pub deferred_tips: bool,
    /// PAD packets lie between the others.
    pub padding: bool,
    /// TSC, TMA and CBR packets.
    pub tsc: bool,
    /// MTC packets.
    pub mtc: bool,
    /// CYC packets.
    pub cyc: bool,
    /// About how many bytes lie between PSBs.
    pub psb_period: usize,
    /// Loads the library this many pages higher, and the program twice as many. The code stays the
    /// same and so does the path through it, up to the second PSB.
    pub slide: u8,
}

impl Default for Knobs {
    /// A plain 64-bit program, traced with return compression and without time.
    fn default() -> Self {
        Self::with(|| false)
    }
}

impl Knobs {
    fn with(mut switch: impl FnMut() -> bool) -> Self {
        Self {
            length: 10_000,
            functions: 20,
            paths: None,
            is_ordinary: false,
            is_32_bit: switch() && switch(),
            mode_switches: switch(),
            longest_block: 40,
            retpolines: switch(),
            ptwrite: switch(),
            transactions: switch(),
            split_sections: switch(),
            interrupts: switch(),
            disable: switch(),
            overflow: switch() && switch(),
            return_compression: !(switch() && switch()),
            compression_across_psbs: switch() && switch(),
            long_tnt: switch() && switch(),
            deferred_tips: switch() && switch(),
            padding: switch(),
            tsc: switch() || switch(),
            mtc: switch(),
            cyc: switch(),
            psb_period: 2048,
            slide: 0,
        }
    }

    /// Any mix of features, for a run of about `length` instructions.
    pub fn random(rng: &mut Rng, length: usize) -> Self {
        let switches = Self::with(|| rng.bool());
        Self {
            length,
            functions: 2 << rng.u32(..7),
            longest_block: pick(rng, &[10, 40, 40, 300, 3000]).min(length / 10),
            psb_period: pick(rng, &[64, 256, 2048, 16_384]),
            ..switches
        }
    }
}

/// A program, one run of it, and the trace of that run.
#[derive(Clone, Debug)]
pub struct Generated {
    /// The code.
    pub sections: Vec<Section>,
    /// The name and addresses of each function.
    pub functions: Vec<(String, Range<u64>)>,
    /// The packets.
    pub trace: Vec<u8>,
    /// The clock parameters.
    pub config: Config,
    /// The instructions that ran, without those that were untraced or lost in an overflow.
    pub addresses: Vec<u64>,
    /// Whether each conditional branch among them was taken.
    pub outcomes: Vec<bool>,
    /// The operand of each PTWRITE among them.
    pub payloads: Vec<u64>,
    /// The PSBs, in order. The first is at offset 0.
    pub psbs: Vec<Psb>,
}

/// Code at its address.
#[derive(Clone, Debug)]
pub struct Section {
    /// The address of the first byte.
    pub address: u64,
    /// The code.
    pub bytes: Vec<u8>,
}

/// Where a PSB lies, in the trace and in [`Generated::addresses`].
#[derive(Clone, Copy, Debug)]
pub struct Psb {
    /// Its offset in the trace.
    pub offset: usize,
    /// How many instructions the packets before it account for.
    pub proven: usize,
    /// How many had run. Those beyond `proven` are known only from its header.
    pub executed: usize,
}

impl Generated {
    /// The code as an image.
    pub fn image(&self) -> Image {
        image_of(&self.sections)
    }

    /// The trace with its code, ready to decode.
    pub fn stream(&self) -> Stream {
        Stream::new(self.trace.clone(), &self.config, self.image())
    }
}

/// An image with each of `sections`.
pub fn image_of(sections: &[Section]) -> Image {
    let mut image = Image::new();
    sections.iter().for_each(|section| image.map(section.address, section.bytes.clone()));
    image
}

/// Makes a program, runs it along a random path and encodes that as a processor would.
pub fn generate(seed: u64, knobs: &Knobs) -> Generated {
    let mut rng = Rng::with_seed(seed);
    let mut program = program::Program::new(rng.fork(), knobs);
    let (sections, functions) = assemble::assemble(&mut program, &mut rng, knobs);
    Generated { sections, functions, ..machine::run(&program, rng, knobs) }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}
