//! Items of the reader in, lines out.

use crate::{
    check, events, flags::Flags, render::Renderer, text_cache::TextCache, time::TimeFormat,
};
use libipt::{
    Error, Phase,
    flow::{Block, Memo, Run, Step},
};
use libipt_cli::{Failure, Output, Report, Session, Text};
use libipt_recording::{Item, Reader};

/// Prints steps and counts them.
pub(crate) struct Listing<'a> {
    flags: &'a Flags,
    times: TimeFormat,
    renderer: Renderer,
    cache: TextCache,
    /// The blocks in which `--check` found nothing.
    checked: Memo<Block, ()>,
    /// How many more instructions come before those that `--last` asks for.
    left_out: u64,
    instructions: u64,
    blocks: u64,
}

impl<'a> Listing<'a> {
    pub(crate) fn new(flags: &'a Flags, session: &Session) -> Result<Self, Failure> {
        let renderer = Renderer::new(flags.layout, session.symbolizer());
        Ok(Self {
            flags,
            times: TimeFormat::new(&flags.layout, session.input())?,
            renderer,
            cache: Default::default(),
            checked: Default::default(),
            left_out: session.left_out(),
            instructions: Default::default(),
            blocks: Default::default(),
        })
    }

    /// Prints `item`, the last of `reader`.
    #[inline]
    pub(crate) fn item(
        &mut self,
        item: &Item,
        reader: &Reader,
        output: &mut Output,
    ) -> Result<(), Failure> {
        let layout = &self.flags.layout;
        match item {
            Item::Step(Step::Block(block)) => self.block(block, reader, output),
            Item::Step(Step::Run(run)) => self.run(run, reader, output)?,
            Item::Step(Step::CacheFull) => self.cache.clear(),
            Item::Error(error) => print_error(error, output),
            Item::Gap(gap) => writeln!(output, "[gap: {gap}]"),
            Item::Sideband(note) => {
                write!(output, "{}", note.display(&self.flags.sideband_format.format))
            }
            _ if layout.quiet => {}
            Item::Step(Step::Event(event)) if !event.is_status_update() => {
                events::print(event, reader.step_offset(), layout, self.times, output);
            }
            Item::Step(Step::EndOfTrace) => output.push("[end of trace]\n"),
            Item::Context(context) => writeln!(output, "[{context}]"),
            _ => {}
        }
        output.drain()
    }

    fn run(&mut self, run: &Run, reader: &Reader, output: &mut Output) -> Result<(), Failure> {
        let layout = &self.flags.layout;
        let decoder = reader.decoder();
        let blocks = decoder.transitions().iter().map(|&transition| decoder.blocks(transition));
        let lines_vary = !layout.quiet && (self.flags.shows_blocks() || self.has_prefix(reader));
        if lines_vary || self.left_out != 0 {
            for block in blocks.flatten() {
                self.block(&block, reader, output);
                output.drain()?;
            }
            return Ok(());
        }
        self.instructions += run.instruction_count();
        if self.flags.counts_blocks() {
            self.blocks += blocks.map(|blocks| blocks.len() as u64).sum::<u64>();
        }
        if layout.quiet {
            return Ok(());
        }
        self.cache.print_run(reader, &mut self.renderer, output)
    }

    fn has_prefix(&self, reader: &Reader) -> bool {
        let layout = &self.flags.layout;
        layout.offset || layout.shows_time() || reader.decoder().stream().is_speculative()
    }

    fn block(&mut self, block: &Block, reader: &Reader, output: &mut Text) {
        let count = block.instruction_count();
        let left_out = self.left_out.min(count);
        if self.left_out != 0 {
            self.left_out -= left_out;
            if left_out == count {
                return;
            }
        }
        self.instructions += count - left_out;
        self.blocks += 1;
        if self.flags.shows_blocks() && left_out == 0 {
            output.line(|line| {
                line.str("[block");
                if self.flags.has_statistics() {
                    line.str(" ").hex(self.blocks);
                }
                line.str("]\n");
            });
        }
        if count == 0 {
            return;
        }
        if !self.flags.layout.quiet {
            let is_plain = !self.has_prefix(reader) && left_out == 0;
            let lines = self.cache.block(block, reader, &mut self.renderer);
            if is_plain {
                output.push(lines);
            } else {
                print_lines(lines, left_out as usize, self.flags, self.times, reader, output);
            }
        }
        if self.flags.decoding.check {
            self.check(block, reader, output);
        }
    }

    fn check(&mut self, block: &Block, reader: &Reader, output: &mut Text) {
        let clean = self.checked.entry(reader.decoder(), block);
        if clean.replace(()).is_some() {
            return;
        }
        for instruction in reader.decoder().instructions(block) {
            if let Some((kind, text)) = check::disagreement(&instruction) {
                error_line(reader.step_offset(), instruction.ip(), kind, &text, output);
                *clean = None;
            }
        }
    }

    /// Prints the statistics.
    pub(crate) fn finish(&self, output: &mut Text, report: &mut Report) {
        self.renderer.explain(report);
        if self.flags.counts_instructions() {
            writeln!(output, "insn: {}.", self.instructions);
        }
        if self.flags.counts_blocks() {
            let blocks = if self.flags.decoding.insn_decoder { 0 } else { self.blocks };
            writeln!(output, "blocks:\t{blocks}.");
        }
    }
}

/// Prints the `lines` of a block, but for the first `left_out`, with the columns before the address.
fn print_lines(
    lines: &[u8],
    left_out: usize,
    flags: &Flags,
    times: TimeFormat,
    reader: &Reader,
    output: &mut Text,
) {
    let layout = &flags.layout;
    let stream = reader.decoder().stream();
    let mut start = 0;
    for (number, end) in memchr::memchr_iter(b'\n', lines).enumerate() {
        let rest = &lines[std::mem::replace(&mut start, end + 1)..=end];
        if number < left_out {
            continue;
        }
        // libipt's instruction decoder reads the whole block to yield its first instruction.
        let is_ahead = flags.decoding.insn_decoder && number != 0;
        let offset = if is_ahead { stream.offset() } else { reader.step_offset() };
        output.line(|line| {
            if layout.offset {
                line.hex16(offset).str("  ");
            }
            if layout.shows_time() {
                times.write(stream.event_ticks(), line);
            }
            line.str_if(stream.is_speculative(), "? ");
        });
        output.push(rest);
    }
}

fn print_error(error: &Error, output: &mut Text) {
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
