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
    pieces: Vec<Span>,
    /// By transition index: its part of `pieces`.
    transitions: Vec<Span>,
}

impl TextCache {
    pub(crate) fn clear(&mut self) {
        self.text.clear();
        self.blocks.clear();
        self.pieces.clear();
        self.transitions.clear();
    }

    fn make_room(&mut self) {
        if self.text.len() + self.pieces.len() * size_of::<Span>() > MOST_BYTES {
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
            let pieces = match self.transitions.get(transition.index()) {
                Some(&pieces) if pieces.len != 0 => pieces,
                _ => self.add_transition(decoder, transition, &mut render),
            };
            for piece in pieces.of(&self.pieces) {
                output.push(piece.of(self.text.as_bytes()));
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
        let first = self.pieces.len();
        for block in decoder.blocks(transition) {
            let span = self.block_span(&block, render);
            match self.pieces[first..].last_mut() {
                Some(last) if last.start + last.len == span.start => last.len += span.len,
                _ => self.pieces.push(span),
            }
        }
        let pieces = Span::between(first, self.pieces.len());
        *slot(&mut self.transitions, transition.index()) = pieces;
        pieces
    }
}

#[inline]
pub(crate) fn slot<T: Clone + Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    if index >= table.len() {
        table.resize(index + 1, T::default());
    }
    &mut table[index]
}
