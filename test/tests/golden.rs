//! Runs every `.ptt` file under `test/ptt`, one test for each folder.

use libipt_tests::{tool_path, workspace_root};
use pttc::{Runner, find_tests};
use std::{fs, path::PathBuf};

fn root() -> PathBuf {
    workspace_root().join("test/ptt")
}

fn run_folder(folder: &str) {
    let runner = Runner::new(tool_path("ptdump"), tool_path("ptxed"));
    let tests = find_tests(root().join(folder)).unwrap();
    assert!(!tests.is_empty(), "no test in {folder}");

    let mut problems = Vec::new();
    for test in &tests {
        match runner.run(test) {
            Ok(failures) => {
                problems.extend(failures.iter().map(|f| format!("{}\n{f}", test.display())))
            }
            Err(error) => problems.push(error.to_string()),
        }
    }
    assert!(problems.is_empty(), "\n{}\n", problems.join("\n\n"));
}

macro_rules! folders {
    ($($folder:ident),* $(,)?) => {
        const FOLDERS: &[&str] = &[$(stringify!($folder)),*];
        $(
            #[test]
            fn $folder() {
                run_folder(stringify!($folder));
            }
        )*
    };
}

folders![
    blocks, enable, end, errata, errors, events, flow, overflow, packets, psb, resync, returns,
    sideband, time
];

#[test]
fn no_test_lies_outside_these_folders() {
    for entry in fs::read_dir(root()).unwrap() {
        let name = entry.unwrap().file_name();
        assert!(FOLDERS.iter().any(|folder| name == *folder), "add {name:?} to `folders!`");
    }
}
