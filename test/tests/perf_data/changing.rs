//! Long recordings in which the code keeps changing.

use crate::support::{assert_instructions_agree, run};
use libipt_recording::{
    Input, Reader, Selection,
    perf::{CodeSearch, PerfData},
};
use libipt_tests::changing::Shape;

#[test]
fn every_shape_decodes_as_it_ran_on_any_number_of_threads() {
    for shape in Shape::ALL {
        let folder = tempfile::tempdir().unwrap();
        // Enough for several chunks, and for dead blocks to clear the cache.
        let changes = if shape == Shape::HotSite { 9000 } else { 2500 };
        let instructions = shape.write(changes, folder.path()).unwrap();
        let output = |command: &str, threads| {
            let (status, output, _) =
                run(folder.path(), &format!("{command} --threads {threads} ."));
            assert_eq!(status, 0, "{shape:?}: {command}");
            output
        };
        assert_eq!(
            output("ptxed -q --stat:insn", 2),
            format!("insn: {instructions}.\n"),
            "{shape:?}"
        );
        for command in ["ptxed --symbols --last 300000", "ptstat top --flat --json", "ptstat mix"] {
            assert!(output(command, 1) == output(command, 4), "{shape:?}: {command}");
        }
    }
}

#[test]
fn every_shape_has_the_same_instructions_one_by_one() {
    for shape in Shape::ALL {
        let folder = tempfile::tempdir().unwrap();
        shape.write(2500, folder.path()).unwrap();
        let input = Input::perf(&PerfData::open(folder.path()).unwrap(), CodeSearch::default());
        assert_instructions_agree(&input, &Selection::default());
        assert!(Reader::instructions(&input, &Selection::default()).all(|it| it.is_ok()));
    }
}
