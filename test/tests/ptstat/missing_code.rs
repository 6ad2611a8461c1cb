//! Whatever is lost, ptstat counts nothing that did not run.

use crate::support::{Input, address, number, rows};
use fastrand::Rng;
use libipt_recorder::perf::{Mapping, Origin, PerfData, Setup, Task};
use libipt_tests::generate::{Generated, Knobs, Section, generate};
use std::{collections::HashMap, fs, ops::Range};

/// The code without some of its sections, functions and odd bytes.
fn with_holes(run: &Generated, rng: &mut Rng) -> Vec<Section> {
    let mut sections = run.sections.clone();
    for _ in 0..rng.usize(1..6) {
        let ip = *rng.choice(&run.addresses).unwrap();
        let function = run.functions.iter().find(|it| it.1.contains(&ip));
        let hole = match (rng.u8(..4), function) {
            (0, _) => ip.saturating_sub(500)..ip + 500,
            (1 | 2, Some(function)) => function.1.clone(),
            _ => ip + rng.u64(..2)..ip + rng.u64(2..20),
        };
        let split = |Section { address, bytes }: &Section| {
            let index = |at: u64| at.saturating_sub(*address).min(bytes.len() as u64) as usize;
            let part = |range: Range<usize>| Section {
                address: address + range.start as u64,
                bytes: bytes[range].to_vec(),
            };
            [part(0..index(hole.start)), part(index(hole.end)..bytes.len())]
        };
        sections = sections.iter().flat_map(split).filter(|it| !it.bytes.is_empty()).collect();
    }
    sections
}

/// The parts of the trace that remain between gaps, each of which starts and ends at one of `cuts`.
fn between_gaps(size: usize, mut cuts: Vec<usize>) -> Vec<Range<usize>> {
    cuts.extend([0, size]);
    cuts.sort_unstable();
    cuts.chunks(2).map(|pair| pair[0]..pair[1]).filter(|part| !part.is_empty()).collect()
}

/// A raw trace cannot mark a gap, so it can only lose whole PSB segments.
fn raw(run: &Generated, code: &[Section], rng: &mut Rng) -> Input {
    let cuts = (0..2 * rng.usize(..3)).map(|_| rng.choice(&run.psbs).unwrap().offset.max(1));
    let cuts = cuts.map(|at| run.psbs.iter().map(|psb| psb.offset).find(|&psb| psb >= at));
    let cuts = cuts.map(|at| at.unwrap_or(run.trace.len())).collect();
    let parts = between_gaps(run.trace.len(), cuts);
    let trace: Vec<u8> = parts.into_iter().flat_map(|part| run.trace[part].to_vec()).collect();
    let sections: Vec<_> = code.iter().map(|it| (it.address, &it.bytes[..])).collect();
    Input::raw(&trace, &sections, &[])
}

fn perf_data(run: &Generated, code: &[Section], rng: &mut Rng, folder: &std::path::Path) -> Input {
    let at = Origin { task: Task::process(7), cpu: 0, tsc: 1 };
    let mut data = PerfData::new(Setup { clock: run.config.clock, ..Setup::default() });
    data.itrace_start(at).exec(at, "program");
    for (number, Section { address, bytes }) in code.iter().enumerate() {
        let path = folder.join(format!("code{number}"));
        fs::write(&path, bytes).unwrap();
        data.mmap(at, &Mapping::new(path.to_str().unwrap(), 0, bytes.len() as u64, *address));
    }
    // The first PSB stays, so that there is something to decode.
    let cuts = (0..2 * rng.usize(..3)).map(|_| rng.usize(24..run.trace.len())).collect();
    for (number, part) in between_gaps(run.trace.len(), cuts).into_iter().enumerate() {
        // perf pads a record with zeros, which must not complete a packet that the gap cut.
        let part = part.start..part.end - part.len() % 8;
        data.auxtrace(at, (part.start + 100 * number) as u64, run.trace[part].to_vec());
    }
    fs::write(folder.join("perf.data"), data.to_file()).unwrap();
    Input::perf_data(&folder.join("perf.data"), folder)
}

#[test]
fn no_address_counts_more_often_than_it_ran() {
    let (mut all_ran, mut all_counted, mut errors) = (0, 0, 0);
    for seed in 0..std::env::var("SEEDS").map_or(60, |count| count.parse().unwrap()) {
        let mut rng = Rng::with_seed(seed);
        // Going on at a deferred TIP is a documented limit. Overflows are in half of the runs.
        let knobs = Knobs {
            deferred_tips: false,
            compression_across_psbs: false,
            overflow: seed % 2 == 0,
            ..Knobs::random(&mut rng, 10_000)
        };
        let run = generate(seed, &knobs);
        let mut ran = HashMap::<u64, u64>::new();
        run.addresses.iter().for_each(|&ip| *ran.entry(ip).or_default() += 1);

        let (code, folder) = (with_holes(&run, &mut rng), tempfile::tempdir().unwrap());
        let raw = raw(&run, &code, &mut rng);
        let perf_data = perf_data(&run, &code, &mut rng, folder.path());
        for (form, input) in [("raw", raw), ("perf.data", perf_data)] {
            let answer = input.json("sample -e PAPI_tot_ins-all-1 --by address");
            for row in rows(&answer["probes"]["PAPI_tot_ins-all-1"]["addresses"]) {
                let (ip, counted) = (address(&row["address"]), number(&row["samples"]));
                let ran = ran.get(&ip).copied().unwrap_or(0);
                assert!(
                    counted <= ran,
                    "seed {seed}, {form}: {ip:#x} ran {ran}, not {counted} times"
                );
                all_counted += counted;
            }
            all_ran += run.addresses.len() as u64;
            errors += number(&answer["errors"]);
        }
    }
    // Counting nothing would pass too.
    assert!(errors > 100 && all_counted > all_ran / 5, "{errors}: {all_counted} of {all_ran}");
}
