//! Assembling with yasm, for what the built-in assembler lacks.

use std::{
    fs, io,
    path::{self, Path},
    process::Command,
};

use crate::{
    Error,
    error::Fault,
    limits,
    program::{Program, Section},
    source::{Source, bytes_of},
};

/// The name of the copy that yasm reads, since it takes no byte-order mark.
const INPUT: &str = "pttc-input.asm";

pub(crate) fn assemble(source: &Source) -> Result<Program, Error> {
    let failed = |error: io::Error| {
        let hint = if error.kind() == io::ErrorKind::NotFound { "; is it installed?" } else { "" };
        Error::in_file(source.path(), format_args!("cannot run yasm: {error}{hint}"))
    };
    let scratch = tempfile::tempdir().map_err(failed)?;
    let file = |name: &str| scratch.path().join(name);
    let text = bytes_of(&format!("{}\n[map all out.map]\n", source.text()));
    fs::write(file(INPUT), text).map_err(failed)?;

    let path = path::absolute(source.path()).map_err(failed)?;
    let mut yasm = Command::new("yasm");
    yasm.current_dir(scratch.path()).args([INPUT, "-f", "bin", "-o", "out.bin"]);
    yasm.args(["-L", "nasm", "-l", "out.lst"]);
    for includes in [path.parent(), Some(&path::absolute(Path::new(".")).map_err(failed)?)] {
        yasm.arg("-I").args(includes.map(|folder| folder.join("")));
    }
    let done = yasm.output().map_err(failed)?;
    if !done.status.success() {
        return Err(first_error(source, &String::from_utf8_lossy(&done.stderr)));
    }
    if fs::metadata(file("out.bin")).map_err(failed)?.len() > limits::CODE_BYTES {
        return Err(Error::in_file(source.path(), crate::asm::too_much_code()));
    }

    let read = |name| fs::read(file(name)).map_err(failed);
    let mut program = parse_map(&String::from_utf8_lossy(&read("out.map")?));
    (program.bytes, program.listing) = (read("out.bin")?, read("out.lst")?);
    Ok(program)
}

/// Turns yasm's `file:line: error: message` into an error of ours.
fn first_error(source: &Source, messages: &str) -> Error {
    let message = messages.lines().find(|line| line.contains("error")).unwrap_or(messages.trim());
    let placed = message.strip_prefix(INPUT).and_then(|rest| {
        let (number, message) = rest.strip_prefix(':')?.split_once(": error: ")?;
        let line = source.text().lines().nth(number.parse::<usize>().ok()?.checked_sub(1)?)?;
        Some(Fault::new(line.trim_ascii_start(), format!("yasm: {message}")))
    });
    match placed {
        Some(fault) => source.error(fault),
        None => Error::in_file(source.path(), format_args!("yasm failed: {message}")),
    }
}

/// Reads the origin, sections and symbols from the tables of yasm's map file.
fn parse_map(map: &str) -> Program {
    let mut program = Program {
        origin: 0,
        bytes: Vec::new(),
        listing: Vec::new(),
        labels: Default::default(),
        sections: Vec::new(),
    };
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let mut table = "";
    for line in map.lines() {
        if let Some(title) = line.strip_prefix("-- ") {
            table = title.trim_end_matches([' ', '-']);
        }
        match (table, line.split_whitespace().collect::<Vec<_>>().as_slice()) {
            ("Program origin", &[origin]) => program.origin = hex(origin).unwrap_or(program.origin),
            ("Sections (summary)", &[vstart, _, start, _, length, _, name]) => {
                if let (Some(vstart), Some(start), Some(length)) =
                    (hex(vstart), hex(start), hex(length))
                {
                    program.sections.push(Section { name: name.to_owned(), start, vstart, length });
                }
            }
            ("Symbols", &[value, name] | &[_, value, name]) if !line.starts_with('-') => {
                program.labels.extend(hex(value).map(|value| (name.to_owned(), value)));
            }
            _ => {}
        }
    }
    program
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn map_gives_virtual_addresses() {
        let program = parse_map(
            "-- Program origin ----\n\n00001000\n\n\
             -- Sections (summary) ----\n\n\
             Vstart    Vstop     Start     Stop      Length    Class     Name\n\
             0000A000  0000A002  00001010  00001012  00000002  progbits  lib\n\n\
             -- Symbols ----\n\n---- No Section ----\n\nValue     Name\n00000007  seven\n\n\
             ---- Section lib ----\n\nReal      Virtual   Name\n00001011  0000A001  entry\n",
        );
        assert_eq!(program.origin, 0x1000);
        let [lib] = &program.sections[..] else { panic!("one section") };
        assert_eq!((&*lib.name, lib.start, lib.vstart, lib.length), ("lib", 0x1010, 0xa000, 2));
        assert_eq!(program.labels.len(), 2);
        assert_eq!((program.labels["seven"], program.labels["entry"]), (7, 0xa001));
    }

    #[test]
    fn errors_point_into_the_source() {
        let source = Source::new(b"org 0\n  bad 1\n", Path::new("t.ptt")).unwrap();
        let error = first_error(&source, &format!("{INPUT}:2: error: instruction expected\n"));
        assert_eq!((error.line(), error.column()), (Some(2), Some(3)));
        assert_eq!(error.message(), "yasm: instruction expected");
    }
}
