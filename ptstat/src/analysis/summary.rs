//! How far the result of an analysis can be trusted.

use crate::analysis::{driver::Findings, profile::TimeUnit};
use libipt_recording::{CodeFile, Losses, Problem, Reader};
use std::sync::Arc;

/// What comes with each result of an [`Analyzer`](crate::Analyzer): what it lacks, and how much of
/// it is unsure.
#[derive(Clone, Debug)]
pub struct Summary {
    losses: Losses,
    problems: Vec<(Arc<CodeFile>, Problem)>,
    unsure: u64,
    time_unit: Option<TimeUnit>,
    notes: Vec<String>,
}

impl Summary {
    /// `notes` are those of the analysis.
    pub(crate) fn new(
        reader: &Reader,
        findings: &Findings,
        unsure: u64,
        notes: impl IntoIterator<Item = String>,
    ) -> Self {
        Self {
            losses: reader.losses(),
            problems: reader.problems().to_vec(),
            unsure,
            time_unit: findings.time_unit,
            notes: reader.caveats().iter().map(ToString::to_string).chain(notes).collect(),
        }
    }

    /// What could not be decoded. What ran there is not counted.
    pub fn losses(&self) -> &Losses {
        &self.losses
    }

    /// The files whose code is missing or in doubt; see [`Reader::problems`].
    pub fn problems(&self) -> &[(Arc<CodeFile>, Problem)] {
        &self.problems
    }

    /// The instructions whose callers are unsure, as the trace does not tell where a jump, a switch
    /// of stack or a pause led. Own figures are exact all the same.
    pub fn unsure_instructions(&self) -> u64 {
        self.unsure
    }

    /// What all times are counted in. `None` if the trace has no timing, or it was not followed.
    pub fn time_unit(&self) -> Option<TimeUnit> {
        self.time_unit
    }

    /// Lines for people, on the limits that were reached and other reasons for care. Their wording
    /// may change.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}
