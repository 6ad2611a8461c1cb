//! Where names, lines and inline frames come from.

use crate::support::Folder;
use std::fs;

const LIBRARY: &str = "cc -O2 -g -shared -fPIC inlined.c";
const FRAMES: [&str; 3] =
    ["innermost_inlined inlined.c:6", "middle_inlined inlined.c:10", "local inlined.c:15"];

#[test]
fn inline_frames_have_the_lines_of_their_calls() {
    let folder = Folder::new();
    for flags in ["-gdwarf-4", "-gdwarf-5", "-gz", "-flto"] {
        folder.shell(&format!(
            "{LIBRARY} {flags} -o full; strip -g full -o named; strip full -o bare"
        ));
        let marker = folder.address("full", "marker");
        assert_eq!(folder.open("full").frames(marker), FRAMES, "{flags}");
        assert_eq!(folder.open("named").frames(marker), ["local ?"]);
        assert_eq!(folder.open("bare").frames(marker), [""; 0]);
    }
}

#[test]
fn a_discarded_function_names_no_live_code() {
    let folder = Folder::new();
    for flags in ["-gdwarf-4", "-gdwarf-5", "-fuse-ld=gold"] {
        folder.shell(&format!("{LIBRARY} {flags} -ffunction-sections -Wl,--gc-sections -o full"));
        assert!(!folder.shell("nm full").contains("discarded"));
        let file = folder.open("full");
        assert_eq!(file.frames(folder.address("full", "marker")), FRAMES, "{flags}");
        // It comes from an object file without debug information.
        assert_eq!(file.frames(folder.address("full", "frame_dummy")), ["frame_dummy ?"]);
    }
}

#[test]
fn debug_information_names_a_function_whose_symbol_was_dropped() {
    let folder = Folder::new();
    folder.shell(&format!("{LIBRARY} -o full; {LIBRARY} -Wl,-x -o dropped"));
    assert!(!folder.shell("nm dropped").contains("local"));
    assert_eq!(folder.open("dropped").name(folder.address("full", "marker")), "local");
}

#[test]
#[ignore = "needs dwz"]
fn what_dwz_has_moved_is_read_from_the_shared_file() {
    for flags in ["-M ../shared/common", "-M /shared/common", "-M ../shared/common --dwarf-5"] {
        let folder = Folder::new();
        folder.shell(&format!(
            "mkdir lib shared; {LIBRARY} -o lib/one; {LIBRARY} -Dexported=other -o lib/two
             dwz -m shared/common {flags} lib/one lib/two"
        ));
        let marker = folder.address("lib/one", "marker");
        assert_eq!(folder.open("lib/one").frames(marker), FRAMES, "{flags}");
        // One of another build is not used.
        folder.shell("cp lib/two shared/common");
        assert_eq!(folder.open("lib/one").frames(marker)[0], "? inlined.c:6");
    }
}

#[test]
fn debug_files_are_found_under_a_build_id_of_any_length() {
    for size in [2, 8, 20, 32, 64] {
        let folder = Folder::new();
        let id = "c5".repeat(size);
        let other = format!("{}00", &id[2..]);
        folder.shell(&format!(
            "{LIBRARY} -Wl,--build-id=0x{id} -o full; {LIBRARY} -Wl,--build-id=0x{other} -o other
             strip full -o bare"
        ));
        let marker = folder.address("full", "marker");
        let in_perf = format!("perf/.build-id/c5/{}", &id[2..id.len().min(40)]);
        for place in [
            format!("usr/lib/debug/.build-id/c5/{}.debug", &id[2..]),
            format!("{in_perf}/debug"),
            format!("{in_perf}/elf"),
            format!("debuginfod/{id}/debuginfo"),
        ] {
            folder.shell(&format!("mkdir -p $(dirname {place}); cp other {place}"));
            assert_eq!(folder.open("bare").name(marker), "?", "{place}");
            folder.shell(&format!("objcopy --only-keep-debug full {place}"));
            assert_eq!(folder.open("bare").frames(marker), FRAMES, "{place}");
            fs::remove_file(folder.path(&place)).unwrap();
        }
    }
}

#[test]
fn a_stripped_file_has_its_symbols_packed_inside() {
    let folder = Folder::new();
    folder.shell(&format!(
        "{LIBRARY} -o full; objcopy --only-keep-debug full mini; strip -K local mini; strip full -o bare"
    ));
    let marker = folder.address("full", "marker");
    for (pack, name) in [
        ("xz", "local"),
        ("xz --check=sha256 --block-size=1000 -9", "local"),
        ("xz | head -c 100", "?"),
        // Too much, for its size.
        ("cat - /dev/zero | head -c 40000000 | xz -0", "?"),
    ] {
        folder.shell(&format!(
            "cat mini | {pack} >packed; objcopy --add-section .gnu_debugdata=packed bare program"
        ));
        assert_eq!(folder.open("program").name(marker), name, "{pack}");
    }
}

#[test]
fn a_file_without_section_headers_has_its_exports_and_stubs() {
    let folder = Folder::new();
    for flags in ["-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv,-z,ibtplt", "-m32 -nostdlib"] {
        folder.shell(&format!("{LIBRARY} {flags} -o full"));
        let mut bytes = fs::read(folder.path("full")).unwrap();
        let (offset, counts) =
            if flags.contains("-m32") { (32..36, 48..52) } else { (40..48, 60..64) };
        bytes[offset].fill(0);
        bytes[counts].fill(0);
        fs::write(folder.path("headless"), bytes).unwrap();

        let listing = folder.shell("objdump -d full");
        let stub = listing.lines().find_map(|line| line.strip_suffix(" <elsewhere@plt>:")).unwrap();
        let [exported, local] = ["exported", "local"].map(|name| folder.address("full", name));
        let file = folder.open("headless");
        let places = [exported + 1, u64::from_str_radix(stub, 16).unwrap(), local];
        assert_eq!(places.map(|at| file.name(at)), ["exported", "elsewhere@plt", "?"], "{flags}");
        // The bounds of the others are known.
        let location = file.space.locate(local + 1).unwrap();
        assert_eq!(file.symbolizer.region(location).start, Some(local));
    }
}

#[test]
fn a_call_has_the_landing_pad_that_runs_its_handler() {
    let folder = Folder::new();
    folder.shell("c++ -O0 -shared -fPIC handlers.cpp -o full; strip full -o bare");
    let file = folder.open("bare");
    // The first function that the pad of the call before `label` goes on to call.
    let handler = |label| {
        let call = folder.address("full", label) - 1;
        let distance = file.symbolizer.distance_to_landing_pad(file.space.locate(call).unwrap())?;
        let pad = call.wrapping_add(distance);
        let listing = folder.shell(&format!("objdump -dC --start-address={pad} full"));
        let call = listing.lines().find(|line| line.contains("\tcall"))?;
        Some(call.rsplit_once('<')?.1.to_owned())
    };
    assert_eq!(handler("after_plain"), None);
    assert_eq!(handler("after_tried").unwrap(), "__cxa_begin_catch@plt>");
    assert_eq!(handler("after_cleaned").unwrap(), "Cleanup::~Cleanup()@plt>");
}

#[test]
fn a_unit_that_nests_without_end_gives_no_inline_frames() {
    let folder = Folder::new();
    folder.shell(&format!("{LIBRARY} -o full; strip -g full -o named"));
    let marker = folder.address("full", "marker");
    // A unit and a function, each with a start and a length, and an inlined call with nothing.
    let abbreviations =
        b"\x01\x11\x01\x11\x01\x12\x07\0\0\x02\x2e\x01\x11\x01\x12\x07\0\0\x03\x1d\x01\0\0\0";
    let (range, levels) = ([marker, 1].map(u64::to_le_bytes).concat(), 200_000);
    let header = [4, 0, 0, 0, 0, 0, 8];
    let unit =
        [&header[..], &[1], &range, &[2], &range, &vec![3; levels], &vec![0; levels + 2]].concat();
    fs::write(folder.path("info"), [&(unit.len() as u32).to_le_bytes()[..], &unit].concat())
        .unwrap();
    fs::write(folder.path("abbrev"), abbreviations).unwrap();
    fs::write(folder.path("line"), [0; 4]).unwrap();
    let sections = ["info", "abbrev", "line"].map(|it| format!("--add-section .debug_{it}={it}"));
    folder.shell(&format!("objcopy {} named deep", sections.join(" ")));
    assert_eq!(folder.open("deep").frames(marker), ["local ?"]);
}
