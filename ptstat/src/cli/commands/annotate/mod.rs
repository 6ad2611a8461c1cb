//! `ptstat annotate`.

mod assembly;
mod source;

use crate::{
    analysis::{
        form::Forms,
        lines::{
            annotation::{Annotation, annotate, name_inlined},
            choice::is_own,
            counts::InstructionCounts,
            targets::Targets,
        },
        requests::Purpose,
    },
    cli::{
        answer::{Answer, Format},
        debug_info::{SourceFlags, lack},
        job::{Job, JobFlags, Selector, Wishes},
        selecting::no_match,
        table::{Cell, json_row},
    },
    export::labels,
};
use assembly::Assembly;
use libipt_cli::{Failure, Output, Report, printable};
use serde_json::Value;
use source::SourceTexts;
use std::{cmp::Reverse, collections::BTreeSet};

const EXAMPLES: &str = "\
Examples:
  ptstat annotate --function parse perf.data
  ptstat annotate --function parse --call 57 perf.data
                                             what one call of it ran
  ptstat annotate --function parse --source-map /build=. perf.data
                                             a program that was built elsewhere";

/// The source and assembly of a function, with exact counts and branch outcomes
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, next_help_heading = "Listing")]
#[command(mut_arg("function", |flag| flag.required(true).help(FUNCTION_HELP)))]
pub(crate) struct Flags {
    /// Write assembly in AT&T syntax
    #[arg(long)]
    att: bool,
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    input: JobFlags,
}

const FUNCTION_HELP: &str = "The function to show, which may be inlined; a name or else a glob";

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let mut texts = SourceTexts::new(flags.sources.search(&flags.input)?);
    // A function's own code runs only inside it, so without a call there is nothing to leave out.
    let is_one_call = flags.input.focus.call.is_some();
    let selector = if is_one_call { Selector::Job } else { Selector::Analysis };
    let wishes = Wishes { selector, ..Wishes::default() };
    let mut job = Job::open_with(&flags.input, wishes, output, report)?;
    job.driver.code.ignore_forms();
    let mut both = (InstructionCounts::new(Forms::ignored(), |_| true), Targets::default());
    let (mut code, _) = job.run(&mut both)?;
    let (counts, targets) = both;
    targets.check()?;
    let (binaries, _) = counts.finish(code.functions.symbolizer())?;

    let functions = &mut code.functions;
    let annotations = binaries.iter().flat_map(|it| annotate(it, functions, !is_one_call));
    let mut annotations = Vec::from_iter(annotations);
    if annotations.is_empty() {
        let lacking = binaries.iter().filter(|it| is_own(it) && !it.has_debug_information());
        lack(lacking.map(|it| it.name()), "-g").into_iter().for_each(|note| report.note(note));
        binaries.iter().for_each(|binary| name_inlined(binary, functions));
        // Other commands name code without a symbol after the address that was called.
        return Err(match flags.input.focus.function.as_deref() {
            Some(name) if name.starts_with("0x") => Failure::Fatal(format!(
                "no function with known bounds starts at {} and ran; annotate needs a symbol or an \
                 entry in .eh_frame, and `ptstat top --function` gives the blocks of other code",
                printable(name)
            )),
            _ => no_match(Purpose::Selection, functions, report),
        });
    }
    annotations.sort_by_cached_key(|it| (Reverse(it.instructions()), it.function.clone()));

    let mut answer = Answer::new(flags.format, output, report);
    let mut assembly = Assembly::new(flags.att, &targets, functions.symbolizer());
    if flags.format.json {
        let members = annotations.iter().map(|it| json(it, &mut texts, &mut assembly));
        answer.json("functions", || members.collect());
    } else {
        let labels = labels::in_table(annotations.iter().map(|it| &it.function));
        let mut names = flags.format.names();
        for it in &annotations {
            let label = labels.get(&it.function).unwrap_or(&it.function.name);
            let label =
                if it.is_inlined { format!("{label}, where inlined") } else { label.clone() };
            answer.text_fields(&[
                ("function", "Function", Cell::Function(it.function.clone().into(), label)),
                ("file", "File", it.binary.name().into()),
                ("source", "Source", it.source().into()),
                ("own", "Instructions", Cell::Count(it.instructions())),
            ]);
            answer.text_table(None, &source::table(it, &mut texts));
            answer.text_table(None, &assembly.table(it, &mut texts, &mut names));
        }
    }
    let lacking = annotations.iter().filter(|it| it.source().is_none() && it.binary.is_linked());
    let lacking = lacking.map(|it| match it.binary.has_debug_information() {
        true => format!("{} in {}", it.function.name, it.binary.name()),
        false => it.binary.name().into(),
    });
    answer.notes(lack(BTreeSet::from_iter(lacking), "-g"));
    answer.notes(texts.notes());
    answer.finish()
}

fn json<'a>(it: &Annotation<'a>, texts: &mut SourceTexts, assembly: &mut Assembly<'a>) -> Value {
    let columns = [&Cell::FUNCTION_COLUMNS[..], &["source", "inlined", "own"]].concat();
    let more = [it.source().into(), Cell::Flag(it.is_inlined), Cell::Count(it.instructions())];
    let mut members = json_row(&columns, &[&Cell::of_function(&it.function)[..], &more].concat());
    members.insert("lines".into(), source::json(it, texts));
    members.insert("instructions".into(), assembly.json(it));
    Value::Object(members)
}
