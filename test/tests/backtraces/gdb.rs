//! gdb's stacks, from a second run of the program.

use std::{collections::BTreeSet, fs, process::Command};

use libipt_tests::workspace_root;
use serde::Deserialize;
use serde_json::json;

use crate::programs::Run;

/// What `replay.py` reports.
#[derive(Deserialize)]
pub(crate) struct Seen {
    stops: Vec<Stop>,
    pub(crate) places: Vec<Place>,
    /// In order of address.
    pub(crate) files: Vec<MappedFile>,
}

impl Seen {
    /// The outermost frame is first. Inlined frames are left out, and so are those that gdb infers
    /// for tail calls.
    pub(crate) fn stack(&self, step: usize) -> &[Frame] {
        &self.stops[self.stops.binary_search_by_key(&step, |stop| stop.step).unwrap()].frames
    }
}

#[derive(Deserialize)]
struct Stop {
    step: usize,
    ip: u64,
    sp: u64,
    frames: Vec<Frame>,
}

#[derive(Deserialize)]
pub(crate) struct Frame {
    /// An address in the instruction that the frame is at.
    pub(crate) address: u64,
    /// gdb shows it as `<signal handler called>`.
    pub(crate) is_trampoline: bool,
}

#[derive(Deserialize)]
pub(crate) struct Place {
    pub(crate) address: u64,
    /// Mangled.
    pub(crate) symbol: Option<String>,
    pub(crate) symbol_start: Option<u64>,
    /// The lowest address of the function, by DWARF.
    pub(crate) dwarf_start: Option<u64>,
    pub(crate) dwarf_name: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct MappedFile {
    pub(crate) start: u64,
    pub(crate) path: String,
}

/// Has gdb stop before each of `steps`. It describes the addresses of all frames, and those
/// in `describe`.
///
/// gdb finds a step by counting the hits of its address since the last stop. That holds only if
/// both runs take one path, so each stop must have the recorded stack pointer, and the count must
/// work out up to the program's last instruction.
pub(crate) fn replay(run: &Run, mut steps: BTreeSet<usize>, describe: &BTreeSet<u64>) -> Seen {
    steps.extend([0, run.ips.len() - 1]);
    let mut next = 0;
    let stops = steps.iter().map(|&step| {
        let since_last = &run.ips[std::mem::replace(&mut next, step + 1)..=step];
        let ip = run.ips[step];
        let hits = since_last.iter().filter(|&&other| other == ip).count();
        json!({ "step": step, "ip": ip, "hits": hits })
    });
    let plan = json!({ "stops": Vec::from_iter(stops), "describe": describe });
    fs::write(run.folder().join("plan.json"), plan.to_string()).unwrap();

    let mut gdb = Command::new("gdb");
    gdb.current_dir(run.folder()).env_remove("DEBUGINFOD_URLS").args(["-nx", "-batch"]);
    gdb.args(["-iex", "set debuginfod enabled off", "-iex", "set auto-load off", "-x"]);
    gdb.arg(workspace_root().join("test/tests/backtraces/replay.py")).arg(&run.executable);
    let output = gdb.output().expect("gdb runs");
    // Its exit status does not tell whether a script failed.
    let Ok(seen) = fs::read(run.folder().join("seen.json")) else {
        panic!("gdb lost its way in {}: {}", run.name, String::from_utf8_lossy(&output.stderr));
    };
    let seen: Seen = serde_json::from_slice(&seen).unwrap();

    assert_eq!(seen.stops.len(), steps.len());
    for (stop, &step) in seen.stops.iter().zip(&steps) {
        let recorded = (run.ips[step], run.stack_pointers[step]);
        assert_eq!((stop.ip, stop.sp), recorded, "gdb is not at step {step} of {}", run.name);
    }
    seen
}
