//! A decoder that goes no further than it is asked to.
//!
//! It still uses the fast loop, and hands the blocks of a run out one by one. When the caller asks
//! what only the walker knows, or changes the image, the stream goes back to the start of the run,
//! and walks to where the caller is.

mod back;
mod block_table;
mod forward;

use super::{
    Block, Detail, Options, Stats, Stream,
    cache::{Cache, ContextId, Hop},
    fast::Track,
    stream::Checkpoint,
    walker::Walk,
};
use crate::{
    Config, Error, ErrorKind,
    code::{Instruction, Mode},
    event::{Event, Stamp},
    image::{AddressSpace, Image, Origin},
};
use block_table::BlockTable;
use std::{fmt, ops::Range};

/// So many blocks are walked before the first run. A caller who asks for the offset after each
/// instruction has shown itself by then.
const WALKED_AT_FIRST: u32 = 4;

/// Decodes a [`Stream`] one instruction, block or event at a time, as a debugger wants it.
///
/// Unlike a [`Decoder`](super::Decoder), it says what is [upcoming](Self::upcoming) before that has
/// any effect, takes a new image between any two instructions, stops at an error, and goes on past
/// the end of the trace for as long as the code needs none. It uses the caller's thread alone.
///
/// ```
/// use libipt::flow::{Options, Stepper, Stream, Upcoming};
/// use libipt::packet::{CompressedIp::Full, Packet};
/// use libipt::{Config, image::Image};
///
/// let mut image = Image::new();
/// image.map(0x1000, [0x90, 0x90, 0xc3]);
/// let mut trace = Vec::new();
/// for packet in [Packet::Psb, Packet::Fup(Full(0x1000)), Packet::PsbEnd] {
///     packet.encode(&mut trace)?;
/// }
///
/// let mut stepper = Stepper::new(Options::default());
/// stepper.start(Stream::new(trace, &Config::default(), image));
/// let mut ips = Vec::new();
/// loop {
///     if let Upcoming::Event(_) = stepper.upcoming() {
///         stepper.event();
///     } else if let Some((instruction, _)) = stepper.instruction() {
///         ips.push(instruction.ip());
///     } else {
///         break;
///     }
/// }
/// assert_eq!(ips, [0x1000, 0x1001, 0x1002]);
/// # Ok::<(), libipt::ErrorKind>(())
/// ```
pub struct Stepper {
    upcoming: Upcoming,
    /// The blocks of the run or the one block in hand, their context, and how many have been begun.
    hops: Vec<Hop>,
    context: ContextId,
    begun: usize,
    /// The instructions of the blocks begun last, and which of them have not been handed out.
    queue: Vec<u32>,
    left: Range<usize>,
    task: Task,
    /// The stream goes to the end of a run at once. It walks a single block only when the last
    /// instruction of that is handed out.
    is_run: bool,
    /// Kept until the next run or event, since the stream does not know the time after a run.
    last_run: Option<LastRun>,
    /// How many more blocks must be walked before a run may start.
    to_be_walked: u32,
    /// Code has been handed out since the last event.
    is_among_code: bool,
    stream: Stream,
    block_table: BlockTable,
    cache: Cache,
    /// Made for the first run, since it is large and many steppers see only a few blocks.
    track: Option<Box<Track>>,
    stats: Stats,
}

/// What a [`Stepper`] has next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Upcoming {
    /// An [instruction](Stepper::instruction), unless that turns out to be unreadable.
    Code,
    /// This [event](Stepper::event). Whether an enable resumes is known only once it is taken.
    Event(Event),
    /// The trace is used up. If tracing is on, code still comes, up to and with the first branch that
    /// needs trace. After that the error is [`ErrorKind::Truncated`].
    End,
    /// Nothing, until the stepper is [started](Stepper::start) again or
    /// [resynchronised](Stepper::resync). If code could not be read, a
    /// [new image](Stepper::set_image) will do too.
    Error(Error),
}

/// What the stream must do for what is upcoming.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Task {
    Walk(Walk),
    Deliver,
    Nothing,
}

struct LastRun {
    start: Checkpoint,
    /// The blocks from there up to those in hand.
    blocks: usize,
}

impl Stepper {
    /// A stepper at the end of an empty trace. Of the `options`, those about threads, recovery,
    /// detail, marks, reported times and emulated PTWRITE have no effect.
    pub fn new(options: Options) -> Self {
        let options = Options {
            detail: Detail::Transitions,
            threads: 1,
            resync_on_error: false,
            report_time: false,
            marks: false,
            emulated_ptwrite: false,
            ..options
        };
        Self {
            upcoming: Upcoming::End,
            hops: Vec::new(),
            context: ContextId::default(),
            begun: 0,
            queue: Vec::new(),
            left: 0..0,
            task: Task::Nothing,
            is_run: false,
            last_run: None,
            to_be_walked: 0,
            is_among_code: false,
            stream: Stream::new([], &Config::default(), Image::new()),
            block_table: BlockTable::default(),
            cache: Cache::new(options),
            track: None,
            stats: Stats::default(),
        }
    }

    /// Starts at the first PSB of `stream`, which must be new. Of the last stream nothing is kept
    /// but what has been learnt about its code.
    pub fn start(&mut self, mut stream: Stream) {
        stream.adopt(self.cache.options());
        self.stream = stream;
        self.last_run = None;
        self.drop_blocks();
        self.to_be_walked = WALKED_AT_FIRST;
        self.is_among_code = false;
        match self.stream.synchronise(self.cache.options()) {
            Ok(()) => self.look_ahead(),
            Err(error) => self.expect(Upcoming::Error(error), Task::Nothing),
        }
    }

    /// What comes next.
    #[inline(always)]
    pub fn upcoming(&self) -> &Upcoming {
        &self.upcoming
    }

    /// The next instruction. `None` if something else is [upcoming](Self::upcoming), which may be an
    /// error that has only now shown. A branch that does not fit the trace comes before its error.
    #[inline(always)]
    pub fn instruction(&mut self) -> Option<(&Instruction, Origin)> {
        if self.left.is_empty() {
            self.fill_queue()?;
        }
        let index = self.queue[self.left.start];
        self.left.start += 1;
        if self.left.is_empty() && self.begun == self.hops.len() {
            self.end_step();
        }
        self.block_table.instruction(index)
    }

    /// The same, if the instruction has been decoded already and more follow it, as is nearly always so.
    /// This reads no code and changes nothing that is upcoming, and so takes few machine instructions.
    #[inline(always)]
    #[doc(hidden)] // shared with libipt-capi, and not a stable API
    pub fn queued_instruction(&mut self) -> Option<(&Instruction, Origin)> {
        let next = self.left.start + 1;
        let index = *self.queue.get(self.left.start).filter(|_| next < self.left.end)?;
        let instruction = self.block_table.instruction(index)?;
        self.left.start = next;
        Some(instruction)
    }

    /// Like [`instruction`](Self::instruction), for the next block, which is never empty. The origin
    /// is that of its last instruction.
    #[inline(always)]
    pub fn block(&mut self) -> Option<(Block, Origin)> {
        if !self.left.is_empty() {
            self.catch_up();
        }
        while self.begun == self.hops.len() {
            let Task::Walk(walk) = self.task else { return None };
            if !self.begin_run(walk)
                && let Some(block) = self.walk_whole_block(walk)
            {
                return Some(block);
            }
        }
        let hop = self.hops[self.begun];
        self.begun += 1;
        let block = self.block_table.entry(hop, self.context, &self.cache).block(hop);
        if self.begun == self.hops.len() {
            self.end_step();
        }
        Some(block)
    }

    /// Like [`queued_instruction`](Self::queued_instruction), for the next block. It also leaves one
    /// that ends with a split instruction.
    #[inline(always)]
    #[doc(hidden)] // shared with libipt-capi, and not a stable API
    pub fn queued_block(&mut self) -> Option<(Block, Origin)> {
        let (&[hop, _, ..], true) = (self.hops.get(self.begun..)?, self.left.is_empty()) else {
            return None;
        };
        let block = self.block_table.known(hop, self.context)?.block(hop);
        if block.1.is_split {
            return None;
        }
        self.begun += 1;
        Some(block)
    }

    /// Takes the event that is [upcoming](Self::upcoming). `None` if there is none, or if it is
    /// contradictory; that error is upcoming then.
    pub fn event(&mut self) -> Option<Event> {
        let Upcoming::Event(mut event) = self.upcoming else { return None };
        if self.task == Task::Deliver {
            match self.stream.deliver(&event, self.cache.options()) {
                Ok(delivered) => event = delivered,
                // Going back later would undo the error.
                Err(_) if self.last_run.is_some() => {
                    self.go_back();
                    return self.event();
                }
                Err(kind) => {
                    self.fail(kind);
                    return None;
                }
            }
            self.last_run = None;
        }
        self.is_among_code = false;
        match self.stream.is_in_step() {
            true => self.look_ahead(),
            false => self.fail(ErrorKind::OutOfSync),
        }
        Some(event)
    }

    /// Goes on at the next address that the trace names, as [`Recovery::NextAddress`] does. Returns
    /// false if an error or an event on the way is upcoming instead. After taking that event, call
    /// this again.
    ///
    /// [`Recovery::NextAddress`]: super::Recovery::NextAddress
    pub fn resync(&mut self) -> bool {
        self.catch_up();
        match self.stream.resync(self.cache.options()) {
            Ok(None) => self.look_ahead(),
            Ok(Some(event)) => self.expect(Upcoming::Event(event), Task::Nothing),
            Err(error) => self.expect(Upcoming::Error(error), Task::Nothing),
        }
        self.stream.is_in_step()
    }

    /// Looks code up in `image` from the next instruction on.
    pub fn set_image(&mut self, image: Image) {
        if image.is_same_version(self.stream.image()) {
            return;
        }
        self.catch_up();
        self.stream.set_image(image);
        if matches!(self.upcoming, Upcoming::Error(error) if is_unreadable(error.kind)) {
            self.look_ahead();
        }
    }

    /// How far the trace has been read; see [`Stream::offset`].
    ///
    /// Asking this or the [`time`](Self::time) between two branches turns the fast loop off for a while.
    pub fn offset(&mut self) -> u64 {
        self.walk_run_again();
        self.stream.offset()
    }

    /// The time of the last packet that has been used.
    pub fn time(&mut self) -> Stamp {
        self.walk_run_again();
        self.stream.time()
    }

    /// The address of the next instruction, while tracing is on.
    pub fn ip(&mut self) -> u64 {
        self.catch_up();
        self.stream.ip()
    }

    /// Whether tracing is on.
    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.stream.is_enabled()
    }

    /// Whether code now runs inside a transaction.
    #[inline]
    pub fn is_speculative(&self) -> bool {
        self.stream.is_speculative()
    }

    /// The execution mode.
    pub fn mode(&self) -> Mode {
        self.stream.code().mode
    }

    /// The address space that the events so far have named.
    pub fn address_space(&self) -> AddressSpace {
        self.stream.code().space
    }

    /// What the stepper has done so far.
    pub fn stats(&self) -> Stats {
        self.cache.complete(self.stats)
    }
}

fn is_unreadable(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::NoCode { .. } | ErrorKind::BadInstruction { .. })
}

impl fmt::Debug for Stepper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stepper").field("upcoming", &self.upcoming).finish_non_exhaustive()
    }
}
