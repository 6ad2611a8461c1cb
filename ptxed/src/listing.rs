//! Decoder steps in, lines out.

use crate::{
    check, events,
    flags::Flags,
    render::Renderer,
    text_cache::{Render, TextCache, slot},
};
use libipt::{
    Error, Phase,
    flow::{Block, Decoder, Step},
};
use libipt_cli::{Failure, Output, Text};

/// Prints steps and counts them.
pub(crate) struct Listing<'a> {
    flags: &'a Flags,
    renderer: Renderer,
    cache: TextCache,
    /// By block index: `--check` found nothing.
    checked: Vec<bool>,
    instructions: u64,
    blocks: u64,
}

impl<'a> Listing<'a> {
    pub(crate) fn new(flags: &'a Flags) -> Self {
        let renderer = Renderer::new(&flags.layout);
        let (cache, checked) = Default::default();
        Self { flags, renderer, cache, checked, instructions: 0, blocks: 0 }
    }

    /// Prints `step`, the last of `decoder`.
    #[inline]
    pub(crate) fn step(
        &mut self,
        step: &Step,
        decoder: &Decoder,
        output: &mut Output,
    ) -> Result<(), Failure> {
        let layout = &self.flags.layout;
        self.instructions += step.instruction_count();
        match step {
            Step::Block(block) => self.block(block, decoder, output),
            Step::Run(_) => self.run(decoder, output)?,
            Step::Event(event) if !layout.quiet && !event.is_status_update() => {
                events::print(event, decoder.step_offset(), layout, output);
            }
            Step::EndOfTrace if !layout.quiet => output.push("[end of trace]\n"),
            Step::CacheFull => {
                self.cache.clear();
                self.checked.clear();
            }
            _ => {}
        }
        output.drain()
    }

    fn run(&mut self, decoder: &Decoder, output: &mut Output) -> Result<(), Failure> {
        let (layout, transitions) = (&self.flags.layout, decoder.transitions());
        if !layout.quiet && (self.flags.shows_blocks() || self.has_prefix(decoder)) {
            for block in transitions.iter().flat_map(|&transition| decoder.blocks(transition)) {
                self.block(&block, decoder, output);
                output.drain()?;
            }
            return Ok(());
        }
        if self.flags.counts_blocks() {
            self.blocks +=
                transitions.iter().map(|&it| decoder.blocks(it).len() as u64).sum::<u64>();
        }
        if layout.quiet {
            return Ok(());
        }
        self.cache.print_run(decoder, lines(&mut self.renderer, decoder), output)
    }

    fn has_prefix(&self, decoder: &Decoder) -> bool {
        self.flags.layout.offset || self.flags.layout.time || decoder.stream().is_speculative()
    }

    fn block(&mut self, block: &Block, decoder: &Decoder, output: &mut Text) {
        self.blocks += 1;
        if self.flags.shows_blocks() {
            output.line(|line| {
                line.str("[block");
                if self.flags.has_statistics() {
                    line.str(" ").hex(self.blocks);
                }
                line.str("]\n");
            });
        }
        if block.instruction_count() == 0 {
            return;
        }
        if !self.flags.layout.quiet {
            let has_prefix = self.has_prefix(decoder);
            let lines = self.cache.block(block, lines(&mut self.renderer, decoder));
            if has_prefix {
                print_prefixed(lines, self.flags, decoder, output)
            } else {
                output.push(lines)
            }
        }
        if self.flags.decoding.check && !*slot(&mut self.checked, block.index()) {
            let before = output.len();
            for instruction in decoder.instructions(block) {
                if let Some((kind, text)) = check::disagreement(&instruction) {
                    error_line(decoder.step_offset(), instruction.ip(), kind, &text, output);
                }
            }
            self.checked[block.index()] = output.len() == before;
        }
    }

    pub(crate) fn statistics(&self, output: &mut Text) {
        if self.flags.counts_instructions() {
            writeln!(output, "insn: {}.", self.instructions);
        }
        if self.flags.counts_blocks() {
            let blocks = if self.flags.decoding.insn_decoder { 0 } else { self.blocks };
            writeln!(output, "blocks:\t{blocks}.");
        }
    }
}

fn lines(renderer: &mut Renderer, decoder: &Decoder) -> impl Render {
    |block: &Block, text: &mut Text| {
        decoder.instructions(block).for_each(|instruction| renderer.line(&instruction, text));
    }
}

/// Prints the `lines` of a block with the columns before the address.
fn print_prefixed(lines: &[u8], flags: &Flags, decoder: &Decoder, output: &mut Text) {
    let (layout, stream) = (&flags.layout, decoder.stream());
    let (mut offset, mut start) = (decoder.step_offset(), 0);
    for end in memchr::memchr_iter(b'\n', lines) {
        output.line(|line| {
            if layout.offset {
                line.hex16(offset).str("  ");
            }
            if layout.time {
                line.hex16(stream.event_ticks()).str("  ");
            }
            line.str_if(stream.is_speculative(), "? ");
        });
        output.push(&lines[start..=end]);
        start = end + 1;
        // libipt's instruction decoder reads the whole block to yield its first instruction.
        if flags.decoding.insn_decoder {
            offset = stream.offset();
        }
    }
}

pub(crate) fn print_error(error: &Error, output: &mut Text) {
    let kind = match error.phase() {
        Phase::Sync => "sync error",
        Phase::Resync => "resync error",
        _ => "error",
    };
    error_line(
        error.offset(),
        error.ip().unwrap_or(0),
        kind,
        error.kind().libipt_message(),
        output,
    );
}

pub(crate) fn error_line(offset: u64, ip: u64, kind: &str, text: &str, output: &mut Text) {
    output.line(|line| {
        line.str("[").hex(offset).str(", ").hex(ip).str(": ").str(kind).str(": ");
        line.str(text).str("]\n");
    });
}
