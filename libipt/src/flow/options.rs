//! What a flow decoder is asked for.

// GCC's cc1 fills about 40 MiB with blocks and transitions. With less, a cache is emptied and
// learnt again in mid-trace.
/// The most that the cache of a decoder without workers may hold.
const ONLY_CACHE: usize = 96 << 20;
/// The most that any one cache may hold otherwise.
const CACHE_BESIDE_OTHERS: usize = 56 << 20;
/// The most that all workers may take together.
pub(super) const WORKERS_MEMORY: usize = 64 << 20;

/// How a [`Decoder`](super::Decoder) works, and what it yields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// How executed code is reported.
    pub detail: Detail,
    /// The most threads that decode, the caller's included; at first one. Others work ahead on
    /// later PSB segments, except with [`Detail::Blocks`].
    pub threads: usize,
    /// With the next field, holds the [`Recovery`]; see [`set_recovery`](Self::set_recovery).
    pub resync_on_error: bool,
    /// With `resync_on_error`, chooses [`Recovery::Cautious`]. It has no effect alone.
    pub resync_cautiously: bool,
    /// Follow the time; on at first. Without it events have no time, and CYC packets cost less.
    pub track_time: bool,
    /// Yield [`Step::Time`](super::Step::Time) before code whenever the time has changed.
    pub report_time: bool,
    /// Let runs go on through visits to the kernel, PTWRITEs and, with [`Detail::Transitions`],
    /// changes of the time. Most of those steps then become [marks](super::Decoder::marks) of a run,
    /// which is several times faster on a real trace. A caller who has no use for them need not look.
    ///
    /// A run still ends before the time of [`wake_at`](super::Decoder::wake_at).
    pub marks: bool,
    /// Yield a [tick](crate::event::EventKind::Tick) after each branch at which the time changes,
    /// as libipt does. This turns the fast loop off; `report_time` does not.
    pub ticks: bool,
    /// Yield [changes of the interrupt flag](crate::event::EventKind::InterruptFlag).
    pub iflags: bool,
    /// Yield a [PTWRITE](crate::event::EventKind::PtWrite) for perf's emulation of that instruction:
    /// a marked jump, at which a block then ends, and 64 branches that spell the value.
    pub emulated_ptwrite: bool,
    /// End blocks after direct calls too.
    pub end_on_call: bool,
    /// End blocks after direct jumps too.
    pub end_on_jump: bool,
    /// Learn the code of each buffer once, for all images that map it at any address. A buffer is
    /// a [`Bytes`](crate::Bytes) with its clones and slices, such as a mapped file. Without this,
    /// each version of each image is learnt afresh, which is slow for many processes.
    ///
    /// The steps stay the same, but an [index](super::Block::index) no longer stands for an
    /// address or an image. A direct branch from one buffer to another costs more than others.
    pub share_code: bool,
    /// About how many bytes each thread may fill with what it learns about code. Whatever this
    /// says, all threads together take at most about 120 MiB. Where the code is too large for
    /// that, fewer of them work.
    pub cache_size: usize,
    /// Use no AVX2 or BMI2 code even if the processor has them, so that tests reach the rest.
    #[doc(hidden)] // for tests, and not a stable API
    pub portable: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            detail: Detail::Blocks,
            threads: 1,
            resync_on_error: false,
            resync_cautiously: false,
            track_time: true,
            report_time: false,
            marks: false,
            ticks: false,
            iflags: false,
            emulated_ptwrite: false,
            end_on_call: false,
            end_on_jump: false,
            share_code: false,
            cache_size: usize::MAX,
            portable: false,
        }
    }
}

impl Options {
    /// Where decoding goes on after an error; at first [`Recovery::NextPsb`].
    pub fn recovery(&self) -> Recovery {
        match (self.resync_on_error, self.resync_cautiously) {
            (false, _) => Recovery::NextPsb,
            (true, false) => Recovery::NextAddress,
            (true, true) => Recovery::Cautious,
        }
    }

    /// Chooses where decoding goes on after an error.
    pub fn set_recovery(&mut self, recovery: Recovery) {
        self.resync_on_error = recovery != Recovery::NextPsb;
        self.resync_cautiously = recovery == Recovery::Cautious;
    }

    /// The options as they take effect.
    pub(super) fn settled(mut self) -> Self {
        let most = if self.threads > 1 { CACHE_BESIDE_OTHERS } else { ONLY_CACHE };
        self.cache_size = self.cache_size.min(most);
        self.track_time |= self.report_time || self.ticks;
        self
    }

    /// Whether the times to be reported lie inside runs.
    #[inline]
    pub(super) fn marks_time(&self) -> bool {
        self.marks && self.report_time && self.detail == Detail::Transitions
    }

    /// Whether a run ends at each timing packet.
    #[inline]
    pub(super) fn stops_at_time(&self) -> bool {
        self.report_time && !self.marks_time()
    }

    pub(super) fn uses_fast_loop(&self) -> bool {
        self.detail != Detail::Blocks && !self.ticks
    }
}

/// Where decoding goes on after an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recovery {
    /// At the next PSB, as libipt does by default.
    NextPsb,
    /// At the next address that the trace names, as libipt's `--resync-on-error` does. The open
    /// calls are kept, so a return may go to a stale address and yield code that did not run.
    NextAddress,
    /// At the next address that has code, so that a stay in missing code is one error. The open
    /// calls are forgotten at an error or overflow, and a compressed return to one of them is a
    /// [further error](crate::Error::is_consequence), never a guess.
    Cautious,
}

/// How executed code is reported, from slowest to fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// Every block is a step of its own.
    Blocks,
    /// Most blocks come in runs, whose transitions can be listed.
    Transitions,
    /// Most blocks come in runs, of which only the number of instructions is known.
    Counts,
}
