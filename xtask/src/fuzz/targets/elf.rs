//! The one part is an ELF file.

use super::{Parts, Verdict, perf_data, printable, same, sample};
use crate::mutate::{self, few, one_in, pick};
use fastrand::Rng;
use libipt_recording::{
    CodeFile, CodeSpace, Elf,
    perf::CodeSearch,
    symbols::{Binary, Symbolizer, Wanted, original_name},
};
use object::{
    Endianness,
    elf::FileHeader64,
    read::elf::{FileHeader, SectionHeader},
};
use std::{hint::black_box, ops::Range, process::Command, sync::LazyLock};

/// Each makes a library of a test program: with a PLT, a mangled name and some form of DWARF,
/// or stripped, or with pieces, resolvers and exception tables.
const BUILDS: [&[&str]; 6] = [
    &["-s"],
    &["-Dmain=camlStdlib__List__$40$3e_12", "-Wl,-z,ibtplt"],
    &["-g", "symbols/twin.c", "symbols/chosen.c", "symbols/handlers.cpp"],
    &["-gdwarf-4", "-Dmain=_ZN4demo3runIJiPKcEEEvRKSt6vectorIS2_SaIS2_EEDpT_"],
    &["-g", "-Dmain=_RINvNtC3std3mem8align_ofjE", "-fno-plt"],
    &["-g", "-gz"],
];

static FILES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let built = BUILDS.map(|flags| {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let library = folder.path().join("library");
        let mut cc = Command::new("cc");
        cc.current_dir(libipt_tests::workspace_root().join("test/programs"));
        cc.args(["-O2", "-shared", "-fPIC", "tail_calls.c", "-o"]).arg(&library).args(flags);
        // Only x86-64 Linux can build it; the samples are enough to go on with.
        cc.output().ok().and_then(|_| std::fs::read(library).ok())
    });
    ["hello", "matmul"].map(sample).into_iter().chain(built.into_iter().flatten()).collect()
});

pub(super) fn make(rng: &mut Rng) -> Parts {
    let mut file = pick(rng, &FILES);
    let regions = regions(&file).expect("the file is not damaged yet");
    // Changes to one table add up to more than changes all over.
    let favourite = pick(rng, &regions);
    for _ in 0..=few(rng) {
        let region = if rng.bool() { favourite.clone() } else { pick(rng, &regions) };
        mutate::field(rng, &mut file[region]);
    }
    match rng.u8(..30) {
        0 => file[4] = 1,             // 32-bit
        1 => file[5] = 2,             // big-endian
        6..9 => file[60..64].fill(0), // no section headers
        2..6 => mutate::anything(rng, &mut file),
        _ => {}
    }
    vec![file]
}

/// Changes one field, and so leaves all else in its place.
pub(super) fn damage(rng: &mut Rng, file: &mut [u8]) {
    let region = regions(file).map_or(0..file.len(), |regions| pick(rng, &regions));
    mutate::field(rng, &mut file[region]);
}

/// The file header, the program headers, and the header and content of each section.
fn regions(file: &[u8]) -> Option<Vec<Range<usize>>> {
    let header = FileHeader64::<Endianness>::parse(file).ok()?;
    let endian = header.endian().ok()?;
    let segments = (header.e_phoff(endian), 56 * u64::from(header.e_phnum(endian)));
    let mut regions = vec![(0, 64), segments, segments, segments];
    for (index, section) in (0..).zip(header.section_headers(endian, file).ok()?) {
        regions.push((header.e_shoff(endian) + 64 * index, 64));
        regions.extend(section.file_range(endian));
    }
    let within = |offset: u64| file.len().min(offset as usize);
    let range = |(start, size): (u64, u64)| within(start)..within(start.saturating_add(size));
    Some(regions.into_iter().map(range).collect())
}

pub(super) fn check(rng: &mut Rng, file: &[u8]) -> Verdict {
    match Elf::parse(CodeFile::from_bytes("/file", file.to_vec())) {
        Ok(elf) => look_up(rng, &elf, &perf_data::search()),
        Err(error) => printable("an error", error),
    }
}

/// Asks all that can be asked about places all over `elf`.
pub(super) fn look_up(rng: &mut Rng, elf: &Elf, search: &CodeSearch) -> Verdict {
    let mut space = CodeSpace::new();
    space.map_elf(elf, one_in(rng, 3).then(|| mutate::number(rng, 0x40_0000)));
    let (image, symbolizer) = (space.image(), Symbolizer::new(search));
    let mut wanted = Wanted::new(pick(rng, &["main", "direct", "exported", "listed"]));
    for range in image.ranges() {
        let addresses = range.clone().step_by(rng.usize(5..40)).take(200);
        for address in addresses.chain([*range.end()]) {
            image.read(libipt::image::AddressSpace::ANY, address, &mut [0; 15]);
            let location = space.locate(address).ok_or("code in the image is in no mapping")?;
            if let Some(symbol) = symbolizer.symbol(location) {
                black_box((symbol.is_called("main"), original_name(symbol.name())));
                symbol.spellings().iter().try_for_each(|it| printable("a spelling", it))?;
                printable("a symbol", symbol)?;
            }
            let region = symbolizer.region(location);
            if !region.offsets.contains(&location.offset) {
                return Err("a place is outside its own region".into());
            }
            let routine = symbolizer.routine(&space, location, Some(&mut wanted));
            for text in routine.into_iter().flat_map(|it| [it.name, it.source]).flatten() {
                printable("a function", text)?;
            }
            for frame in symbolizer.inline_frames(location) {
                printable("an inlined function", frame.name().unwrap_or_default())?;
            }
            symbolizer.distance_to_landing_pad(location);
            symbolizer.source_line(location).map_or(Ok(()), |line| printable("a line", line))?;
        }
    }
    let first = space.mappings().next().map(|it| symbolizer.binary(it.start.file));
    first.map_or(Ok(()), |binary| check_units(&binary))
}

fn check_units(binary: &Binary) -> Verdict {
    for entry in binary.symbol_table() {
        black_box((entry.name(), binary.bytes_at(entry.address)));
    }
    for symbol in binary.symbols() {
        black_box((symbol.linkage_name(), symbol.is_piece(), binary.piece_at(symbol.start())));
    }
    black_box((binary.mode(), binary.has_debug_information()));
    for (id, ranges) in binary.units() {
        if ranges.iter().any(|range| binary.unit_at(range.start) != Some(id)) {
            return Err("a unit is not found at its own address".into());
        }
        let unit = binary.read_unit(id);
        if !unit.spans.is_sorted_by(|a, b| a.addresses.end <= b.addresses.start) {
            return Err("the spans of a unit overlap".into());
        }
        for span in &unit.spans {
            let found = unit.span_at(span.addresses.start).map(|it| &it.addresses);
            same("a span is not found at its own address", found, Some(&span.addresses))?;
            span.line.map_or(Ok(()), |line| printable("a source", unit.source(line)))?;
            for scope in unit.enclosing(span.scope) {
                let definition = unit.definition(scope);
                black_box((definition.is_called("local"), definition.linkage_name()));
                printable("an inlined function", definition.name())?;
            }
        }
    }
    Ok(())
}
