//! `ptstat trace`.

mod json;
mod listing;
mod table;

use crate::{
    analysis::{
        profile::TimeUnit,
        stacks::{Closed, Inlining},
        thinning::Thinned,
    },
    cli::{
        answer::{Answer, Format},
        debug_info::split_dwarf,
        job::{Job, JobFlags},
        min_time::MinTime,
    },
};
use libipt_cli::{Failure, Output, Report, counted};
use listing::{Listing, Style};
use std::num::NonZeroUsize;

const EXAMPLES: &str = "\
Examples:
  ptstat trace --depth 4 perf.data           the outer four levels
  ptstat trace --min-time 10us perf.data     only the calls that took long
  ptstat trace --function handle --call 42 perf.data
                                             the call that `ptstat latency` names";

const NOTHING_INLINED: &str = "no inlined function ran, or the files lack the debug information that \
    would tell; build them with -g";

/// Calls and returns in order, with durations, gaps and PTWRITE values
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, next_help_heading = "Calls")]
#[command(mut_arg("json", |flag| flag.help("Print one JSON object for each event, one a line")))]
pub(crate) struct Flags {
    /// Show only the outer N levels
    #[arg(long, value_name = "N")]
    depth: Option<NonZeroUsize>,
    /// Show only calls and untraced stretches that took at least this long, such as 10us
    #[arg(long, value_name = "TIME")]
    min_time: Option<MinTime>,
    /// Show inlined functions too, from debug information
    #[arg(long)]
    inline: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    input: JobFlags,
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let job = Job::open(&flags.input, true, output, report)?;
    let Listed { unsure, notes } = match flags.format.json {
        true => list(job, &flags, json::Json::default())?,
        false => list(job, &flags, table::Table::new(flags.format))?,
    };
    notes.iter().for_each(|note| report.note(note));
    if flags.format.json {
        // Every line is an event, so the rest is only on standard error.
        if unsure != 0 {
            report.note(format!("the callers of {} are unsure", counted(unsure, "instruction")));
        }
        return output.flush();
    }
    output.push("\n");
    let mut answer = Answer::new(flags.format, output, report);
    answer.unsure(unsure);
    answer.finish()
}

/// What is left to say after the events.
struct Listed {
    /// The instructions whose callers are unsure.
    unsure: u64,
    notes: Vec<String>,
}

fn list(mut job: Job<'_>, flags: &Flags, style: impl Style) -> Result<Listed, Failure> {
    job.driver.code.ignore_forms();
    let levels = flags.depth.map_or(usize::MAX, usize::from);
    let min_time = MinTime::for_job(flags.min_time, &job)?;
    let timeline = Thinned::new(Listing::new(style, job.output()), levels, min_time);
    let mut notes = Vec::new();
    let (Closed { result, unsure, .. }, findings) = if flags.inline {
        let mut inlining = Inlining::new(job.feeder(timeline));
        let (_, findings) = job.run(&mut inlining)?;
        let nothing = (!inlining.has_met_inlined()).then(|| NOTHING_INLINED.into());
        notes.extend(split_dwarf(&inlining.inlines().split).or(nothing));
        (inlining.close(), findings)
    } else {
        job.feed(timeline)?
    };
    result.map_err(Failure::Output)?;
    MinTime::check(flags.min_time, &findings)?;
    if findings.time_unit == Some(TimeUnit::Ticks) {
        notes.push(format!("times are in ticks: {}", findings.advice.no_frequency));
    }
    Ok(Listed { unsure, notes })
}
