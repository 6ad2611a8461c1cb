//! Building what is measured.

use anyhow::{Context, ensure};
use libipt_tests::{install_c_library, workspace_root};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// The commit of the last release.
pub(super) const RELEASE: &str = include_str!("../../../.ci/release").trim_ascii();

/// Our tools as they are now.
pub(super) struct Programs {
    tools: PathBuf,
}

impl Programs {
    pub(super) fn build() -> anyhow::Result<Self> {
        let target = workspace_root().join("target");
        cargo_build(workspace_root(), &target, &["-p", "ptdump", "-p", "ptxed", "-p", "ptstat"])?;
        Ok(Self { tools: target.join("release") })
    }

    pub(super) fn tool(&self, name: &str) -> PathBuf {
        self.tools.join(name)
    }
}

/// What only the comparison of speeds needs.
pub(super) struct Contenders {
    /// `on_libipt.c`, and the folder in which it finds our library instead of Intel's.
    pub(super) on_libipt: PathBuf,
    pub(super) our_library: PathBuf,
    /// iptr's cached edge analyzer.
    pub(super) iptr: PathBuf,
    /// The loop that adds up all addresses, on our iterator.
    pub(super) sum: PathBuf,
    /// The ptxed of an earlier commit, if the checkout has that.
    pub(super) earlier_ptxed: Option<PathBuf>,
}

impl Contenders {
    pub(super) fn build(work: &Path, earlier: &str) -> anyhow::Result<Self> {
        let target = workspace_root().join("target");
        let on_libipt =
            link_with_libipt(&workspace_root().join("xtask/src/bench/on_libipt.c"), work)?;
        install_c_library(&work.join("capi"), "release")?;
        cargo_build(
            workspace_root(),
            &target,
            &["-p", "libipt-decoder", "--example", "sum_addresses"],
        )?;
        Ok(Self {
            on_libipt,
            our_library: work.join("capi/lib"),
            iptr: build_peer("iptr")?,
            sum: target.join("release/examples/sum_addresses"),
            earlier_ptxed: build_ptxed_of(earlier, work)?,
        })
    }
}

/// Builds the program `name` of `xtask/peers`.
pub(super) fn build_peer(name: &str) -> anyhow::Result<PathBuf> {
    let target = workspace_root().join("target/peers");
    cargo_build(&workspace_root().join("xtask/peers"), &target, &["--bin", name])?;
    Ok(target.join("release").join(name))
}

/// Compiles the C program `source` into `work`.
fn link_with_libipt(source: &Path, work: &Path) -> anyhow::Result<PathBuf> {
    let program = work.join(source.file_stem().unwrap_or_default());
    let mut cc = Command::new("cc");
    cc.arg("-O2").arg(source).arg("-lipt").arg("-o").arg(&program);
    let compiled = cc.output().context("cannot run cc, which builds the programs on libipt")?;
    ensure!(
        compiled.status.success(),
        "{} needs Intel's libipt: apt-get install libipt-dev\n{}",
        source.display(),
        String::from_utf8_lossy(&compiled.stderr)
    );
    Ok(program)
}

/// Builds the ptxed of `commit` in a folder of `work`, which serves later runs too.
fn build_ptxed_of(commit: &str, work: &Path) -> anyhow::Result<Option<PathBuf>> {
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        git.current_dir(workspace_root()).args(args);
        git
    };
    let name = format!("{commit}^{{commit}}");
    let found = git(&["rev-parse", "--verify", "--quiet", "--end-of-options", &name]).output();
    let Some(found) = found.ok().filter(|found| found.status.success()) else {
        println!("This checkout lacks commit {commit}, so counting is NOT compared with it.\n");
        return Ok(None);
    };
    let hash = String::from_utf8(found.stdout)?.trim().to_owned();
    let folder = work.join(format!("commit-{hash}"));
    if !folder.exists() {
        // A run that is interrupted must not leave half a tree under the final name.
        let scratch = tempfile::tempdir_in(work)?;
        let (archive, tree) = (scratch.path().join("tree.tar"), scratch.path().join("tree"));
        fs::create_dir(&tree)?;
        let status = git(&["archive", &hash, "--output"]).arg(&archive).status()?;
        ensure!(status.success(), "cannot archive commit {commit}");
        let status = Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(&tree).status()?;
        ensure!(status.success(), "cannot unpack commit {commit}");
        fs::rename(tree, &folder)?;
    }
    cargo_build(&folder, &folder.join("target"), &["-p", "ptxed"])?;
    Ok(Some(folder.join("target/release/ptxed")))
}

fn cargo_build(folder: &Path, target: &Path, packages: &[&str]) -> anyhow::Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(folder).args(["build", "--quiet", "--release", "--locked"]).args(packages);
    let status = cargo.arg("--target-dir").arg(target).status()?;
    ensure!(status.success(), "cannot build {}", folder.display());
    Ok(())
}
