//! The jitdumps of a recording: finding them, and tying each to a process and to the trace's time.

use super::{
    CodeSearch, Contents,
    history::{DumpMapping, FileId, Load},
    replaced,
    search::Candidates,
};
use crate::{
    CodeFile, Error, Problem,
    code_file::Finding,
    files::{base_name, path_of},
    jit::{
        Dump, MAX_PLACEMENTS,
        records::{self, Header},
    },
    map_file,
    timebase::TSC_PERIOD,
};
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
    sync::Arc,
};

#[derive(Default)]
pub(super) struct Dumps {
    /// Those that are used, by their number.
    pub(super) files: Vec<Arc<CodeFile>>,
    pub(super) loads: Vec<Load>,
    /// What is wrong with those that the caller gave.
    pub(super) problems: Vec<Finding>,
    /// The same for the others, by process. That matters if the process runs.
    pub(super) problems_of: FxHashMap<u32, Vec<Finding>>,
    /// Those that a process announced and that cannot be used. That matters if its code is missed.
    pub(super) lacking: Vec<Arc<CodeFile>>,
    /// One of them has the clock of the trace.
    pub(super) has_exact_clock: bool,
    /// The last TSC at which a load with that clock replaced other code.
    pub(super) last_reuse: u64,
    placements: usize,
}

/// A process whose code a dump has.
#[derive(Clone, Copy)]
struct Owner {
    pid: u32,
    /// When it mapped the dump, in perf's nanoseconds.
    mapped_at: Option<u64>,
}

impl Dumps {
    pub(super) fn find(search: &CodeSearch, data: &Contents) -> Self {
        let mut announced = BTreeMap::<FileId, Vec<Owner>>::new();
        let mut seen = HashSet::new();
        for &DumpMapping { pid, file, time } in &data.history.dump_mappings {
            let owner = Owner { pid, mapped_at: (time != 0).then_some(time) };
            announced.entry(file).or_default().extend(seen.insert((file, pid)).then_some(owner));
        }
        let mut dumps = Self::default();
        for file in search.given_jitdumps() {
            let owners = owners_of_given(&file, &mut announced, data);
            match owners.and_then(|owners| dumps.add(&file, &owners, data)) {
                Ok(findings) => dumps.problems.extend(findings),
                Err(problem) => dumps.problems.push((file, problem)),
            }
        }
        for (id, owners) in announced.into_iter().filter(|_| data.settings.user) {
            let file = find_announced(id, search, data);
            match dumps.add(&file, &owners, data) {
                Ok(findings) if findings.is_empty() => {}
                Ok(findings) => owners.iter().for_each(|owner| {
                    dumps.problems_of.entry(owner.pid).or_default().extend(findings.clone());
                }),
                Err(problem) => {
                    dumps.lacking.push(Arc::new(CodeFile { content: Err(problem), ..file }))
                }
            }
        }
        dumps
    }

    /// Notes that none can be used, as the recording cannot be read again.
    pub(super) fn give_up(&mut self, error: &Error) {
        let unused = |file| (file, Problem::Unused(error.to_string()));
        self.problems.extend(self.files.drain(..).map(unused));
    }

    /// Uses what it can of the dump `file`, and returns what is wrong with that.
    fn add(
        &mut self,
        file: &CodeFile,
        owners: &[Owner],
        data: &Contents,
    ) -> Result<Vec<Finding>, Problem> {
        let most = (MAX_PLACEMENTS - self.placements) / owners.len().max(1);
        let dump = Dump::read(file, most)?;
        self.placements += dump.placements.len() * owners.len();
        let is_exact = dump.header.has_tsc && data.first_tsc().is_some();
        self.has_exact_clock |= is_exact;
        owners.iter().for_each(|&owner| self.add_loads(&dump, owner, is_exact, data));
        self.files.push(Arc::clone(&dump.file));
        let problems = dump.problems.into_iter().chain(dump.reuse.filter(|_| !is_exact));
        Ok(problems.map(|problem| (Arc::clone(&dump.file), problem)).collect())
    }

    /// The dump's clock `is_exact` if it is that of the trace.
    fn add_loads(&mut self, dump: &Dump, owner: Owner, is_exact: bool, data: &Contents) {
        let timebase = data.timebase.filter(|_| data.first_tsc().is_some());
        let tsc = |nanoseconds| timebase.map_or(0, |timebase| timebase.tsc(nanoseconds));
        let start = owner.mapped_at.map(tsc).or_else(|| data.history.last_start(owner.pid));
        // Nothing ties CLOCK_MONOTONIC to perf's clock. But a runtime writes its first record soon
        // after it has mapped the dump and, failing that, both clocks count from the boot.
        let ahead = owner.mapped_at.map_or(0, |time| time.wrapping_sub(dump.first_time));
        for placement in &dump.placements {
            // A forked child may write on in the dump of its parent. In a container, its id there
            // does not tell which process it is.
            let (pid, start) = match data.history.process(placement.pid, 0) {
                _ if [0, dump.header.pid, owner.pid].contains(&placement.pid) => {
                    (owner.pid, start.unwrap_or(0))
                }
                [(forked_at, _), ..] if dump.header.pid == owner.pid => (placement.pid, *forked_at),
                _ => continue,
            };
            let span = placement.span.with_file(self.files.len());
            let mut load = |tsc, is_early| self.loads.push(Load { tsc, pid, span, is_early });
            if is_exact {
                let tsc = placement.time % TSC_PERIOD;
                load(tsc, false);
                if !placement.is_first {
                    self.last_reuse = self.last_reuse.max(tsc);
                }
            } else {
                // The first code at an address needs no time, so it does not depend on the guess.
                if placement.is_first {
                    load(start, true);
                }
                load(tsc(placement.time.wrapping_add(ahead)).max(start), false);
            }
        }
    }
}

fn find_announced(id: FileId, search: &CodeSearch, data: &Contents) -> CodeFile {
    let recorded = &data.history.files[id];
    let (path, mut candidates) = (path_of(recorded.path()), Candidates::new(search, recorded));
    // A runtime that outlives the recording goes on appending to its dump.
    let is_rewritten = || begins_after_recording(&path, data).unwrap_or(false);
    if replaced::is_in_doubt(recorded, &path, search, data, is_rewritten) {
        let reason = "another dump has had this path; give the right one with --jitdump FILE";
        return candidates.finish(Problem::Unused(reason.into()));
    }
    if !recorded.is_deleted() {
        candidates.consider_recorded(&path);
    }
    candidates.consider_beside(&path, data);
    candidates.finish(Problem::NoJitdump)
}

/// Whether the first record of the dump at `path` is clearly later than the last of the recording.
fn begins_after_recording(path: &Path, data: &Contents) -> Option<bool> {
    /// In nanoseconds. CLOCK_MONOTONIC and perf's clock drift apart.
    const MARGIN: u64 = 1_000_000_000;
    let bytes = map_file(path).ok()?;
    let header = Header::read(&bytes).ok()?;
    let first = records::all(&bytes, header).next()?.ok()?.time;
    let first = if header.has_tsc { data.timebase?.nanoseconds(first % TSC_PERIOD) } else { first };
    Some(first > data.time_span.as_ref()?.end().saturating_add(MARGIN))
}

/// The processes for which the caller gave `file`. It takes the place of the dump that they
/// announced, if any.
fn owners_of_given(
    file: &CodeFile,
    announced: &mut BTreeMap<FileId, Vec<Owner>>,
    data: &Contents,
) -> Result<Vec<Owner>, Problem> {
    let (pid, history) = (Header::of(file)?.pid, &data.history);
    let called = |name: &[u8]| -> Vec<FileId> {
        let ids = announced.keys().copied();
        ids.filter(|&id| base_name(history.files[id].path()) == name).collect()
    };
    let mut ids = called(format!("jit-{pid}.dump").as_bytes());
    if ids.is_empty() {
        ids = called(base_name(file.name.as_bytes()));
    }
    // In containers, many processes have the same id and so the same name for their dumps.
    if ids.len() > 1 {
        ids.retain(|id| announced[id].iter().any(|owner| owner.pid == pid));
        if ids.len() != 1 {
            return Err(Problem::Unused(format!(
                "several processes wrote a jitdump as process {pid}"
            )));
        }
    }
    if let Some(owners) = ids.first().and_then(|id| announced.remove(id)) {
        return Ok(owners);
    }
    let known = Some(pid).filter(|&pid| !history.process(pid, 0).is_empty());
    let only = history.only_process().filter(|_| history.dump_mappings.is_empty());
    let pid = known.or(only).ok_or_else(|| {
        Problem::Unused(format!(
            "it is the jitdump of process {pid}, which is not in the recording"
        ))
    })?;
    Ok(vec![Owner { pid, mapped_at: None }])
}
