//! The one reader for every kind of input.

mod accounts;
mod causes;
mod ending;
mod events;
mod exits;
mod holes;
mod input;
mod instructions;
mod item;
mod losses;
mod merge;
mod problems;
mod processes;
mod queue;
mod selection;
mod tail;

pub use causes::Cause;
pub use ending::{Ending, Stop, is_kernel_address};
pub use events::{interrupted_ip, is_disable};
pub use exits::Exits;
pub use input::Input;
pub use item::{Context, Item, Loss};
pub use losses::{ErrorGroup, Losses, Padding};
pub use selection::Selection;

use crate::{
    Caveat, CodeFile, CodeSpace, Error, Problem,
    perf::{Fork, Source},
};
use libipt::{
    event::EventKind,
    flow::{Decoder, Options, Step},
};
use merge::{Merge, Start};
use std::{collections::VecDeque, fmt, sync::Arc};

/// Decodes an [`Input`] into [`Item`]s: the steps of a [`Decoder`], which always has the code of
/// the running process, and news of threads, gaps and sideband.
///
/// The streams of a perf.data are merged in order of time, so each thread reads in order.
///
/// ```no_run
/// use libipt::flow::Options;
/// use libipt_recording::{Input, Item, Reader, Selection, perf::{CodeSearch, PerfData}};
///
/// let input = Input::perf(&PerfData::open("perf.data")?, CodeSearch::default());
/// let mut reader = Reader::new(&input, Options::default(), &Selection::default());
/// while let Some(item) = reader.next() {
///     match item {
///         Item::Context(context) => println!("[{context}]"),
///         Item::Step(libipt::flow::Step::Block(block)) => {
///             let file = reader.space().locate(block.ip()).map(|at| at.file.name());
///             println!("{:x} in {file:?}", block.ip());
///         }
///         Item::Error(error) => eprintln!("{error}"),
///         _ => {}
///     }
/// }
/// for (file, problem) in reader.problems() {
///     eprintln!("{}: {problem}", file.name());
/// }
/// # Ok::<(), libipt_recording::Error>(())
/// ```
pub struct Reader {
    merge: Merge,
    /// The context that the caller was last told.
    announced: Context,
    /// The merge has only yielded code since the contexts were last compared.
    is_announced: bool,
    /// The items to yield before the merge is asked again.
    held: VecDeque<Item>,
    shows_lead_in: bool,
}

impl Reader {
    /// A reader at the start of `input`. It tracks time whenever it needs to, whatever `options`
    /// says, and then also yields a [`Step::Time`] here and there.
    ///
    /// For a recording of many processes, set [`Options::share_code`].
    pub fn new(input: &Input, options: Options, selection: &Selection) -> Self {
        Self::at(input, options, selection, &vec![Start::default(); input.stream_count()])
    }

    fn at(input: &Input, options: Options, selection: &Selection, starts: &[Start]) -> Self {
        let merge = Merge::new(input.clone(), options, selection.clone(), starts);
        Self {
            merge,
            announced: Context::default(),
            is_announced: false,
            held: VecDeque::new(),
            shows_lead_in: false,
        }
    }

    /// A reader for the last `count` selected instructions, and the events and errors among and
    /// after them. It decodes as little of what comes before as gives the same items as a reader
    /// from the start.
    ///
    /// The first item is the step with the first of these instructions, and the number returned
    /// says how many of that step's instructions to leave out. No [`Item::Context`] precedes it:
    /// ask [`context`](Self::context). With no more than `count` instructions, all is yielded.
    ///
    /// # Errors
    /// The trace is in a pipe; [`spool`](crate::spool) it first.
    pub fn last(
        input: &Input,
        mut options: Options,
        selection: &Selection,
        count: u64,
    ) -> Result<(Self, u64), Error> {
        if input.size().is_none() {
            return Err(Error::Io(std::io::ErrorKind::NotSeekable.into()));
        }
        // The search for a start must see every event.
        options.marks = false;
        let (starts, before) = tail::find(input, options, selection, count);
        let mut reader = Self::at(input, options, selection, &starts);
        let Some(mut before) = before else { return Ok((reader, 0)) };
        while let Some(item) = reader.next() {
            let Item::Step(step) = item else { continue };
            if step.instruction_count() > before {
                reader.held.push_front(item);
                break;
            }
            before -= step.instruction_count();
        }
        reader.merge.forget_losses();
        Ok((reader, before))
    }

    /// For a caller who only adds code up: with [`Options::marks`], a run may come before earlier
    /// items of other threads. All else keeps its order. To be called before the first item.
    #[doc(hidden)] // internal to the tools, and not a stable API
    pub fn let_code_lead(&mut self) {
        self.merge.let_code_lead();
    }

    /// From now on, also yields the *lead-in*: the steps of selected threads that come before the
    /// window, or on CPUs that are not selected.
    #[doc(hidden)] // internal to the tools, and not a stable API
    pub fn show_lead_in(&mut self) {
        self.shows_lead_in = true;
    }

    /// Whether the last item lies in the [lead-in](Self::show_lead_in), and that is shown.
    #[doc(hidden)] // internal to the tools, and not a stable API
    pub fn is_in_lead_in(&self) -> bool {
        self.shows_lead_in && self.merge.last().may_lead_in && !self.merge.last().is_selected
    }

    /// A number for the program of the last item's process, which rises with each exec.
    #[doc(hidden)] // internal to the tools, and not a stable API
    #[inline]
    pub fn program(&self) -> Option<usize> {
        Some(self.merge.input().perf_data()?.0.history.program(self.merge.view().generation?))
    }

    /// The forks in a perf.data, in order of time.
    #[doc(hidden)] // internal to the tools, and not a stable API
    pub fn forks(&self) -> &[Fork] {
        self.merge.input().perf_data().map_or(&[], |data| &data.0.history.forks)
    }

    /// The decoder, to look into the last step and to ask its [stream](Decoder::stream).
    #[inline]
    pub fn decoder(&self) -> &Decoder {
        self.merge.decoder()
    }

    /// Like [`Decoder::step_offset`], which is wrong for the first step after a change of stream.
    #[doc(hidden)] // internal to the tools, and not a stable API
    #[inline]
    pub fn step_offset(&self) -> u64 {
        self.merge.last().earlier_step_offset.unwrap_or_else(|| self.decoder().step_offset())
    }

    /// The mappings with which the last step or error was decoded.
    #[inline]
    pub fn space(&self) -> &CodeSpace {
        &self.merge.view().space
    }

    /// The stream and thread of the last item.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.merge.view().context
    }

    /// How many bytes of [all streams](Input::size) have been read, to show progress.
    pub fn position(&self) -> u64 {
        self.merge.position()
    }

    /// What has been lost so far, in hidden parts too. A reader of the [`last`](Self::last)
    /// instructions leaves out what was lost in the trace before them.
    pub fn losses(&self) -> Losses {
        self.merge.accounts().losses(self.merge.unfinished())
    }

    /// At the end: whether the thread `tid` may have gone on, within the selected time, where trace is
    /// absent. No [`Item::Gap`] says so, since none of its code follows.
    #[doc(hidden)] // internal to the tools, and not a stable API
    pub fn lacks_end_of(&self, tid: u32) -> bool {
        let until = self.merge.selection().to.unwrap_or(u64::MAX);
        self.merge.accounts().holes().lacks_end_of(tid, until)
    }

    /// The index of the last item's [piece](crate::perf::Piece) in its stream.
    #[doc(hidden)] // internal to the tools, and not a stable API
    pub fn piece(&self) -> usize {
        self.merge.stream_and_piece().1
    }

    /// How many bytes were passed over after errors so far, in hidden parts too.
    pub fn skipped_bytes(&self) -> u64 {
        self.merge.accounts().skipped_bytes(self.merge.unfinished())
    }

    /// Whether any stream has had a PSB so far. Without one, nothing can be decoded.
    pub fn found_psb(&self) -> bool {
        self.merge.accounts().found_psb(self.merge.unfinished())
    }

    /// The finished streams of a perf.data that end inside a packet or a PSB+ header, each with the
    /// offset of that in its last piece.
    pub fn cut_off_streams(&self) -> &[(Source, u64)] {
        self.merge.accounts().cut_off_streams()
    }

    /// The files of a perf.data that decoding has missed so far: those in which an error lay, and
    /// the other missing or doubtful ones of such a process. Each comes once, except a jitdump,
    /// which comes with each of its problems.
    pub fn problems(&self) -> &[(Arc<CodeFile>, Problem)] {
        self.merge.accounts().problems()
    }

    /// What makes the result so far less sure, without being a [loss](Self::losses).
    pub fn caveats(&self) -> Vec<Caveat> {
        self.merge.accounts().caveats()
    }

    /// Holds `item` ready if it is selected, after its context if that is new.
    fn present(&mut self, item: Item) {
        self.is_announced = false;
        let shows_nothing = match &item {
            Item::Sideband(_) | Item::Step(Step::CacheFull) => return self.held.push_back(item),
            Item::Step(Step::Event(event)) => event.is_status_update(),
            _ => false,
        };
        if !self.merge.last().is_selected {
            let loss = match item {
                Item::Error(error) => Loss::Error(error),
                Item::Gap(gap) => Loss::Gap(gap),
                Item::Step(Step::Event(event)) if event.kind() == EventKind::Overflow => {
                    Loss::Overflow
                }
                Item::Step(step) if self.is_in_lead_in() => {
                    return self.held.push_back(Item::LeadIn(step));
                }
                _ => return,
            };
            return self.held.push_back(Item::Hidden(loss));
        }
        self.is_announced = *self.context() == self.announced;
        if !self.is_announced && !shows_nothing {
            self.announced = self.context().clone();
            self.held.push_back(Item::Context(self.announced.clone()));
        }
        self.held.push_back(item);
    }
}

impl Iterator for Reader {
    type Item = Item;

    #[inline]
    fn next(&mut self) -> Option<Item> {
        loop {
            if let Some(item) = self.held.pop_front() {
                return Some(item);
            }
            let item = self.merge.next()?;
            // Code never comes first in a stream, and changes neither context nor selection.
            let is_code = matches!(item, Item::Step(Step::Block(_) | Step::Run(_)));
            if is_code && self.is_announced && self.merge.last().is_selected {
                return Some(item);
            }
            if let Some(gap) = self.merge.count(&item) {
                self.present(Item::Gap(gap));
            }
            self.present(item);
        }
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut reader = f.debug_struct("Reader");
        reader.field("input", self.merge.input()).field("context", self.context());
        reader.finish_non_exhaustive()
    }
}
