//! The exports that are about the code of binaries, and not about call stacks.

use crate::{
    analysis::{
        code::Code,
        form::Forms,
        lines::{
            binary::CountedBinary, choice, counts::InstructionCounts, coverage::Coverage,
            sources::SourceSearch, targets::Targets,
        },
    },
    cli::{
        debug_info::{SourceFlags, absence, lack, listed, split_dwarf, staleness},
        destination::Destination,
        job::{Job, JobFlags},
    },
    export::{autofdo::SampleProfile, bolt::BranchProfile, lcov},
};
use libipt_cli::{Failure, Output, Report, counted, printable};
use libipt_recording::CodeFile;
use std::path::PathBuf;

/// With these, clang says where each function starts and tells the blocks of a line apart.
const PROFILING_FLAGS: &str = "-g -fdebug-info-for-profiling";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Coverage and compilers' profiles")]
pub(super) struct CodeFlags {
    /// The program or library to export; may be repeated, except for bolt [default: those that
    /// are not part of the system]
    #[arg(long = "binary", value_name = "FILE")]
    pub(super) binaries: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) sources: SourceFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CodeKind {
    Lcov,
    Bolt,
    Autofdo,
}

/// What ran in the binaries that an export is about.
struct Counted {
    /// The likeliest first. There is at least one.
    binaries: Vec<CountedBinary>,
    targets: Targets,
    code: Code,
    /// The user has named them.
    are_named: bool,
}

/// Returns what the user should know about the export.
pub(super) fn export(
    kind: CodeKind,
    flags: &CodeFlags,
    input: &JobFlags,
    destination: Destination,
    output: &mut Output,
    report: &mut Report,
) -> Result<Vec<String>, Failure> {
    let search = flags.sources.search(input)?;
    let counted = count(kind, &flags.binaries, Job::open(input, false, output, report)?)?;
    let mut notes = match kind {
        CodeKind::Lcov => export_coverage(counted, &search, destination)?,
        CodeKind::Bolt => export_branches(&counted, destination)?,
        CodeKind::Autofdo => export_samples(counted, destination)?,
    };
    if !report.losses().is_empty() {
        notes.push("code that ran only in what was lost counts as not run".into());
    }
    Ok(notes)
}

fn count(kind: CodeKind, names: &[PathBuf], mut job: Job<'_>) -> Result<Counted, Failure> {
    job.driver.code.ignore_forms();
    let wanted = names.to_vec();
    let is_wanted = move |file: &CodeFile| {
        wanted.is_empty() || wanted.iter().any(|name| choice::is_called(file, name))
    };
    let mut both = (InstructionCounts::new(Forms::ignored(), is_wanted), Targets::default());
    let (code, _) =
        if kind == CodeKind::Lcov { job.run(&mut both.0)? } else { job.run(&mut both)? };
    let (counts, targets) = both;
    targets.check()?;
    let unwanted = listed(counts.unwanted().iter().map(|file| file.name()));
    let (mut binaries, _) = counts.finish(code.functions.symbolizer())?;

    let nothing_ran = |what: &str, others: Option<String>| {
        let others = others.map(|names| format!("; give --binary one of {names}"));
        Failure::Fatal(format!("no code of {what} was decoded{}", others.unwrap_or_default()))
    };
    let has_run = |name: &&PathBuf| binaries.iter().any(|it| choice::is_called(it.file(), name));
    if let Some(name) = names.iter().find(|name| !has_run(name)) {
        return Err(nothing_ran(&printable(&name.to_string_lossy()), unwanted));
    }
    if names.is_empty() {
        let [meant, others] = choice::split(binaries);
        if meant.is_empty() {
            return Err(nothing_ran("a program", listed(others.iter().map(|it| it.name()))));
        }
        binaries = meant;
    } else {
        choice::sort(&mut binaries);
    }
    Ok(Counted { binaries, targets, code, are_named: !names.is_empty() })
}

impl Counted {
    /// Drops the binaries without debug information, and returns a note on them. Fails if none is
    /// left, or if the user has named one of them.
    fn keep_described(&mut self, flags: &str) -> Result<Vec<String>, Failure> {
        let lacking =
            Vec::from_iter(self.binaries.extract_if(.., |it| !it.has_debug_information()));
        match lack(lacking.iter().map(|it| it.name()), flags) {
            Some(message) if self.are_named || self.binaries.is_empty() => {
                Err(Failure::Fatal(message))
            }
            note => Ok(Vec::from_iter(note)),
        }
    }
}

/// Says that the profile is that of `chosen` alone, if there are `others`.
fn left_out(chosen: &CountedBinary, others: &[CountedBinary]) -> Option<String> {
    listed(others.iter().map(|it| it.name())).map(|names| {
        let name = printable(chosen.name());
        format!("this is the profile of {name}; for that of {names}, give --binary")
    })
}

fn export_coverage(
    mut counted: Counted,
    search: &SourceSearch,
    mut destination: Destination,
) -> Result<Vec<String>, Failure> {
    let mut notes = counted.keep_described("-g")?;
    let mut coverage = Coverage::default();
    counted.binaries.iter().for_each(|binary| coverage.add(binary, search));
    if coverage.found.is_empty() && coverage.absent.is_empty() {
        let message = lack(counted.binaries.iter().map(|it| it.name()), "-g");
        return Err(Failure::Fatal(message.unwrap_or_default()));
    }
    // genhtml stops at a file that it cannot open, such as one of Rust's own library.
    let (sources, follows) = match coverage.found.is_empty() {
        true => (&coverage.absent, "genhtml will not either"),
        false => (&coverage.found, "that code is left out"),
    };
    notes.extend(absence(coverage.absent.keys().map(|path| path.to_string_lossy()), follows));
    notes.extend(staleness(coverage.changed.iter().map(|path| path.to_string_lossy())));
    let written = lcov::write(sources, destination.writer());
    destination.finish(written)?;
    Ok(notes)
}

fn export_branches(
    counted: &Counted,
    mut destination: Destination,
) -> Result<Vec<String>, Failure> {
    let (binary, others) = (&counted.binaries[0], &counted.binaries[1..]);
    if counted.are_named && !others.is_empty() {
        let names = listed(counted.binaries.iter().map(|it| it.name())).unwrap_or_default();
        return Err(Failure::Fatal(format!("BOLT takes one binary, and --binary names {names}")));
    }
    let profile = BranchProfile::new(binary, &counted.targets.of(binary));
    let refusal = |problem| Failure::file(&*printable(binary.name()), problem);
    let profile = profile.ok_or_else(|| {
        refusal(
            "it has no symbol table, which BOLT needs; link it with -Wl,--emit-relocs, do not strip \
             it, and record again",
        )
    })?;
    if profile.is_empty() {
        return Err(refusal("no branch was taken in any of its functions"));
    }
    let written = profile.write(destination.writer());
    destination.finish(written)?;
    Ok(Vec::from_iter(left_out(binary, others)))
}

fn export_samples(mut all: Counted, mut destination: Destination) -> Result<Vec<String>, Failure> {
    // Functions are known by name, so libraries can share a profile, but each program has a `main`.
    let programs = all.binaries.iter().take_while(|it| !all.are_named && choice::is_program(it));
    let others = Vec::from_iter(all.binaries.drain(1..programs.count().max(1)));
    let mut notes = Vec::from_iter(left_out(&all.binaries[0], &others));
    notes.extend(all.keep_described(PROFILING_FLAGS)?);

    let mut profile = SampleProfile::default();
    let mut empty = Vec::new();
    for binary in &all.binaries {
        let added = profile.add(binary, &all.targets.of(binary), all.code.functions.symbolizer());
        let name = printable(binary.name());
        if added.has_split_units {
            notes.extend(split_dwarf([binary.name()]));
        } else if added.functions == 0 {
            empty.push(binary.name());
        } else if added.guessed_starts != 0 {
            notes.push(format!(
                "{name} does not say at which line {} start, so their counts may be misplaced; \
                 build with {PROFILING_FLAGS}",
                counted(added.guessed_starts, "function"),
            ));
        }
    }
    let code = empty.iter().map(|name| format!("the code that ran in {name}"));
    notes.extend(lack(code, PROFILING_FLAGS));
    if profile.is_empty() {
        return Err(Failure::Fatal(notes.join("; ")));
    }
    let written = profile.write(destination.writer());
    destination.finish(written)?;
    Ok(notes)
}
