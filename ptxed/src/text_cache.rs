//! The text of each block, rendered once and then copied.
//!
//! Processes share blocks, each at its own addresses. A block keeps one text, whose addresses are
//! overwritten when it runs elsewhere. That costs a fraction of rendering it, and no memory.

use crate::{address_field::AddressField, render::Renderer};
use libipt::flow::{Block, Memo, Transition};
use libipt_cli::{Failure, Output, Text};
use libipt_recording::{CodeSpace, Reader};

/// The cache starts afresh when it has this many bytes, without the fields, of which a line has at
/// most two.
const MOST_BYTES: usize = 64 << 20;

/// Consecutive items of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Span {
    start: u32,
    len: u32,
}

impl Span {
    fn between(start: usize, end: usize) -> Self {
        Self { start: start as u32, len: (end - start) as u32 }
    }

    #[inline(always)]
    fn of<T>(self, buffer: &[T]) -> &[T] {
        &buffer[self.start as usize..][..self.len as usize]
    }

    fn of_mut<T>(self, buffer: &mut [T]) -> &mut [T] {
        &mut buffer[self.start as usize..][..self.len as usize]
    }
}

#[derive(Clone, Copy, Debug)]
struct BlockText {
    /// The address that the text now shows.
    ip: u64,
    text: Span,
    fields: Span,
}

#[derive(Clone, Copy, Debug)]
struct TransitionText {
    spans: Span,
    /// The cache's `space_changes` when its blocks were last given their addresses.
    space_changes: u64,
}

#[derive(Debug, Default)]
pub(crate) struct TextCache {
    text: Vec<u8>,
    /// The addresses in `text`, each with its position in its block's part of that.
    fields: Vec<AddressField>,
    /// The parts of `text` that make up transitions. Neighbours are joined.
    spans: Vec<Span>,
    blocks: Memo<Block, BlockText>,
    transitions: Memo<Transition, TransitionText>,
    /// The mappings of the last code shown. While they stay, so do the addresses of each transition.
    space: CodeSpace,
    space_changes: u64,
    scratch: Text,
}

impl TextCache {
    #[inline]
    fn make_room(&mut self) {
        if self.text.len() + size_of_val(&self.spans[..]) > MOST_BYTES {
            self.clear();
        }
    }

    pub(crate) fn clear(&mut self) {
        self.text.clear();
        self.fields.clear();
        self.spans.clear();
        self.blocks.clear();
        self.transitions.clear();
    }

    #[inline]
    fn follow_space(&mut self, reader: &Reader) {
        if !reader.space().is_same_version(&self.space) {
            self.space = reader.space().clone();
            self.space_changes += 1;
        }
    }

    /// The lines of `block`.
    #[inline]
    pub(crate) fn block(
        &mut self,
        block: &Block,
        reader: &Reader,
        renderer: &mut Renderer,
    ) -> &[u8] {
        self.make_room();
        self.follow_space(reader);
        self.block_span(block, reader, renderer).of(&self.text)
    }

    #[inline]
    fn block_span(&mut self, block: &Block, reader: &Reader, renderer: &mut Renderer) -> Span {
        if let Some(known) = self.blocks.entry(reader.decoder(), block) {
            let distance = block.ip().wrapping_sub(std::mem::replace(&mut known.ip, block.ip()));
            let text = known.text.of_mut(&mut self.text);
            let relocate = |field: &mut AddressField| field.relocate(distance, text);
            if distance == 0 || known.fields.of_mut(&mut self.fields).iter_mut().all(relocate) {
                return known.text;
            }
        }
        self.render(block, reader, renderer)
    }

    #[cold]
    fn render(&mut self, block: &Block, reader: &Reader, renderer: &mut Renderer) -> Span {
        let start = self.text.len();
        let first_field = self.fields.len();
        self.scratch.clear();
        for instruction in reader.decoder().instructions(block) {
            renderer.line(&instruction, reader.space(), &mut self.scratch, &mut self.fields);
        }
        self.text.extend(self.scratch.as_bytes());
        let text = Span::between(start, self.text.len());
        let fields = Span::between(first_field, self.fields.len());
        *self.blocks.entry(reader.decoder(), block) =
            Some(BlockText { ip: block.ip(), text, fields });
        text
    }

    /// Prints the lines of the reader's last run.
    pub(crate) fn print_run(
        &mut self,
        reader: &Reader,
        renderer: &mut Renderer,
        output: &mut Output,
    ) -> Result<(), Failure> {
        self.follow_space(reader);
        let decoder = reader.decoder();
        for &transition in decoder.transitions() {
            let spans = match *self.transitions.entry(decoder, &transition) {
                Some(known) if known.space_changes == self.space_changes => known.spans,
                _ => self.update_transition(transition, reader, renderer),
            };
            for span in spans.of(&self.spans) {
                output.push(span.of(&self.text));
            }
            output.drain()?;
        }
        Ok(())
    }

    /// Renders or relocates the blocks of `transition`, and returns its part of `spans`.
    #[inline(never)]
    fn update_transition(
        &mut self,
        transition: Transition,
        reader: &Reader,
        renderer: &mut Renderer,
    ) -> Span {
        self.make_room();
        let first = self.spans.len();
        for block in reader.decoder().blocks(transition) {
            let span = self.block_span(&block, reader, renderer);
            match self.spans[first..].last_mut() {
                Some(last) if last.start + last.len == span.start => last.len += span.len,
                _ => self.spans.push(span),
            }
        }
        let mut spans = Span::between(first, self.spans.len());
        let entry = self.transitions.entry(reader.decoder(), &transition);
        if let Some(old) = entry.filter(|old| old.spans.of(&self.spans) == spans.of(&self.spans)) {
            self.spans.truncate(first);
            spans = old.spans;
        }
        *entry = Some(TransitionText { spans, space_changes: self.space_changes });
        spans
    }
}
