//! The addresses at which the trace needed code that the image lacks.

use super::counted;
use crate::flags::HexBase;
use libipt_recording::{CodeFile, CodeSpace, Problem, is_kernel_address};
use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    path::PathBuf,
};

/// Addresses this close together are most likely in one file.
const NEAR: u64 = 2 << 20;
/// Damaged traces lead to ever new addresses.
const MOST_KEPT: usize = 4096;
const MOST_SHOWN: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Unmapped {
    /// Where no file is mapped, by the lowest address.
    ranges: BTreeMap<u64, ErrorRange>,
    /// Where a file is mapped but not available, by its name.
    files: BTreeMap<String, (Problem, Option<ErrorRange>)>,
    /// The further problems of files that have several, as a jitdump can.
    more_problems: Vec<(String, Problem)>,
    /// Errors that had no room in the two maps.
    elsewhere: u64,
    /// The process of the first error in `ranges` that its mappings explain, and those mappings.
    loaded: Option<(Option<u32>, CodeSpace)>,
    /// The processes of which the recording has no mappings, and the errors in them.
    unknown_processes: BTreeSet<Option<u32>>,
    errors_in_unknown_processes: u64,
    suspect_bases: Vec<HexBase>,
    /// Which of those would have had the code.
    wrong_base: Option<usize>,
    /// The first position-independent file that was given no base.
    pub(super) without_base: Option<PathBuf>,
    pub(super) format: InputFormat,
    /// The code from `--elf` and `--raw`, which lies over every process of a recording.
    pub(super) extra: CodeSpace,
}

/// Decides which advice applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum InputFormat {
    #[default]
    Raw,
    PerfData,
    Bundle,
}

#[derive(Clone, Copy, Debug)]
struct ErrorRange {
    first: u64,
    last: u64,
    count: u64,
}

impl ErrorRange {
    fn at(ip: u64) -> Self {
        Self { first: ip, last: ip, count: 1 }
    }

    fn join(self, other: Self) -> Self {
        let first = self.first.min(other.first);
        let last = self.last.max(other.last);
        Self { first, last, count: self.count + other.count }
    }

    fn describe(self) -> String {
        format!("{} ({})", span(&(self.first..=self.last)), counted(self.count, "time"))
    }
}

/// What the summary calls `file`. Memory has one name wherever it lies.
fn label<'a>(file: &'a CodeFile, problem: &Problem) -> Cow<'a, str> {
    match problem {
        Problem::Covered { file: covered, .. } => format!("{} over {covered}", file.name()).into(),
        _ => file.name().into(),
    }
}

impl Unmapped {
    pub(super) fn suspect_base(&mut self, place: HexBase) {
        self.suspect_bases.push(place);
    }

    pub(super) fn add(&mut self, ip: u64, space: &CodeSpace, pid: Option<u32>) {
        let file = space.locate(ip).map(|location| location.file);
        let Some((file, problem)) = file.and_then(|file| Some((file, file.problem()?))) else {
            return self.add_outside_files(ip, space, pid);
        };
        self.add_problem(file, problem);
        match self.files.get_mut(&*label(file, problem)) {
            Some((_, range)) => {
                *range = Some(range.map_or(ErrorRange::at(ip), |it| it.join(ErrorRange::at(ip))))
            }
            None => self.elsewhere += 1,
        }
    }

    pub(super) fn add_problem(&mut self, file: &CodeFile, problem: &Problem) {
        let label = label(file, problem);
        let is_listed = |(name, listed): &(String, Problem)| *name == label && listed == problem;
        match self.files.get(&*label) {
            _ if self.files.len() + self.more_problems.len() >= MOST_KEPT => {}
            None => drop(self.files.insert(label.into(), (problem.clone(), None))),
            Some((first, _)) if first == problem || file.problem().is_some() => {}
            Some(_) if self.more_problems.iter().any(is_listed) => {}
            Some(_) => self.more_problems.push((label.into(), problem.clone())),
        }
    }

    /// Whether the recording gives the process of `space` no code of its own.
    fn is_unknown_process(&self, space: &CodeSpace) -> bool {
        let starts = space.mappings().map(|mapping| *mapping.addresses.start());
        // A patched kernel has very many mappings.
        let mut of_user = starts.take_while(|&start| !is_kernel_address(start));
        self.format != InputFormat::Raw && of_user.all(|start| self.extra.locate(start).is_some())
    }

    fn add_outside_files(&mut self, ip: u64, space: &CodeSpace, pid: Option<u32>) {
        let is_unknown = !is_kernel_address(ip) && self.is_unknown_process(space);
        if is_unknown {
            self.unknown_processes.insert(pid);
            self.errors_in_unknown_processes += 1;
        }
        // Even there, it helps to see where the code from the command line went.
        if !is_unknown || self.extra.mappings().len() != 0 {
            self.loaded.get_or_insert_with(|| (pid, space.clone()));
        }
        let would_hold = |place: &HexBase| place.space.locate(ip).is_some();
        self.wrong_base =
            self.wrong_base.or_else(|| self.suspect_bases.iter().position(would_hold));

        let mut joined = ErrorRange::at(ip);
        while let Some((&first, &near)) = self.ranges.range(..=ip.saturating_add(NEAR)).next_back()
            && near.last.saturating_add(NEAR) >= ip
        {
            self.ranges.remove(&first);
            joined = joined.join(near);
        }
        if self.ranges.len() < MOST_KEPT {
            self.ranges.insert(joined.first, joined);
        } else {
            self.elsewhere += 1;
        }
    }

    pub(super) fn summarize(&self, lines: &mut Vec<String>) {
        // Files that no error lay in share a line with others that have the same problem.
        let mut others = BTreeMap::<String, Vec<&str>>::new();
        for (name, (problem, range)) in &self.files {
            match range {
                Some(range) => {
                    lines.push(format!("no code at {}: {name}: {problem}", range.describe()))
                }
                None => others.entry(problem.to_string()).or_default().push(name),
            }
        }
        for (name, problem) in &self.more_problems {
            others.entry(problem.to_string()).or_default().push(name);
        }
        let may_be_program = |(name, (problem, _)): (&String, &(Problem, _))| {
            name.starts_with("/memfd:") && *problem == Problem::Generated
        };
        if self.files.iter().any(may_be_program) {
            lines.push(
                "a memfd may also hold a program: record with `perf record --buildid-mmap`, and \
                 add its file with `perf buildid-cache --add FILE`"
                    .into(),
            );
        }
        lines.extend(
            others.iter().map(|(problem, names)| format!("{}: {problem}", names.join(", "))),
        );

        let mut ranges: Vec<ErrorRange> = self.ranges.values().copied().collect();
        ranges.sort_by_key(|range| std::cmp::Reverse(range.count));
        let rest = ranges.split_off(ranges.len().min(MOST_SHOWN));
        ranges.sort_by_key(|range| range.first);
        lines.extend(ranges.iter().map(|range| format!("no code at {}", range.describe())));
        let elsewhere = self.elsewhere + rest.iter().map(|range| range.count).sum::<u64>();
        if elsewhere != 0 {
            lines.push(format!("no code at other addresses ({})", counted(elsewhere, "time")));
        }

        if !self.unknown_processes.is_empty() {
            lines.push(self.describe_unknown_processes());
        }
        let Some((pid, loaded)) = &self.loaded else { return };
        lines.push(describe_loaded(loaded, *pid));
        lines.push(match self.wrong_base.map(|index| &self.suspect_bases[index]) {
            Some(HexBase { path, typed, taken_as, .. }) => format!(
                "the base {typed} of {} lacks 0x, so it was read as {taken_as:#x}; write 0x{typed}",
                path.display()
            ),
            None if self.format != InputFormat::Raw => "the recording maps no file there, so \
                 --sysroot cannot help; add the code with --elf FILE[:BASE] or --raw FILE:BASE"
                .into(),
            None => "load the missing code with --elf FILE[:BASE] or --raw FILE:BASE".into(),
        });
        if let Some(name) = self.without_base.as_ref().map(|path| path.display()) {
            lines.push(format!(
                "{name} is linked for address 0, as position-independent files are; give the \
                 address at which it was loaded, as in --elf {name}:0x555555554000"
            ));
        }
    }

    fn describe_unknown_processes(&self) -> String {
        let name = |pid: &Option<u32>| match pid {
            Some(pid) => format!("process {pid}"),
            None => "a process that it does not name".into(),
        };
        let names: Vec<String> = self.unknown_processes.iter().take(MOST_SHOWN).map(name).collect();
        let mut names = names.join(", ");
        if let Some(more @ 1..) = self.unknown_processes.len().checked_sub(MOST_SHOWN) {
            names += &format!(" and {more} more");
        }
        let errors = counted(self.errors_in_unknown_processes, "error");
        if self.format == InputFormat::Bundle {
            format!(
                "the bundle lists no modules for {names} ({errors}); a CPU's trace also has \
                 processes that lldb did not debug; to decode one, add its modules to the \
                 description"
            )
        } else {
            format!(
                "the recording has no mappings for {names} ({errors}), so --sysroot cannot help; \
                 perf may have lost their records or been unable to read /proc/PID/maps; add the \
                 code with --elf FILE[:BASE] or --raw FILE:BASE"
            )
        }
    }
}

fn describe_loaded(space: &CodeSpace, pid: Option<u32>) -> String {
    /// The segments of one file lie no further apart than this.
    const PAGE: u64 = 4096;
    let mut ranges: Vec<RangeInclusive<u64>> = Vec::new();
    for mapping in space.mappings().filter(|mapping| mapping.start.file.problem().is_none()) {
        let (first, last) = mapping.addresses.into_inner();
        let before = ranges.pop_if(|before| first - before.end() <= PAGE);
        ranges.push(before.map_or(first, |before| *before.start())..=last);
    }
    let shown: Vec<String> = ranges.iter().take(MOST_SHOWN).map(span).collect();
    let process = pid.map(|pid| format!(" in process {pid}")).unwrap_or_default();
    match ranges.len() {
        0 => format!("no code is loaded{process}"),
        1..=MOST_SHOWN => format!("loaded{process}: {}", shown.join(", ")),
        count => format!("loaded{process}: {} and {} more", shown.join(", "), count - MOST_SHOWN),
    }
}

fn span(addresses: &RangeInclusive<u64>) -> String {
    match (addresses.start(), addresses.end()) {
        (first, last) if first == last => format!("{first:#x}"),
        (first, last) => format!("{first:#x}-{last:#x}"),
    }
}
