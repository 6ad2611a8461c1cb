//! Flags that say which code lies at which address.

use super::{
    FileRange,
    file::{file_parser, split_suffix},
    number,
    number::bare_hex,
    order::{in_order, ordered_group},
};
use crate::{Failure, Report, Text};
use clap::{
    Arg, ArgAction, ArgMatches,
    builder::{TypedValueParser, ValueParser, ValueParserFactory},
};
use libipt_recording::{CodeFile, CodeSpace, Elf};
use std::{
    collections::HashMap,
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
};

/// `--raw`, `--elf` and `--verbose`, in the order given.
#[derive(Clone, Debug)]
pub struct ImageFlags(Vec<ImageFlag>);

#[derive(Clone, Debug)]
enum ImageFlag {
    Raw(FileRange, Base),
    Elf(ElfFile),
    Verbose,
}

/// `FILE[:BASE]`.
#[derive(Clone, Debug)]
pub struct ElfFile {
    path: PathBuf,
    base: Option<Base>,
}

impl ValueParserFactory for ElfFile {
    type Parser = ValueParser;

    fn value_parser() -> ValueParser {
        file_parser(Self::parse)
    }
}

/// A load address and how it was typed.
#[derive(Clone, Debug)]
struct Base {
    address: u64,
    typed: String,
}

/// Where a file would lie had its base been typed with `0x`.
#[derive(Clone, Debug)]
pub(crate) struct HexBase {
    pub(crate) path: PathBuf,
    pub(crate) typed: String,
    pub(crate) taken_as: u64,
    pub(crate) space: CodeSpace,
}

ordered_group!(ImageFlags);

impl ImageFlags {
    fn args() -> Vec<Arg> {
        let flag = |name: &'static str| {
            Arg::new(name).long(name).action(ArgAction::Append).help_heading("Code")
        };
        vec![
            flag("elf")
                .value_name("FILE[:BASE]")
                .value_parser(file_parser(|text| ElfFile::parse(text).map(ImageFlag::Elf)))
                .help("Load an ELF file, its lowest segment at BASE; later code hides earlier"),
            flag("raw")
                .value_name("FILE[:FROM[-TO]]:BASE")
                .value_parser(file_parser(parse_raw))
                .help("Load the bytes of a file at BASE"),
            flag("verbose")
                .short('v')
                .num_args(0)
                .default_missing_value("true")
                .value_parser(clap::builder::BoolValueParser::new().map(|_| ImageFlag::Verbose))
                .help("List the segments of the ELF files that follow"),
        ]
    }

    fn from_matches(matches: &ArgMatches) -> Self {
        Self(in_order(matches, ["elf", "raw", "verbose"]))
    }

    pub(super) fn of(files: &[ElfFile]) -> Self {
        Self(files.iter().cloned().map(ImageFlag::Elf).collect())
    }

    /// Opens the files and maps them. What `--verbose` lists goes to `text`.
    pub fn load(&self, text: &mut Text, report: &mut Report) -> Result<CodeSpace, Failure> {
        let mut space = CodeSpace::new();
        // A memory dump is often named hundreds of times, each time with another range.
        let mut raw_files = HashMap::<&Path, Arc<CodeFile>>::new();
        let mut verbose = false;
        for flag in &self.0 {
            match flag {
                ImageFlag::Verbose => verbose = true,
                ImageFlag::Raw(range, base) => {
                    let path = range.path.as_path();
                    if !raw_files.contains_key(path) {
                        let file = CodeFile::open(path).map_err(|error| Failure::file(path, error));
                        raw_files.insert(path, file?.into());
                    }
                    let file = &raw_files[path];
                    let size = range.cut(&file.bytes().cloned().unwrap_or_default())?.len() as u64;
                    let map = |space: &mut CodeSpace, address| {
                        space.map(address, Arc::clone(file), range.from.unwrap_or(0), size);
                    };
                    map(&mut space, base.address);
                    base.remember_if_bare(path, map, report);
                }
                ImageFlag::Elf(file) => {
                    let elf = file.load(&mut space, report)?;
                    for segment in elf.segments().iter().filter(|it| verbose && it.in_file) {
                        let name = file.path.display();
                        let offset = segment.offset;
                        let size = segment.size;
                        let address = segment.address;
                        writeln!(
                            text,
                            "{name}: offset={offset:#x} size={size:#x} vaddr={address:#x}."
                        );
                    }
                }
            }
        }
        Ok(space)
    }
}

fn parse_raw(text: &OsStr) -> Result<ImageFlag, String> {
    let (file, base) = split_suffix(text).ok_or("the address is missing, as in code.bin:0x1000")?;
    Ok(ImageFlag::Raw(FileRange::parse(file)?, Base::parse(base)?))
}

impl ElfFile {
    /// What follows the last colon belongs to the name unless it is a number.
    pub(crate) fn parse(text: &OsStr) -> Result<Self, String> {
        let with_base = split_suffix(text).and_then(|(name, base)| {
            Some(Self { path: name.into(), base: Some(Base::parse(base).ok()?) })
        });
        Ok(with_base.unwrap_or_else(|| Self { path: text.into(), base: None }))
    }

    /// Opens the file and maps it into `space`.
    pub(crate) fn load(&self, space: &mut CodeSpace, report: &mut Report) -> Result<Elf, Failure> {
        let elf = Elf::open(&self.path).map_err(|error| {
            let suffix = split_suffix(self.path.as_os_str()).filter(|_| !self.path.exists());
            match suffix.filter(|(_, base)| bare_hex(base).is_some()) {
                Some((_, base)) => Failure::file(
                    &self.path,
                    format!("{error}; a hexadecimal base needs 0x in front: 0x{base}"),
                ),
                None => Failure::file(&self.path, error),
            }
        })?;
        space.map_elf(&elf, self.base.as_ref().map(|base| base.address));

        let name = self.path.display();
        let size = elf.file().bytes().map_or(0, |bytes| bytes.len() as u64);
        if elf.segments().is_empty() {
            report.note(format!("{name} has no loadable segment; expected a program or library"));
        } else if elf.segments().iter().any(|it| it.offset.saturating_add(it.size) > size) {
            report.truncated_file(&self.path, size);
        }
        if self.base.is_none() && elf.segments().iter().any(|segment| segment.address == 0) {
            report.suspect_missing_base(&self.path);
        }
        if let Some(base) = &self.base {
            base.remember_if_bare(&self.path, |space, at| space.map_elf(&elf, Some(at)), report);
        }
        Ok(elf)
    }
}

impl Base {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self { address: number(text)?, typed: text.into() })
    }

    /// If the base lacks `0x`, tells the report where `map` would have put the file with it.
    fn remember_if_bare(&self, path: &Path, map: impl Fn(&mut CodeSpace, u64), to: &mut Report) {
        if let Some(intended) = bare_hex(&self.typed).filter(|&hex| hex != self.address) {
            let mut space = CodeSpace::new();
            map(&mut space, intended);
            let typed = self.typed.clone();
            let taken_as = self.address;
            to.suspect_base(HexBase { path: path.into(), typed, taken_as, space });
        }
    }
}
