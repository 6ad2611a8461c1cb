//! `ptstat flops`.

use crate::{
    analysis::{
        profile::TimeUnit,
        requests::Purpose,
        stacks::{Scope, Stacks, Tracker},
        total::Total,
    },
    cli::{
        answer::{Answer, Format},
        job::{Job, JobFlags, Selector, Wishes},
        selecting::{FunctionFlags, no_match},
        table::Cell,
    },
};
use libipt_cli::{Failure, Output, Report};

const EXAMPLES: &str = "\
Examples:
  ptstat flops perf.data                     the whole run
  ptstat flops --function dgemm perf.data    one function and its callees
  ptstat flops --nom-freq 26 --elf prog trace.pt
                                             a raw trace of a 2.6 GHz processor";

/// Floating-point instructions and operations, real and process time, and MFLOPS
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    input: JobFlags,
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let FunctionFlags { function, call } = &flags.input.focus;
    let selector = if call.is_some() { Selector::Job } else { Selector::Analysis };
    let wishes = Wishes { clocks: true, selector, ..Wishes::default() };
    let job = Job::open_with(&flags.input, wishes, output, report)?;
    let mut unsure = None;
    let (work, findings, caveat) = if function.is_some() {
        let mut stacks = Stacks::new(Tracker::new(Scope::default()));
        let (code, findings) = job.run(&mut stacks)?;
        let (work, unsure_instructions) = stacks.into_work();
        unsure = Some(unsure_instructions);
        if work.instructions == 0 && call.is_none() {
            return Err(no_match(Purpose::Selection, &code.functions, report));
        }
        (work, findings, code.forms().caveat())
    } else {
        let mut total = Total::default();
        let (_, findings) = job.run(&mut total)?;
        (total.work(&findings), findings, total.caveat())
    };

    let mflops = match findings.time_unit {
        None => Err(findings.advice.no_time),
        Some(_) if work.process_time == 0 => Err(findings.advice.coarse_time),
        Some(TimeUnit::Ticks) => Err(findings.advice.no_frequency),
        Some(TimeUnit::Nanoseconds) => {
            Ok(1e3 * work.float_operations as f64 / work.process_time as f64)
        }
    };
    let time = |time| findings.time_unit.map(|unit| Cell::Duration(time, unit)).into();
    let mut answer = Answer::new(flags.format, output, report);
    answer.fields(&[
        ("function", "Function", function.as_deref().into()),
        ("calls", "Calls", function.as_ref().map(|_| Cell::Count(work.calls)).into()),
        ("real_time", "Real time", time(work.real_time)),
        ("process_time", "Process time", time(work.process_time)),
        ("instructions", "Instructions", Cell::Count(work.instructions)),
        ("fp_instructions", "Floating-point instructions", Cell::Count(work.float_instructions)),
        ("fp_operations", "Floating-point operations", Cell::Count(work.float_operations)),
        ("mflops", "MFLOPS", mflops.ok().map(Cell::Rate).into()),
    ]);
    answer.time_unit(findings.time_unit);
    unsure.inspect(|&instructions| answer.unsure(instructions));
    answer.notes(mflops.err().map(|reason| format!("MFLOPS cannot be given: {reason}")));
    answer.notes(caveat);
    answer.finish()
}
