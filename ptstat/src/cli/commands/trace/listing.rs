//! Printing each event of a timeline as it comes.
//!
//! There can be a line for every ten instructions, so each [`Style`] renders what it can only once:
//! a function when it is announced, and the thread and the time when those change.

use crate::{
    analysis::{
        profile::{Function, Thread},
        timeline::{Entrance, Moment, Timeline},
    },
    cli::job::SharedOutput,
};
use libipt_cli::{Failure, Text};
use std::io;

/// One line, or the half of one.
#[derive(Clone, Copy)]
pub(super) enum Event<'a> {
    Enter(Frame),
    /// The frame has returned, or else was cut off.
    Leave {
        frame: Frame,
        has_returned: bool,
    },
    Gap(&'a str),
    /// It lasts so long.
    Untraced(u64),
    PtWrite(u64),
}

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) function: usize,
    pub(super) entrance: Entrance,
    pub(super) start: Moment,
}

/// Where an event happens.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) thread: usize,
    /// The frames around it, without its own.
    pub(super) frames: &'a [Frame],
    pub(super) at: Moment,
}

/// How events look. Threads and functions are numbered as in a [`Timeline`].
pub(super) trait Style {
    fn thread(&mut self, thread: &Thread);

    fn function(&mut self, function: &Function);

    fn write(&mut self, event: Event<'_>, context: Context<'_>, text: &mut Text);
}

pub(super) struct Listing<'a, S> {
    style: S,
    output: SharedOutput<'a>,
    stacks: Vec<Vec<Frame>>,
}

impl<'a, S: Style> Listing<'a, S> {
    pub(super) fn new(style: S, output: SharedOutput<'a>) -> Self {
        Self { style, output, stacks: Vec::new() }
    }

    #[inline(always)]
    fn write(&mut self, event: Event<'_>, thread: usize, at: Moment) -> io::Result<()> {
        let mut output = self.output.borrow_mut();
        self.style.write(event, Context { thread, frames: &self.stacks[thread], at }, &mut output);
        output.drain().map_err(|failure| match failure {
            Failure::Output(error) => error,
            Failure::Usage(message) | Failure::Fatal(message) => io::Error::other(message),
        })
    }
}

impl<S: Style> Timeline for Listing<'_, S> {
    fn thread(&mut self, thread: &Thread) -> io::Result<()> {
        self.stacks.push(Vec::new());
        self.style.thread(thread);
        Ok(())
    }

    fn function(&mut self, function: &Function) -> io::Result<()> {
        self.style.function(function);
        Ok(())
    }

    #[inline]
    fn enter(
        &mut self,
        thread: usize,
        function: usize,
        entrance: Entrance,
        at: Moment,
    ) -> io::Result<()> {
        let frame = Frame { function, entrance, start: at };
        let result = self.write(Event::Enter(frame), thread, at);
        self.stacks[thread].push(frame);
        result
    }

    #[inline]
    fn leave(&mut self, thread: usize, has_returned: bool, at: Moment) -> io::Result<()> {
        let frame = self.stacks[thread].pop().expect("`enter` and `leave` nest");
        self.write(Event::Leave { frame, has_returned }, thread, at)
    }

    fn gap(&mut self, thread: usize, reason: &str, at: Moment) -> io::Result<()> {
        self.write(Event::Gap(reason), thread, at)
    }

    fn untraced(&mut self, thread: usize, from: Moment, to: Moment) -> io::Result<()> {
        self.write(Event::Untraced(to.since(from).unwrap_or(0)), thread, from)
    }

    fn ptwrite(&mut self, thread: usize, value: u64, at: Moment) -> io::Result<()> {
        self.write(Event::PtWrite(value), thread, at)
    }
}

/// A text that, if it is short, is copied with a fixed size and so without a call of `memcpy`.
#[derive(Default)]
pub(super) struct Snippet {
    /// Padded to [`Self::SHORT`].
    bytes: Vec<u8>,
    len: usize,
}

impl Snippet {
    const SHORT: usize = 64;

    pub(super) fn new(text: &str) -> Self {
        let mut snippet = Self::default();
        snippet.set(text.as_bytes());
        snippet
    }

    pub(super) fn set(&mut self, text: &[u8]) {
        self.len = text.len();
        self.bytes.clear();
        self.bytes.extend_from_slice(text);
        self.bytes.resize(text.len().max(Self::SHORT), 0);
    }

    #[inline(always)]
    pub(super) fn write(&self, text: &mut Text) {
        if let Ok(bytes) = <&[u8; Self::SHORT]>::try_from(&self.bytes[..]) {
            text.room(Self::SHORT).copy_from_slice(bytes);
            text.advance(self.len);
        } else {
            text.push(&self.bytes);
        }
    }
}

/// The part of a line that gives the thread and the time, which mostly is that of the line before.
#[derive(Default)]
pub(super) struct Stamp {
    key: Option<(usize, Option<u64>)>,
    snippet: Snippet,
    scratch: Text,
}

impl Stamp {
    #[inline(always)]
    pub(super) fn write(
        &mut self,
        thread: usize,
        at: Moment,
        text: &mut Text,
        render: impl FnOnce(&mut Text),
    ) {
        if self.key != Some((thread, at.clock())) {
            self.key = Some((thread, at.clock()));
            self.scratch.clear();
            render(&mut self.scratch);
            self.snippet.set(self.scratch.as_bytes());
        }
        self.snippet.write(text);
    }
}
