//! Flags that load perf_event sideband files and print their records.

use super::{
    FileRange,
    file::file_parser,
    image::ElfFile,
    number,
    order::{in_order, ordered_group},
};
use crate::{
    Failure, Input, Report,
    content::{could_be_sideband, cut_off_record},
};
use clap::{Arg, ArgAction, ArgMatches, builder::ValueParser, parser::ValueSource};
use libipt_recording::{
    map_file,
    sideband::{Format, Role, Settings, Sideband, Style},
};
use std::{ffi::OsString, path::PathBuf};

/// The `--pevent:*` flags, in the order given.
#[derive(Clone, Debug)]
pub struct SidebandFlags(Vec<PeventFlag>);

#[derive(Clone, Debug)]
enum PeventFlag {
    File(FileRange, Role),
    SampleType(u64),
    SampleConfig(u64, u64),
    TimeShift(u16),
    TimeMult(u32),
    TimeZero(u64),
    TscOffset(u64),
    KernelStart(u64),
    Sysroot(OsString),
    VdsoX64(PathBuf),
    VdsoX32(PathBuf),
    VdsoIa32(PathBuf),
    Kcore(ElfFile),
}

ordered_group!(SidebandFlags);

impl SidebandFlags {
    fn args() -> Vec<Arg> {
        fn numeric<T: TryFrom<u64> + 'static>(flag: fn(T) -> PeventFlag) -> ValueParser {
            ValueParser::new(move |text: &str| number(text).map(flag))
        }
        fn name<T: From<OsString> + 'static>(flag: fn(T) -> PeventFlag) -> ValueParser {
            file_parser(move |text| Ok(flag(text.to_owned().into())))
        }
        let file =
            |role| file_parser(move |text| Ok(PeventFlag::File(FileRange::parse(text)?, role)));
        let kcore = file_parser(|text| ElfFile::parse(text).map(PeventFlag::Kcore));
        let flag =
            |name: &'static str, value: &'static str, parser: ValueParser, help: &'static str| {
                let heading = "Sideband files for a raw trace (each takes the settings before it)";
                let flag =
                    Arg::new(name).long(name).action(ArgAction::Append).help_heading(heading);
                flag.value_name(value).value_parser(parser).help(help)
            };
        use PeventFlag as P;
        let range = "FILE[:FROM[-TO]]";
        vec![
            flag("pevent:primary", range, file(Role::Primary), "Sideband of the traced CPU")
                .alias("pevent"),
            flag("pevent:secondary", range, file(Role::Secondary), "Sideband of another CPU"),
            flag("pevent:sample-type", "N", numeric(P::SampleType), "The event's sample_type"),
            flag("pevent:sample-config", "ID:N", sample_config.into(), "That of event ID alone"),
            flag("pevent:time-shift", "N", numeric(P::TimeShift), "The kernel's time_shift"),
            flag("pevent:time-mult", "N", numeric(P::TimeMult), "The kernel's time_mult"),
            flag("pevent:time-zero", "N", numeric(P::TimeZero), "The kernel's time_zero"),
            flag("pevent:tsc-offset", "N", numeric(P::TscOffset), "Apply records N ticks early"),
            flag(
                "pevent:kernel-start",
                "ADDRESS",
                numeric(P::KernelStart),
                "Where the kernel starts",
            ),
            flag("pevent:sysroot", "PREFIX", name(P::Sysroot), "Text to put before file names"),
            flag("pevent:vdso-x64", "FILE", name(P::VdsoX64), "The vdso of 64-bit processes"),
            flag("pevent:vdso-x32", "FILE", name(P::VdsoX32), "The vdso of x32 processes"),
            flag("pevent:vdso-ia32", "FILE", name(P::VdsoIa32), "The vdso of 32-bit processes"),
            flag("pevent:kcore", "FILE[:BASE]", kcore, "The kernel's code, as an ELF file"),
        ]
    }

    fn from_matches(matches: &ArgMatches) -> Self {
        let args = Self::args();
        Self(in_order(matches, args.iter().map(|arg| arg.get_id().as_str())))
    }

    /// Opens the sideband files of `input` and, if `with_code`, the kernel's code.
    pub fn load(
        &self,
        input: &Input,
        with_code: bool,
        report: &mut Report,
    ) -> Result<Sideband, Failure> {
        let mut sideband = Sideband::new();
        let mut settings = Settings::default();
        for flag in self.0.iter().cloned() {
            match flag {
                PeventFlag::File(..) if matches!(input, Input::Perf(_)) => {
                    let form = if input.is_bundle() { "a bundle" } else { "a perf.data" };
                    let message =
                        format!("{form} has its own sideband, so it takes no --pevent: file");
                    return Err(Failure::Usage(message));
                }
                PeventFlag::File(file, role) => {
                    let bytes = map_file(&file.path).map_err(|it| Failure::file(&file.path, it))?;
                    let name = file.path.to_string_lossy();
                    let bytes = file.cut(&bytes)?;
                    // Reading would take such a file for one cut-off record, and end in silence.
                    if !could_be_sideband(&bytes) {
                        report.loss(format!(
                            "{name}: it does not start with a perf_event record; expected a \
                             sideband file (a perf.data goes in place of the trace)"
                        ));
                    } else if let Some(offset) = cut_off_record(&bytes) {
                        report.losses_mut().is_truncated = true;
                        report.loss(format!(
                            "{name}: the sideband is truncated: it ends inside the record at {offset:#x}"
                        ));
                    }
                    sideband.add(&name, bytes, role, &settings);
                }
                PeventFlag::SampleType(value) => settings.sample_type = value,
                PeventFlag::SampleConfig(id, value) => {
                    settings.sample_types_by_id.push((id, value))
                }
                PeventFlag::TimeShift(value) => settings.time_shift = value,
                PeventFlag::TimeMult(value) => settings.time_mult = value,
                PeventFlag::TimeZero(value) => settings.time_zero = value,
                PeventFlag::TscOffset(value) => settings.tsc_offset = value.cast_signed(),
                PeventFlag::KernelStart(value) => settings.kernel_start = value,
                PeventFlag::Sysroot(prefix) => settings.sysroot = prefix,
                PeventFlag::VdsoX64(path) => settings.vdso_x64 = Some(path),
                PeventFlag::VdsoX32(path) => settings.vdso_x32 = Some(path),
                PeventFlag::VdsoIa32(path) => settings.vdso_ia32 = Some(path),
                PeventFlag::Kcore(file) if with_code => {
                    file.load(sideband.kernel_mut(), report)?;
                }
                PeventFlag::Kcore(_) => {}
            }
        }
        Ok(sideband)
    }
}

fn sample_config(text: &str) -> Result<PeventFlag, String> {
    let (id, sample_type) = text.split_once(':').ok_or("expected ID:SAMPLE_TYPE")?;
    Ok(PeventFlag::SampleConfig(number(id)?, number(sample_type)?))
}

/// The `--sb*` flags.
#[derive(Clone, Copy, Debug)]
pub struct SidebandFormatFlags {
    /// What the flags ask for.
    pub format: Format,
}

ordered_group!(SidebandFormatFlags);

impl SidebandFormatFlags {
    fn args() -> Vec<Arg> {
        let flag = |name: &'static str, help: &'static str| {
            let flag = Arg::new(name).long(name).action(ArgAction::SetTrue);
            flag.help_heading("Printing sideband files").help(help)
        };
        vec![
            flag("sb:compact", "Print each record on one line").visible_alias("sb"),
            flag("sb:verbose", "Print each field on a line").overrides_with("sb:compact"),
            flag("sb:filename", "Start a record with the name of its file"),
            flag("sb:offset", "Start a record with its offset"),
            flag("sb:time", "Start a record with its TSC"),
            flag("sb:warn", "Print warnings about lost records, trace and code"),
            flag("sb:switch", "Print context switches (ptxed only)"),
        ]
    }

    /// Says so if the flags have nothing to print for `input`.
    pub fn check(&self, input: &Input, report: &mut Report) {
        if input.perf_data().is_none() {
            return;
        }
        let Format { style, file_name, offset, time, warnings, switches, .. } = self.format;
        if style.is_some() || file_name || offset || time || warnings || switches {
            let hint = if input.is_bundle() { "" } else { "; `perf report -D` lists a perf.data" };
            report.note(format!(
                "--sb prints only --pevent: files, and so do the other --sb: flags{hint}"
            ));
        }
    }

    fn from_matches(matches: &ArgMatches) -> Self {
        Self { format: format_after(None, matches) }
    }
}

/// What the `--sb*` flags ask of ptdump, whose `--quiet` cancels the styles and prefixes before it.
///
/// It adds no flag. Flatten it before the group with `--quiet`, since that takes its flags out of
/// the matches.
#[derive(Clone, Copy, Debug)]
pub struct FormatAfterQuiet(pub Format);

ordered_group!(FormatAfterQuiet);

impl FormatAfterQuiet {
    fn args() -> Vec<Arg> {
        Vec::new()
    }

    fn from_matches(matches: &ArgMatches) -> Self {
        Self(format_after(place("quiet", matches), matches))
    }
}

/// Where the flag `id` was last given.
fn place(id: &str, matches: &ArgMatches) -> Option<usize> {
    matches.index_of(id).filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine))
}

fn format_after(start: Option<usize>, matches: &ArgMatches) -> Format {
    let given = |id| place(id, matches) > start;
    let mut format = Format::default();
    format.style = given("sb:compact").then_some(Style::Compact);
    format.style = given("sb:verbose").then_some(Style::Verbose).or(format.style);
    format.file_name = given("sb:filename");
    format.offset = given("sb:offset");
    format.time = given("sb:time");
    format.warnings = matches.get_flag("sb:warn");
    format.switches = matches.get_flag("sb:switch");
    format
}
