//! The text of each block, rendered once and then copied.

use libipt::flow::{Block, Decoder, Transition};
use libipt_cli::{Failure, Output, Text};

/// The cache starts afresh when it has this many bytes.
const MOST_BYTES: usize = 64 << 20;

/// Consecutive items of a buffer. An empty span stands for "not made yet".
#[derive(Clone, Copy, Debug, Default)]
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
}

/// Renders the lines of a block.
pub(crate) trait Render: FnMut(&Block, &mut Text) {}
impl<F: FnMut(&Block, &mut Text)> Render for F {}

#[derive(Debug, Default)]
pub(crate) struct TextCache {
    text: Text,
    /// By block index: its part of `text`.
    blocks: Vec<Span>,
    /// The parts of `text` that make up transitions. Neighbours are joined.
    spans: Vec<Span>,
    /// By transition index: its part of `spans`.
    transitions: Vec<Span>,
}

impl TextCache {
    pub(crate) fn clear(&mut self) {
        self.text.clear();
        self.blocks.clear();
        self.spans.clear();
        self.transitions.clear();
    }

    fn make_room(&mut self) {
        if self.text.len() + self.spans.len() * size_of::<Span>() > MOST_BYTES {
            self.clear();
        }
    }

    /// The lines of `block`.
    #[inline]
    pub(crate) fn block(&mut self, block: &Block, mut render: impl Render) -> &[u8] {
        self.make_room();
        self.block_span(block, &mut render).of(self.text.as_bytes())
    }

    #[inline]
    fn block_span(&mut self, block: &Block, render: &mut impl Render) -> Span {
        let span = slot(&mut self.blocks, block.index());
        if span.len == 0 {
            let start = self.text.len();
            render(block, &mut self.text);
            *span = Span::between(start, self.text.len());
        }
        *span
    }

    /// Prints the lines of the decoder's last run.
    pub(crate) fn print_run(
        &mut self,
        decoder: &Decoder,
        mut render: impl Render,
        output: &mut Output,
    ) -> Result<(), Failure> {
        for &transition in decoder.transitions() {
            let spans = match self.transitions.get(transition.index()) {
                Some(&spans) if spans.len != 0 => spans,
                _ => self.add_transition(decoder, transition, &mut render),
            };
            for span in spans.of(&self.spans) {
                output.push(span.of(self.text.as_bytes()));
            }
            output.drain()?;
        }
        Ok(())
    }

    #[cold]
    fn add_transition(
        &mut self,
        decoder: &Decoder,
        transition: Transition,
        render: &mut impl Render,
    ) -> Span {
        self.make_room();
        let first = self.spans.len();
        for block in decoder.blocks(transition) {
            let span = self.block_span(&block, render);
            match self.spans[first..].last_mut() {
                Some(last) if last.start + last.len == span.start => last.len += span.len,
                _ => self.spans.push(span),
            }
        }
        let spans = Span::between(first, self.spans.len());
        *slot(&mut self.transitions, transition.index()) = spans;
        spans
    }
}

#[inline]
pub(crate) fn slot<T: Clone + Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    if index >= table.len() {
        table.resize(index + 1, T::default());
    }
    &mut table[index]
}
