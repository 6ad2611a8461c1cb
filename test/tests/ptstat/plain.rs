//! What ptstat should say, computed an instruction at a time and by other rules than its own.

use crate::support::{Input, address, number, rows, text};
use iced_x86::{FlowControl, InstructionInfoFactory, MemorySize, OpAccess};
use libipt::code::{Instruction, Mode};
use serde_json::Value;
use std::collections::BTreeMap;

pub(crate) const COUNTERS: [&str; 14] = [
    "PAPI_TOT_INS",
    "PAPI_BR_INS",
    "PAPI_BR_CN",
    "PAPI_BR_UCN",
    "PAPI_BR_TKN",
    "PAPI_BR_NTK",
    "PAPI_LD_INS",
    "PAPI_SR_INS",
    "PAPI_LST_INS",
    "PAPI_FP_INS",
    "PAPI_FP_OPS",
    "PAPI_SP_OPS",
    "PAPI_DP_OPS",
    "PAPI_FMA_INS",
];

pub(crate) type Counts = [u64; COUNTERS.len()];

/// An instruction that ran.
pub(crate) struct Executed {
    pub(crate) ip: u64,
    /// The last part of the path.
    pub(crate) file: String,
    pub(crate) function: String,
    pub(crate) mnemonic: String,
    pub(crate) counts: Counts,
}

impl Executed {
    /// `taken` is only called for a conditional branch.
    pub(crate) fn new(
        code: &Instruction,
        (file, function): (&str, &str),
        taken: impl FnOnce() -> bool,
    ) -> Self {
        let bitness = if code.mode() == Mode::Bits64 { 64 } else { 32 };
        let decoded = iced_x86::Decoder::new(bitness, code.bytes(), 0).decode();
        let mnemonic = format!("{:?}", decoded.mnemonic()).to_lowercase();

        let flow = decoded.flow_control();
        let is_branch = !matches!(flow, FlowControl::Next | FlowControl::XbeginXabortXend);
        let taken = (flow == FlowControl::ConditionalBranch).then(taken);

        let mut factory = InstructionInfoFactory::new();
        let accesses: Vec<_> =
            factory.info(&decoded).used_memory().iter().map(|it| it.access()).collect();
        let loads = accesses.iter().any(|it| !matches!(it, OpAccess::Write | OpAccess::CondWrite));
        let stores = accesses.iter().any(|it| !matches!(it, OpAccess::Read | OpAccess::CondRead));

        let named = |starts: &[&str]| {
            starts.iter().any(|start| mnemonic.trim_start_matches('v').starts_with(start))
        };
        let (operand, is_fused) = (decoded.memory_size(), named(&["fmadd"]));
        let (single, double) = [MemorySize::Float32, MemorySize::Float64]
            .map(|kind| {
                let counts = is_fused || named(&["add", "sub", "mul", "div", "max", "dpp"]);
                let per_lane = if is_fused || named(&["dpp"]) { 2 } else { 1 };
                let is_kind = counts && operand.element_type() == kind;
                if is_kind { per_lane * operand.element_count() as u64 } else { 0 }
            })
            .into();
        let operations = single + double + u64::from(named(&["fadd", "fmul", "fsqrt"]));

        let counts = [
            1,
            is_branch.into(),
            taken.is_some().into(),
            (is_branch && taken.is_none()).into(),
            (taken == Some(true)).into(),
            (taken == Some(false)).into(),
            loads.into(),
            stores.into(),
            u64::from(loads) + u64::from(stores),
            operations.min(1),
            operations,
            single,
            double,
            is_fused.into(),
        ];
        Self { ip: code.ip(), file: file_name(file), function: function.into(), mnemonic, counts }
    }
}

fn file_name(path: &str) -> String {
    path.rsplit('/').next().unwrap().into()
}

fn add(sum: &mut Counts, counts: &Counts) {
    sum.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
}

fn counts_in(value: &Value) -> Counts {
    COUNTERS.map(|name| number(&value[name]))
}

/// The sum of `value` for each `key`, without zeros.
pub(crate) fn sums<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
    value: impl Fn(&T) -> u64,
) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::new();
    items.into_iter().for_each(|item| *sums.entry(key(&item)).or_default() += value(&item));
    sums.retain(|_, sum| *sum != 0);
    sums
}

/// The sum of `column` for each function of `table`.
pub(crate) fn by_function(table: &Value, column: &str) -> BTreeMap<String, u64> {
    sums(rows(table), |row| symbol(text(&row["function"])), |row| number(&row[column]))
}

/// Checks `count`, `mix` and the flat part of `top`.
pub(crate) fn check_counts(input: &Input, ran: &[Executed]) {
    let (mut total, mut functions) = (Counts::default(), BTreeMap::<_, Counts>::new());
    for executed in ran {
        add(&mut total, &executed.counts);
        add(functions.entry(executed.function.clone()).or_default(), &executed.counts);
    }
    assert_eq!(counts_in(&input.json("count")["counts"]), total);
    let mut found = BTreeMap::new();
    for row in rows(&input.json("count --by function")["functions"]) {
        add(found.entry(symbol(text(&row["function"]))).or_default(), &counts_in(&row["counts"]));
    }
    assert_eq!(found, functions);

    let mix = input.json("mix");
    let found = sums(mix["mnemonics"].as_object().unwrap(), |it| it.0.clone(), |it| number(it.1));
    assert_eq!(found, sums(ran, |it| it.mnemonic.clone(), |_| 1));

    let top = input.json("top --flat");
    assert_eq!(by_function(&top["functions"], "own"), sums(ran, |it| it.function.clone(), |_| 1));
    for (column, counter) in [("runs", 2), ("taken", 4), ("not_taken", 5)] {
        let found =
            sums(rows(&top["branches"]), |it| address(&it["address"]), |it| number(&it[column]));
        assert_eq!(found, sums(ran, |it| it.ip, |it| it.counts[counter]), "{column}");
    }
    // Two programs or libraries may have code at the same address.
    let runs = sums(ran, |it| (it.file.clone(), it.ip), |_| 1);
    let start = |row: &&Value| (file_name(&text(&row["file"])), address(&row["address"]));
    for (start, count) in sums(rows(&top["blocks"]), start, |it| number(&it["runs"])) {
        assert_eq!(count, runs[&start], "{start:x?}");
    }
    let in_blocks: u64 = rows(&top["blocks"]).map(|it| number(&it["instructions"])).sum();
    assert_eq!(in_blocks, ran.len() as u64);
}

/// Checks `sample` with probes of (counter, mode, period).
pub(crate) fn check_samples(input: &Input, ran: &[Executed], probes: &[(usize, &str, u64)]) {
    let name =
        |&(counter, mode, period): &(usize, _, _)| format!("{}-{mode}-{period}", COUNTERS[counter]);
    let names: Vec<String> = probes.iter().map(name).collect();
    // The probe, the instruction and all counters at each sample.
    let mut samples = Vec::new();
    let (mut total, mut counted) = (Counts::default(), vec![0; probes.len()]);
    for executed in ran {
        add(&mut total, &executed.counts);
        for (index, &(counter, mode, period)) in probes.iter().enumerate() {
            let is_in_mode = mode == "all" || (mode == "kernel") == (executed.ip >= 1 << 63);
            for _ in 0..executed.counts[counter] * u64::from(is_in_mode) {
                counted[index] += 1;
                if counted[index] % period == 0 {
                    samples.push((names[index].clone(), executed, total));
                }
            }
        }
    }

    let command = format!("sample -e {}", names.join(","));
    let listed = input.json(&format!("{command} --counters {}", COUNTERS.join(",")));
    let row = |row: &Value| (text(&row["probe"]), address(&row["address"]), counts_in(row));
    let expected =
        samples.iter().map(|(name, executed, total)| (name.clone(), executed.ip, *total));
    assert!(rows(&listed["samples"]).map(row).eq(expected), "{command}");

    let [addresses, functions, stacks] =
        ["address", "function", "stack"].map(|by| input.json(&format!("{command} --by {by}")));
    for name in &names {
        let own = || samples.iter().filter(|sample| sample.0 == *name).map(|sample| sample.1);
        assert_eq!(number(&functions["probes"][name]["samples"]), own().count() as u64);
        let found = by_function(&functions["probes"][name]["functions"], "samples");
        assert_eq!(found, sums(own(), |it| it.function.clone(), |_| 1));

        let table = rows(&addresses["probes"][name]["addresses"]);
        let found = sums(table, |it| address(&it["address"]), |it| number(&it["samples"]));
        assert_eq!(found, sums(own(), |it| it.ip, |_| 1));

        let innermost = |row: &&Value| symbol(text(rows(&row["stack"]).last().unwrap()));
        let table = rows(&stacks["probes"][name]["stacks"]);
        let found = sums(table, innermost, |it| number(&it["samples"]));
        assert_eq!(found, sums(own(), |it| it.function.clone(), |_| 1));
    }
}

/// Checks that each instruction is charged to a frame of its own function.
pub(crate) fn check_own_instructions(input: &Input, ran: &[Executed]) {
    let top = input.json("top");
    let found =
        sums(rows(&top["functions"]), |it| symbol(text(&it["function"])), |it| number(&it["own"]));
    assert_eq!(found, sums(ran, |it| it.function.clone(), |_| 1));
}

/// Checks that replaying runs gives the stacks that the general rules do. A sample at every
/// instruction makes ptstat follow each by those.
pub(crate) fn check_replay(input: &Input) {
    check_replay_of(input, "", "instructions", "-e tot_ins-all-1", "tot_ins-all-1");
}

/// The same for the time of each stack. `clock` are the flags that give it in nanoseconds.
pub(crate) fn check_timed_replay(input: &Input, clock: &str) {
    check_replay_of(input, &format!(" {clock}"), "time", "--every 1ns", "every-1ns");
}

fn check_replay_of(input: &Input, flags: &str, measure: &str, sampling: &str, probe: &str) {
    let by_stack = |table: &Value, column: &str| {
        sums(rows(table), |row| row["stack"].to_string(), |row| number(&row[column]))
    };
    let replayed = input.json(&format!("export --measure {measure}{flags}"));
    let stepped = input.json(&format!("sample {sampling} --by stack{flags}"));
    let replayed = by_stack(&replayed["stacks"], measure);
    assert!(!replayed.is_empty());
    assert_eq!(replayed, by_stack(&stepped["probes"][probe]["stacks"], "samples"));
}

/// The instructions whose callers are said to be unsure.
pub(crate) fn unsure(input: &Input) -> u64 {
    let answer = input.json("calls");
    let count = |note: &Value| {
        let (count, _) = note.as_str()?.strip_prefix("the callers of ")?.split_once(' ')?;
        count.parse().ok()
    };
    let unsure = rows(&answer["notes"]).find_map(count).unwrap_or(0);
    for command in ["calls", "top", "export", "sample -e tot_ins-all-999 --by stack"] {
        assert_eq!(number(&input.json(command)["unsure_instructions"]), unsure, "{command}");
    }
    assert_eq!(input.text("top").contains("with unsure callers"), unsure != 0);
    unsure
}

/// A frame's function without what tells it from a namesake. All without a name count as one.
fn symbol(mut frame: String) -> String {
    if let Some(at) = frame.rfind(" [").filter(|&at| !frame[at..].starts_with(" [clone ")) {
        frame.truncate(at);
    }
    if frame.starts_with("0x") { "[unknown]".into() } else { frame }
}
