//! `ptstat info`.

mod perf;
mod raw;

use crate::{
    analysis::pass::{decoder_options, scale_of},
    cli::{
        answer::{Answer, Format},
        table::{Cell, Table},
    },
};
use libipt_cli::{Failure, Input, Output, Report, Request, Session, flags::InputFlags};
use libipt_recording::{CodeFile, Losses};
use std::sync::Arc;

const EXAMPLES: &str = "\
Examples:
  ptstat info perf.data
  ptstat info --sysroot copy/ perf.data      are all the files there?
  ptstat info trace.pt                       what a raw trace's packets show";

/// The recording's table of contents, without decoding it
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    input: InputFlags,
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let request = Request { options: decoder_options(false), ..Request::default() };
    let session = Session::open(&flags.input, request, output, report)?;
    match session.input() {
        Input::Perf(input) => {
            report.set_losses(Losses::without_decoding(&input.data));
            let mut answer = Answer::new(flags.format, output, report);
            perf::describe(&input.data, &mut answer);
            describe_files(&input.data.mapped_files(&flags.input.code_search()?), &mut answer);
            answer.finish()
        }
        Input::Raw(input) => {
            let survey =
                raw::Survey::of(&input.trace, session.config().errata, report.losses_mut());
            session.input().finish(survey.has_psb())?;
            let mut answer = Answer::new(flags.format, output, report);
            survey.describe(scale_of(None, session.config()), &mut answer);
            let mut files: Vec<_> =
                session.reader().space().mappings().map(|it| Arc::clone(it.start.file)).collect();
            files.sort_by(|a, b| a.name().cmp(b.name()));
            files.dedup_by(|a, b| a.name() == b.name());
            describe_files(&files, &mut answer);
            answer.finish()
        }
    }
}

fn describe_files(files: &[Arc<CodeFile>], answer: &mut Answer) {
    let table = Table::new(["found", "file", "status"]).with_rows(files, usize::MAX, |file| {
        let elsewhere = file.path().filter(|path| path.as_os_str() != file.name());
        let status = match (file.problem(), elsewhere) {
            (Some(problem), _) => problem.to_string(),
            (None, Some(path)) => format!("read from {}", path.display()),
            (None, None) => String::new(),
        };
        [Cell::Flag(file.problem().is_none()), file.name().into(), status.into()]
    });
    answer.table("files", Some("Mapped files"), &table);
}
