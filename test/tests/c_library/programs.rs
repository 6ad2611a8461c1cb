//! C programs that are built against our own header.

use crate::support::{VALGRIND, compile, output_of, prefix, source};
use libipt_tests::workspace_root;
use object::{Object, ObjectSymbol};
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// Builds `source` with the shared library, into `folder`.
fn build(compiler: &str, source: &Path, folder: &Path) -> PathBuf {
    let (program, lib) = (folder.join("program"), prefix().join("lib"));
    let mut command = compile(compiler, &program);
    command.arg(source).arg("-I").arg(prefix().join("include")).arg("-L").arg(&lib);
    output_of(command.arg("-lipt").args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&lib));
    program
}

fn run_protocol(launcher: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let program = build("cc", &source("protocol.c"), folder.path());
    let cases = output_of(&mut Command::new(&program));
    assert!(cases.lines().count() > 10);
    for case in cases.lines() {
        output_of(Command::new("env").args(launcher).arg(&program).arg(case).current_dir(&folder));
    }
}

#[test]
fn the_protocol_holds() {
    run_protocol(&[]);
}

#[test]
#[ignore = "needs valgrind"]
fn the_protocol_holds_under_valgrind() {
    run_protocol(&VALGRIND);
}

#[test]
#[ignore = "needs a C++ compiler and valgrind"]
fn an_exception_passes_through_and_leaves_the_decoder_usable() {
    let folder = tempfile::tempdir().unwrap();
    let program = build("c++", &source("exception.cc"), folder.path());
    assert_eq!(
        output_of(Command::new("env").args(VALGRIND).arg(program)),
        "caught 1001; decoder out of sync\n3 instructions\ncaught 1002; decoder out of sync\n"
    );
}

fn list_hello(program: &Path) {
    let mut command = Command::new(program);
    command.current_dir(workspace_root().join("samples")).args(["hello.pt", "hello.bin", "40010c"]);
    let listing = output_of(&mut command);
    assert_eq!((listing.lines().count(), listing.lines().next()), (31, Some("40010c")));
}

#[test]
fn the_example_lists_a_sample() {
    let folder = tempfile::tempdir().unwrap();
    list_hello(&build("cc", &workspace_root().join("capi/examples/list.c"), folder.path()));
}

#[test]
#[ignore = "needs pkg-config"]
fn pkg_config_gives_the_flags_for_the_static_library() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    let script = r#"eval "cc \"\$1\" -o \"\$2\" $(pkg-config --static --cflags --libs libipt | sed s/-lipt/-l:libipt.a/)""#;
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]).arg(workspace_root().join("capi/examples/list.c"));
    output_of(command.arg(&program).env("PKG_CONFIG_PATH", prefix().join("lib/pkgconfig")));
    assert!(!output_of(Command::new("ldd").arg(&program)).contains("libipt"));
    list_hello(&program);
}

#[test]
fn the_library_exports_the_87_functions_of_the_header_under_its_soname() {
    let path = prefix().join("lib/libipt.so");
    let bytes = fs::read(&path).unwrap();
    let library = object::File::parse(&*bytes).unwrap();
    let defined = library.dynamic_symbols().filter(ObjectSymbol::is_definition);
    let names: BTreeSet<&str> = defined.map(|symbol| symbol.name().unwrap()).collect();
    assert_eq!(names.len(), 87);
    let header = fs::read_to_string(prefix().join("include/intel-pt.h")).unwrap();
    names.iter().for_each(|name| assert!(header.contains(&format!("{name}(")), "{name}"));
    let dynamic = output_of(Command::new("readelf").arg("-d").arg(path));
    assert!(dynamic.contains("soname: [libipt.so.2]"));
}
