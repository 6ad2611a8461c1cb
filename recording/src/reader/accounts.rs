//! Entering what the streams of a reader lose in the ledger.

use super::{
    Input, Item,
    causes::Cause,
    holes::{Holes, PieceEnd},
    losses::Losses,
    merge::Start,
    problems::Problems,
    queue::OpenPiece,
};
use crate::{
    Caveat, CodeFile, Problem,
    perf::{Gap, Source},
};
use libipt::flow::{Coverage, Step, Stream};
use std::sync::Arc;

/// All that a reader has lost so far, but for what its unfinished streams have skipped.
pub(super) struct Accounts {
    input: Input,
    /// Without the problems, and without the bytes skipped after errors.
    losses: Losses,
    problems: Problems,
    holes: Holes,
    lost_ptwrites: u64,
    /// These three count the finished pieces.
    skipped_bytes: u64,
    found_psb: bool,
    cut_off: Vec<(Source, u64)>,
    /// What was skipped on the way to a tail, perhaps only for lack of the trace before it.
    skipped_before: u64,
}

impl Accounts {
    pub(super) fn new(input: &Input, starts: &[Start]) -> Self {
        let data = input.perf_data();
        Self {
            input: input.clone(),
            losses: data.map(Losses::before_decoding).unwrap_or_default(),
            problems: Problems::new(&input.problems, input.spaces()),
            holes: data.map(|data| Holes::new(data, starts)).unwrap_or_default(),
            lost_ptwrites: 0,
            skipped_bytes: 0,
            found_psb: false,
            cut_off: Vec::new(),
            skipped_before: 0,
        }
    }

    /// Leaves out what decoding has lost so far. `unfinished` are the streams that are not done.
    pub(super) fn start_afresh<'a>(&mut self, unfinished: impl Iterator<Item = &'a Stream>) {
        self.skipped_before += self.skipped_bytes(unfinished);
        self.lost_ptwrites = 0;
        self.losses = self.input.perf_data().map(Losses::before_decoding).unwrap_or_default();
    }

    pub(super) fn losses<'a>(&self, unfinished: impl Iterator<Item = &'a Stream>) -> Losses {
        let mut losses = self.losses.clone();
        losses.skipped_bytes += self.skipped_bytes(unfinished);
        losses.problem_files = self.problems.file_count() as u64;
        losses
    }

    pub(super) fn skipped_bytes<'a>(&self, unfinished: impl Iterator<Item = &'a Stream>) -> u64 {
        let unfinished: u64 = unfinished.map(|stream| stream.coverage().skipped_bytes).sum();
        self.skipped_bytes + unfinished - self.skipped_before
    }

    pub(super) fn found_psb<'a>(&self, mut unfinished: impl Iterator<Item = &'a Stream>) -> bool {
        self.found_psb || unfinished.any(|stream| stream.coverage().first_psb.is_some())
    }

    pub(super) fn cut_off_streams(&self) -> &[(Source, u64)] {
        &self.cut_off
    }

    pub(super) fn problems(&self) -> &[(Arc<CodeFile>, Problem)] {
        self.problems.list()
    }

    pub(super) fn caveats(&self) -> Vec<Caveat> {
        let misses_generated = self.problems().iter().any(|it| it.1 == Problem::Generated);
        let of_code = self.input.spaces().map(|spaces| spaces.caveats(misses_generated));
        let lost = (self.lost_ptwrites != 0).then_some(Caveat::LostPtWrites(self.lost_ptwrites));
        of_code.into_iter().flatten().chain(lost).collect()
    }

    pub(super) fn add_lost_ptwrite(&mut self) {
        self.lost_ptwrites += 1;
    }

    /// Whether, since the last call, a reader from the start may have yielded other gaps.
    pub(super) fn take_doubt_about_gaps(&mut self) -> bool {
        self.holes.take_doubt()
    }

    #[inline]
    pub(super) fn holes(&self) -> &Holes {
        &self.holes
    }

    /// Counts `item` of `piece`, which must not be code. Returns the gap that comes before it in
    /// its thread, and counts that too.
    #[inline]
    pub(super) fn add_item(
        &mut self,
        item: &Item,
        piece: &OpenPiece,
        stream: &Stream,
    ) -> Option<Gap> {
        self.losses.add_item(item);
        let (context, now) = (&piece.follower.view().context, piece.follower.now());
        if stream.is_enabled() {
            self.problems.pass_code(context);
        }
        match item {
            _ if self.holes.is_empty() => {}
            Item::Gap(_) => self.holes.pass_gap(context, now),
            // A change of stream or thread always comes with one of these.
            Item::Step(Step::Event(_) | Step::Time(_)) if stream.is_enabled() => {
                return self.holes.pass_code(context, now).inspect(|&gap| self.losses.add_gap(gap));
            }
            _ => {}
        }
        None
    }

    /// Counts the bytes before the first PSB of `piece`, once its stream has looked for that.
    #[inline]
    pub(super) fn add_start(&mut self, piece: &mut OpenPiece, coverage: Coverage) {
        let Some(padding) = piece.padding.take() else { return };
        let size = || self.input.pieces(piece.stream)[piece.start.piece].size();
        let skipped = padding.skipped_before(coverage.first_psb.unwrap_or_else(size));
        if skipped != 0 {
            self.losses.skipped_bytes += skipped;
            piece.causes.start_after(Cause::LateStart);
        }
    }

    pub(super) fn add_error(&mut self, error: &libipt::Error, piece: &mut OpenPiece) {
        let (cause, view) = (piece.causes.judge(error), piece.follower.view());
        let cause = self.problems.explain(error, cause, view, self.input.spaces());
        self.losses.add_error(error, cause, view.context.source);
    }

    /// Closes the account of `piece`, and returns the gap after it.
    pub(super) fn add_end(&mut self, piece: &OpenPiece, coverage: Coverage) -> Option<Gap> {
        let gap = self.input.pieces(piece.stream)[piece.start.piece].gap_after();
        let context = &piece.follower.view().context;
        self.skipped_bytes += coverage.skipped_bytes;
        self.found_psb |= coverage.first_psb.is_some();
        // A gap may fall anywhere, and is reported itself.
        if let (None, Some(offset)) = (gap, coverage.cut_off_at) {
            self.losses.add_cut_off(context.source, offset);
            self.cut_off.extend(context.source.map(|source| (source, offset)));
        }
        if let Some(data) = self.input.perf_data() {
            let (tsc, is_on) = (piece.follower.now(), piece.follower.is_on());
            let end = PieceEnd { stream: piece.stream, piece: piece.start.piece, tsc, is_on };
            self.holes.end_piece(data, context, &end);
        }
        gap
    }
}
