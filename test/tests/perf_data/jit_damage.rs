//! Jitdumps that are missing, cut or damaged.

use crate::{
    jit::{DUMP, HEAP, ran, runtime},
    support::{Root, at, mapping, problems, program, run, visits},
};
use libipt_recorder::perf::Jitdump;
use libipt_recording::Problem;

/// A dump with two functions, and the offset of the record of the second.
fn two_functions() -> (Vec<u8>, usize) {
    let mut dump = Jitdump::new(7, true);
    let second = dump.load(500, HEAP, "a", &program(2)).bytes().len();
    (dump.load(500, HEAP + 32, "b", &program(3)).bytes().to_vec(), second)
}

/// What runs of them, and what is said of the dump.
fn outcome(dump: &[u8]) -> (String, String) {
    let (ran, input) = ran(runtime(), dump, &[(1000, 0), (1100, 32)]);
    let of_dump = problems(&input).into_iter().filter(|(file, _)| file == DUMP);
    (ran, of_dump.map(|(_, problem)| problem.to_string()).collect::<Vec<_>>().join(" | "))
}

#[test]
fn a_cut_at_any_byte_loses_only_what_follows_and_is_named() {
    let (dump, second) = two_functions();
    for size in (0..dump.len()).filter(|&size| size != 40 && size != second) {
        let (ran, said) = outcome(&dump[..size]);
        assert_eq!(ran, if size < second { "error error" } else { "a*2 error" }, "{size}");
        let expected = match size {
            0..40 => "not used".into(),
            _ => format!(
                "truncated in the record at offset {:#x}",
                if size < second { 40 } else { second }
            ),
        };
        assert!(said.contains(&expected), "{size}: {said}");
    }
}

#[test]
fn sizes_that_cannot_be_right_cost_their_record_or_the_rest() {
    let (dump, second) = two_functions();
    let with = |offset: usize, value: &[u8]| {
        let mut dump = dump.clone();
        dump[offset..offset + value.len()].copy_from_slice(value);
        outcome(&dump)
    };
    let code_size = 40 + 40;
    assert_eq!(
        with(code_size, &[0xff; 8]),
        ("error b*3".into(), "damaged records skipped: 1".into())
    );
    let (ran, said) = with(second + 4, &[0; 4]);
    assert!(ran == "a*2 error" && said.contains("damaged at offset"), "{ran}: {said}");
    let aarch64 = 183;
    assert!(with(12, &[aarch64]).1.contains("not of x86 code"));

    let mut dump = Jitdump::new(7, true);
    dump.load(500, HEAP, "a", &program(2)).move_code(500, 0, HEAP + 32, u64::MAX);
    dump.move_code(500, 9, HEAP, 1).lines(500, HEAP, &[]).raw(2, 500, &[0xff; 16]);
    assert_eq!(outcome(dump.bytes()), ("a*2 a*2".into(), "damaged records skipped: 1".into()));
}

#[test]
fn a_missing_dump_is_named_only_if_its_code_is_missed() {
    let root = Root::new();
    let visiting =
        |ip| root.input(runtime().trace(at(7, 0, 9000), visits(&[(1000, ip)])).to_file());
    assert_eq!(problems(&visiting(0x1000)), []);
    assert_eq!(
        problems(&visiting(HEAP)),
        [("//anon".into(), Problem::Generated), (DUMP.into(), Problem::NoJitdump)]
    );
}

#[test]
fn the_dump_of_a_process_that_never_ran_is_no_loss() {
    let root = Root::new();
    root.write("jit-9.dump", &[Jitdump::new(9, true).bytes(), &[0; 9]].concat());
    let mut writer = runtime();
    writer.mmap(at(9, 0, 300), &mapping("/jit-9.dump", 0x9000));
    let input = root.input(writer.trace(at(7, 0, 9000), visits(&[(1000, 0x1000)])).to_file());
    assert_eq!(problems(&input), []);
}

#[test]
fn the_summary_has_every_problem_of_a_dump_and_counts_it_once() {
    let root = Root::new();
    let mut dump = Jitdump::new(7, false);
    dump.load(0, HEAP, "a", &program(2)).load(1, HEAP, "spins", &[0xeb, 0xfe]);
    root.write("jit-7.dump", &[dump.bytes(), &[0; 9]].concat());
    root.write("perf.data", &runtime().trace(at(7, 0, 9000), visits(&[(1000, HEAP)])).to_file());
    let (status, output, said) = run(root.path(), "ptstat count --json --strict perf.data");
    for words in ["truncated", "addresses reused: 1", "patched"] {
        assert_eq!(said.matches(words).count(), 1, "{said}");
    }
    assert!(status == 3 && output.replace(' ', "").contains(r#""problem_files":1,"#), "{output}");

    let (status, _, said) = run(root.path(), "ptxed --jitdump perf.data perf.data");
    assert_eq!((status, said.as_str()), (1, "ptxed: perf.data: it is not a jitdump\n"));
}
