//! Installs the tools and the C library in both supported ways, and runs them where the checkout cannot
//! help.

use anyhow::{Context, ensure};
use libipt_tests::{install_c_library, workspace_root};
use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

const TOOLS: [&str; 4] = ["ptdump", "ptxed", "pttc", "ptstat"];
const LIBRARIES: [&str; 3] = ["libipt-decoder", "libipt-recording", "libipt-cli"];
const C_LIBRARY: &str = "libipt-capi";

/// Command lines, and something that each prints. The first is the README's example.
const EXAMPLES: &[(&str, &str)] = &[
    ("ptstat backtrace --sysroot samples samples/crash.perf.data", "crash.c:36"),
    ("ptxed --sysroot samples --symbols samples/matmul.perf.data", "matmul+0x"),
    ("ptdump samples/hello.pt", "psbend"),
    ("ptseg samples/hello.pt:0x20", "0x0"),
    ("ptstat count --sysroot samples samples/hello.perf.data", "31"),
    ("ptstat info --sysroot samples samples/hello.perf.data", "/hello"),
    ("ptstat list", "PAPI_FP_OPS"),
    (
        "ptstat sample -e PAPI_TOT_INS-all-100 --sysroot samples samples/crash.perf.data",
        "copy_line",
    ),
    ("ptstat flops --sysroot samples samples/matmul-avx2.perf.data", "MFLOPS"),
    ("ptstat mix --sysroot samples samples/matmul-avx2.perf.data", "FMA"),
    ("ptstat top --inline --sysroot samples samples/crash.perf.data", "read_line"),
    ("ptstat calls --callers insert --sysroot samples samples/server.perf.data", "grow_table"),
    ("ptstat latency --function handle --sysroot samples samples/server.perf.data", "54.338 us"),
    (
        "ptstat trace --function handle --call 256 --sysroot samples samples/server.perf.data",
        "[untraced]",
    ),
    (
        "ptstat diff --sysroot samples samples/matmul.perf.data samples/matmul-avx2.perf.data",
        "matmul",
    ),
    ("ptstat annotate --function add_user --sysroot samples samples/crash.perf.data", "crash.c:36"),
    ("ptstat export --format svg --sysroot samples samples/crash.perf.data", "<svg"),
    ("ptstat export --format lcov --sysroot samples samples/crash.perf.data", "FNDA:3,copy_line"),
    ("ptstat export --format bolt --sysroot samples samples/crash.perf.data", "copy_line"),
    ("ptstat export --format autofdo --sysroot samples samples/crash.perf.data", "copy_line:"),
    ("pttc test.ptt", ".exp"),
    ("list samples/hello.pt samples/hello.bin 40010c", "40010c"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Build without optimization, which is several times quicker
    #[arg(long)]
    debug: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let (scratch, workspace) = (scratch.path(), workspace_root());
    let install = |root: &str| {
        let mut command = cargo(scratch);
        command.args(["install", "--locked", "--root", root]).args(args.debug.then_some("--debug"));
        command
    };

    // Cargo goes by the times of the files, and would take the build of another commit, or of the
    // other way to install, for this one. Only the dependencies are kept.
    let forget_our_builds = || {
        let packages = packages().flat_map(|name| ["--package", name]);
        let profile = (!args.debug).then_some("--release");
        succeed(cargo(workspace).arg("clean").args(profile).args(packages))
    };

    forget_our_builds()?;
    // This is the last commit; the packages below have uncommitted changes too.
    let head = Command::new("git").current_dir(workspace).args(["rev-parse", "HEAD"]).output()?;
    let (url, head) = (format!("file://{}", workspace.display()), String::from_utf8(head.stdout)?);
    succeed(install("from-git").args(["--git", &url, "--rev", head.trim()]).args(TOOLS))?;
    let prefix = scratch.join("from-git");
    // Cargo installs no library, so this is what `cargo xtask capi` does in a clone.
    install_c_library(&prefix, if args.debug { "dev" } else { "release" })?;
    build_c_example(&workspace.join("capi"), &prefix.join("include"), &prefix)?;
    try_examples(&prefix)?;

    succeed(cargo(workspace).args(["package", "--workspace", "--allow-dirty", "--no-verify"]))?;
    for name in packages() {
        let archive = build_folder().join(format!("package/{}.crate", unpacked(name)));
        succeed(Command::new("tar").current_dir(scratch).arg("-xzf").arg(archive))?;
        for file in ["LICENSE-MIT", "LICENSE-APACHE"] {
            ensure!(scratch.join(unpacked(name)).join(file).is_file(), "{name} has no {file}");
        }
    }
    // The unpacked libraries stand in for published ones.
    let patches = LIBRARIES.map(|name| format!("{name}.path = {:?}\n", unpacked(name)));
    fs::create_dir(scratch.join(".cargo"))?;
    fs::write(
        scratch.join(".cargo/config.toml"),
        format!("[patch.crates-io]\n{}", patches.concat()),
    )?;
    forget_our_builds()?;
    for name in TOOLS {
        // This notes the stand-ins in the package's lock file, and keeps all other versions.
        succeed(cargo(&scratch.join(unpacked(name))).args(["update", "--workspace"]))?;
        succeed(install("from-crates").args(["--path", &unpacked(name)]))?;
    }
    let (package, prefix) = (scratch.join(unpacked(C_LIBRARY)), scratch.join("from-crates"));
    succeed(cargo(&package).arg("build").args((!args.debug).then_some("--release")))?;
    let built = build_folder().join(if args.debug { "debug" } else { "release" }).join("libipt.so");
    fs::create_dir(prefix.join("lib"))?;
    fs::copy(built, prefix.join("lib/libipt.so.2"))?;
    build_c_example(&package, &package.join("include"), &prefix)?;
    try_examples(&prefix)?;
    println!(
        "the tools and the C library work when installed from a clone and from their packages"
    );
    Ok(())
}

fn packages() -> impl Iterator<Item = &'static str> {
    LIBRARIES.into_iter().chain([C_LIBRARY]).chain(TOOLS)
}

/// Builds the example of the C library's `package` into `prefix`, to run with the library there.
fn build_c_example(package: &Path, include: &Path, prefix: &Path) -> anyhow::Result<()> {
    let mut cc = Command::new("cc");
    cc.arg(package.join("examples/list.c")).arg("-I").arg(include);
    cc.arg(prefix.join("lib/libipt.so.2")).arg("-Wl,-rpath,$ORIGIN/../lib");
    succeed(cc.arg("-o").arg(prefix.join("bin/list")))?;
    // The system may have Intel's, with which the example would work too.
    let loaded = Command::new("ldd").arg(prefix.join("bin/list")).env_clear().output()?.stdout;
    ensure!(
        String::from_utf8(loaded)?.contains("/bin/../lib/libipt.so.2"),
        "another libipt is loaded"
    );
    Ok(())
}

fn unpacked(package: &str) -> String {
    format!("{package}-{}", env!("CARGO_PKG_VERSION"))
}

fn build_folder() -> PathBuf {
    workspace_root().join("target/install-check")
}

fn cargo(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(folder).env("CARGO_TARGET_DIR", build_folder());
    // Packages lack the workspace's profiles. With equal ones, dependencies are built only once.
    command.env("CARGO_PROFILE_RELEASE_LTO", "thin");
    command.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0").env("CARGO_PROFILE_DEV_DEBUG", "false");
    command
}

fn succeed(command: &mut Command) -> anyhow::Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

/// Runs the tools that are installed in `root`, from there.
fn try_examples(root: &Path) -> anyhow::Result<()> {
    succeed(Command::new("cp").arg("-R").arg(workspace_root().join("samples")).arg(root))?;
    fs::write(
        root.join("test.ptt"),
        "org 0x1000\nbits 64\nnop\n; @pt psb()\n; @pt .exp(ptdump)\n",
    )?;
    for &(line, expected) in EXAMPLES {
        let (tool, arguments) = line.split_once(' ').expect("each example has arguments");
        let mut command = Command::new(root.join("bin").join(tool));
        command.args(arguments.split(' ')).current_dir(root).env_clear().stdout(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("{tool} is not installed"))?;
        let (mut lines, mut is_found) = (0, false);
        for printed in BufReader::new(child.stdout.take().expect("it is piped")).lines() {
            (lines, is_found) = (lines + 1, is_found || printed?.contains(expected));
        }
        ensure!(child.wait()?.success(), "`{line}` failed");
        ensure!(is_found, "`{line}` did not print {expected:?}");
        println!("{line}: {lines} lines");
    }
    Ok(())
}
