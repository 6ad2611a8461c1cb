//! Recognising errors that a processor erratum explains.
//!
//! The decoder already knows the pattern of each erratum. So the trace around an error is decoded
//! again with one workaround at a time, and those that make the error go away are named.

use super::Report;
use libipt::{Bytes, Cpu, Errata, Error, ErrorKind, Trace, packet::PacketReader};

/// An erratum shows in the first errors or not at all.
const MOST_TRIALS: u32 = 8;
/// Holds two segments at perf's default PSB period.
const BEFORE: u64 = 40 << 10;
/// Some workarounds look this far ahead.
const AFTER: u64 = 256;

/// Skylake, Skylake server, Broadwell and Apollo Lake: between them they have every erratum.
const EXAMPLE_MODELS: [u8; 4] = [94, 85, 61, 92];

impl Report {
    /// Names the erratum that explains `error`, if one does. For a `trace` that is decoded
    /// without workarounds; `errors` must decode a part of it with the given ones.
    pub fn try_errata(
        &mut self,
        error: &Error,
        trace: &Trace,
        errors: impl Fn(Bytes, Errata) -> Vec<Error>,
    ) {
        // Missing code nearly always means just that, and must not use up the trials.
        let is_missing_code = matches!(error.kind(), ErrorKind::NoCode { .. });
        let most = if is_missing_code { 1 } else { MOST_TRIALS };
        if self.blames_erratum || self.erratum_trials >= most {
            return;
        }
        self.erratum_trials += 1;
        let (part, offset) = surroundings(trace, error.offset());
        let count =
            |errata| errors(part.clone(), errata).iter().filter(|it| it.offset() <= offset).count();
        let without = count(Errata::empty());
        let errata = Errata::all().iter_names().filter(|&(_, erratum)| count(erratum) < without);
        let cpus = EXAMPLE_MODELS.map(|model| Cpu { family: 6, model, stepping: 0 });
        let advice = errata.filter_map(|(name, erratum)| {
            let has_it = |cpu: &&Cpu| cpu.errata().is_some_and(|errata| errata.contains(erratum));
            Some(format!("erratum {name} (--cpu {} handles it)", cpus.iter().find(has_it)?))
        });
        let advice = advice.collect::<Vec<_>>().join(" or ");
        if !advice.is_empty() {
            self.blames_erratum = true;
            let offset = error.offset();
            self.note(format!(
                "the error at offset {offset:#x} has the pattern of {advice}; name the recording \
                 processor as family/model"
            ));
        }
    }
}

/// The trace from the last PSB but one before `offset` to a little after it, and where
/// `offset` lies in that.
fn surroundings(trace: &Trace, offset: u64) -> (Bytes, u64) {
    let mut reader = PacketReader::new(trace.clone(), Errata::empty()).scout();
    let mut psbs = Vec::new();
    let mut from = offset.saturating_sub(BEFORE);
    while let Some(psb) = reader.sync_within(from..offset) {
        psbs.push(psb);
        from = psb + 1;
    }
    let start = psbs.iter().rev().take(2).next_back().copied().unwrap_or(offset);
    let mut bytes = vec![0; (offset - start + AFTER) as usize];
    let size = reader.copy_at(start, &mut bytes);
    bytes.truncate(size);
    (bytes.into(), offset - start)
}
