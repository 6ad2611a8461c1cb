//! `ptstat export`.

mod code;

use crate::{
    analysis::{driver::Findings, profile::TimeUnit, stacks::BuiltTrees, thinning::Thinned},
    cli::{
        answer::{Answer, Format, Rows},
        destination::Destination,
        job::{Job, JobFlags},
        min_time::MinTime,
        table::Cell,
    },
    export::{Measure, MergedTree, Perfetto, flame_graph},
};
use code::{CodeFlags, CodeKind};
use libipt_cli::{Failure, Output, Report, counted};
use std::{
    fs,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

const EXAMPLES: &str = "\
Examples:
  ptstat export -o flame.svg perf.data       a flame graph for a browser
  ptstat export -o profile.pb.gz perf.data   then: pprof -top profile.pb.gz
  ptstat export -o calls.pftrace perf.data   a timeline for Perfetto
  ptstat export --measure time perf.data     folded stacks, weighted by time
  ptstat export -o coverage.info perf.data   then: genhtml -o html coverage.info
  ptstat export -o prog.fdata perf.data      then: llvm-bolt prog -o prog.bolt -data prog.fdata
  ptstat export -o prog.afdo perf.data       then: clang -O2 -g -fprofile-sample-use=prog.afdo";

/// Call stacks, a timeline, coverage, or a profile for a compiler
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// Write to FILE, which is replaced only once all is written [default: standard output]
    #[arg(short, long, value_name = "FILE", help_heading = "Export")]
    output: Option<PathBuf>,
    /// What to write [default: what the extension of FILE says, or folded]
    #[arg(short = 'f', long = "format", value_name = "FORMAT", help_heading = "Export")]
    kind: Option<Kind>,
    /// What widths and weights stand for [default: instructions; in a timeline, time]
    #[arg(long, value_name = "WHAT", help_heading = "Export")]
    measure: Option<MeasureFlag>,
    /// Keep threads apart in folded stacks and flame graphs, as the other formats always do
    #[arg(long, help_heading = "Export")]
    by_thread: bool,
    /// Keep only the slices of a timeline that last at least this long, such as 10us
    #[arg(long, value_name = "TIME", help_heading = "Export")]
    min_time: Option<MinTime>,
    /// The heading of a flame graph
    #[arg(long, value_name = "TEXT", default_value = "Flame graph", help_heading = "Export")]
    title: String,
    #[command(flatten)]
    code: CodeFlags,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    input: JobFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    /// A line for each call stack (.folded, .txt)
    Folded,
    /// An interactive flame graph (.svg)
    #[value(alias = "flamegraph")]
    Svg,
    /// A profile for pprof (.pb.gz, .pprof)
    Pprof,
    /// A timeline with a track for each thread (.pftrace, .perfetto-trace)
    Perfetto,
    /// Line, function and branch coverage for genhtml (.info, .lcov)
    Lcov,
    /// A branch profile for llvm-bolt (.fdata)
    Bolt,
    /// A profile for clang's -fprofile-sample-use (.afdo, .prof)
    Autofdo,
}

impl Kind {
    /// `None` if it is about call stacks.
    fn of_code(self) -> Option<CodeKind> {
        match self {
            Self::Lcov => Some(CodeKind::Lcov),
            Self::Bolt => Some(CodeKind::Bolt),
            Self::Autofdo => Some(CodeKind::Autofdo),
            Self::Folded | Self::Svg | Self::Pprof | Self::Perfetto => None,
        }
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum MeasureFlag {
    Instructions,
    Time,
}

impl Flags {
    fn measure(&self) -> Option<Measure> {
        self.measure.map(|flag| match flag {
            MeasureFlag::Instructions => Measure::Instructions,
            MeasureFlag::Time => Measure::Time,
        })
    }

    fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|&path| path != Path::new("-"))
    }

    /// Says which trace has the `lack`.
    fn of_trace(&self, lack: &str) -> String {
        match &self.input.trace().path {
            path if path == Path::new("-") => format!("standard input: {lack}"),
            path => format!("{}: {lack}", path.display()),
        }
    }

    fn kind(&self) -> Result<Kind, Failure> {
        let name = self.file().map(|path| path.to_string_lossy().to_lowercase());
        let named =
            |endings: &[&str]| name.iter().any(|it| endings.iter().any(|end| it.ends_with(end)));
        Ok(match self.kind {
            Some(kind) => kind,
            None if name.is_none() || named(&[".folded", ".txt"]) => Kind::Folded,
            None if named(&[".svg"]) => Kind::Svg,
            None if named(&[".pb.gz", ".pprof"]) => Kind::Pprof,
            None if named(&[".pftrace", ".perfetto-trace", ".perfetto"]) => Kind::Perfetto,
            None if named(&[".info", ".lcov"]) => Kind::Lcov,
            None if named(&[".fdata"]) => Kind::Bolt,
            None if named(&[".afdo", ".prof"]) => Kind::Autofdo,
            None => return usage("the name of the output does not tell its format; give --format"),
        })
    }

    fn check(&self, kind: Kind) -> Result<(), Failure> {
        let is_input = |file| {
            let trace = fs::canonicalize(&self.input.trace().path).ok();
            trace.is_some() && trace == fs::canonicalize(file).ok()
        };
        match self.file() {
            _ if self.min_time.is_some() && kind != Kind::Perfetto => {
                usage("--min-time is only for a timeline; give --format perfetto")
            }
            Some(file) if is_input(file) => usage("the output would replace the trace"),
            None if self.format.json && kind != Kind::Folded => {
                usage("--json needs standard output for itself; give --output for the export")
            }
            None if matches!(kind, Kind::Pprof | Kind::Perfetto) && io::stdout().is_terminal() => {
                usage("this format is binary and not for a terminal; give --output")
            }
            _ if kind.of_code().is_some() && (self.measure.is_some() || self.by_thread) => {
                usage("--measure and --by-thread are not for lcov, bolt or autofdo")
            }
            _ if kind.of_code().is_none() && !self.code.binaries.is_empty() => {
                usage("--binary is only for lcov, bolt and autofdo")
            }
            _ if kind != Kind::Lcov && !self.code.sources.source_map.is_empty() => {
                usage("--source-map is only for lcov")
            }
            _ => Ok(()),
        }
    }
}

fn usage<T>(message: &str) -> Result<T, Failure> {
    Err(Failure::Usage(message.into()))
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let kind = flags.kind()?;
    flags.check(kind)?;
    if flags.format.json && flags.file().is_none() {
        return list_stacks(&flags, output, report);
    }
    // Before the trace is decoded, which may take long.
    let destination = Destination::open(flags.file())?;
    let notes = match kind.of_code() {
        Some(kind) => code::export(kind, &flags.code, &flags.input, destination, output, report)?,
        None if kind == Kind::Perfetto => export_timeline(&flags, destination, output, report)?,
        None => export_profile(&flags, kind, destination, output, report)?,
    };
    let Some(file) = flags.file() else {
        notes.iter().for_each(|note| report.note(note));
        return Ok(());
    };
    let mut answer = Answer::new(flags.format, output, report);
    answer.fields(&[("output", "Wrote", file.display().to_string().into())]);
    answer.notes(notes);
    answer.finish()
}

fn check_time(flags: &Flags, findings: &Findings) -> Result<(), Failure> {
    let checked = flags.measure().map_or(Ok(()), |measure| measure.check(findings.time_unit));
    checked.map_err(|_| Failure::Fatal(flags.of_trace(findings.advice.no_time)))
}

fn build_trees(
    flags: &Flags,
    kind: Kind,
    output: &mut Output,
    report: &mut Report,
) -> Result<(BuiltTrees, Findings), Failure> {
    let needs_clocks = kind == Kind::Pprof || flags.measure() == Some(Measure::Time);
    let job = Job::open(&flags.input, needs_clocks, output, report)?;
    let (built, _, findings) = job.build_trees(flags.by_thread || kind == Kind::Pprof)?;
    check_time(flags, &findings)?;
    Ok((built, findings))
}

/// Folded stacks as JSON, in which names need no separator.
fn list_stacks(flags: &Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let (built, findings) = build_trees(flags, Kind::Folded, output, report)?;
    let measure = flags.measure().unwrap_or(Measure::Instructions);
    let weight = if measure == Measure::Time { "time" } else { "instructions" };
    let mut rows = Rows::new(flags.format, "stacks", vec![weight, "stack"]);
    MergedTree::new(&built.profile, measure, flags.by_thread).for_each_stack(|stack, weight| {
        let stack = stack.iter().map(|&name| name.into()).collect();
        rows.write(&[Cell::Count(weight), Cell::Stack(stack)], output)
    })?;
    let mut answer = Answer::new(flags.format, output, report).after(rows);
    answer.time_unit(findings.time_unit);
    answer.unsure(built.unsure);
    answer.notes(built.notes);
    answer.finish()
}

fn export_profile(
    flags: &Flags,
    kind: Kind,
    mut destination: Destination,
    output: &mut Output,
    report: &mut Report,
) -> Result<Vec<String>, Failure> {
    let (BuiltTrees { profile, mut notes, .. }, findings) =
        build_trees(flags, kind, output, report)?;
    let measure = flags.measure().unwrap_or(Measure::Instructions);
    let out = destination.writer();
    let left_out = match kind {
        Kind::Svg => profile.write_flame_graph(measure, &flags.title, out),
        Kind::Pprof => profile.write_pprof(measure, out).map(|()| 0),
        _ => profile.write_folded(measure, out).map(|()| 0),
    };
    let left_out = destination.finish(left_out)?;
    if left_out != 0 {
        notes.push(format!(
            "the flame graph has room for {} frames; it leaves out {}, whose widths are still \
             part of their callers'",
            flame_graph::MOST_FRAMES,
            counted(left_out as u64, "narrow one"),
        ));
    }
    if kind == Kind::Pprof && findings.time_unit.is_none() {
        notes.push(format!("there are no times: {}", flags.of_trace(findings.advice.no_time)));
    }
    if measure == Measure::Time && findings.time_unit == Some(TimeUnit::Ticks) {
        notes.push(format!("times are in ticks: {}", flags.of_trace(findings.advice.no_frequency)));
    }
    Ok(notes)
}

fn export_timeline(
    flags: &Flags,
    mut destination: Destination,
    output: &mut Output,
    report: &mut Report,
) -> Result<Vec<String>, Failure> {
    let needs_clocks = flags.measure() != Some(Measure::Instructions) || flags.min_time.is_some();
    let timeline = Perfetto::new(destination.writer(), flags.measure());
    let job = Job::open(&flags.input, needs_clocks, output, report)?;
    let of_trace = |failure| match failure {
        Failure::Fatal(lack) => Failure::Fatal(flags.of_trace(&lack)),
        other => other,
    };
    let min_time = MinTime::for_job(flags.min_time, &job).map_err(of_trace)?;
    let (closed, findings) = job.feed(Thinned::new(timeline, usize::MAX, min_time))?;
    let axis = closed.timeline.timeline.axis();
    let written = closed.result.map(|()| findings);
    written.iter().try_for_each(|findings| check_time(flags, findings))?;
    written
        .iter()
        .try_for_each(|findings| MinTime::check(flags.min_time, findings))
        .map_err(of_trace)?;
    let findings = destination.finish(written)?;

    let substitute = match (axis, findings.time_unit) {
        (Some(Measure::Time), Some(TimeUnit::Ticks)) => {
            Some(("a tick", findings.advice.no_frequency))
        }
        (Some(Measure::Instructions), None) if needs_clocks => {
            Some(("an instruction", findings.advice.no_time))
        }
        (Some(Measure::Instructions), Some(_)) if flags.measure.is_none() => Some((
            "an instruction",
            "the trace starts without timing; --measure time uses what it has",
        )),
        _ => None,
    };
    let note = substitute.map(|(unit, why)| {
        format!("a nanosecond on the timeline is {unit}: {}", flags.of_trace(why))
    });
    Ok(Vec::from_iter(note))
}
