//! What a flow decoder is asked for.

/// How a [`Decoder`](super::Decoder) works, and what it yields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// How executed code is reported.
    pub detail: Detail,
    /// The most threads that decode, the caller's included; at first one. Others work ahead on
    /// later PSB segments, except with [`Detail::Blocks`].
    pub threads: usize,
    /// After an error, go on at the next address that the trace names, not at the next PSB.
    pub resync_on_error: bool,
    /// Makes `resync_on_error` safe where libipt's is not. It forgets the open calls, whose returns
    /// may lie in the part that is passed over, so that no later return goes to a stale address,
    /// and does so again at the next PSB. And it passes over addresses without code, so that a
    /// stay in missing code is one error.
    pub resync_cautiously: bool,
    /// Follow the time; on at first. Without it events have no time, and CYC packets cost less.
    pub track_time: bool,
    /// Yield [`Step::Time`](super::Step::Time) before code whenever the time has changed.
    pub report_time: bool,
    /// Yield a [tick](crate::event::EventKind::Tick) after each branch at which the time changes,
    /// as libipt does. This turns the fast loop off; `report_time` does not.
    pub ticks: bool,
    /// Yield [changes of the interrupt flag](crate::event::EventKind::InterruptFlag).
    pub iflags: bool,
    /// End blocks after direct calls too.
    pub end_on_call: bool,
    /// End blocks after direct jumps too.
    pub end_on_jump: bool,
    /// About how many bytes each thread may fill with what it learns about code. The decoder
    /// allows at most 96 MiB to one thread, 56 MiB to each of two, and 40 MiB to each of more.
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
            ticks: false,
            iflags: false,
            end_on_call: false,
            end_on_jump: false,
            cache_size: usize::MAX,
            portable: false,
        }
    }
}

impl Options {
    /// The options as they take effect.
    pub(super) fn settled(mut self) -> Self {
        // The least is what a large compiler needs to run without forgetting.
        let most_mib = match self.threads {
            0 | 1 => 96,
            2 => 56,
            _ => 40,
        };
        self.cache_size = self.cache_size.min(most_mib << 20);
        self.track_time |= self.report_time || self.ticks;
        self
    }

    pub(super) fn is_cautious(&self) -> bool {
        self.resync_on_error && self.resync_cautiously
    }

    pub(super) fn uses_fast_loop(&self) -> bool {
        self.detail != Detail::Blocks && !self.ticks
    }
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
