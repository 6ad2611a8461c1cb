//! Building what is measured.

use anyhow::{Context, ensure};
use std::{
    path::{Path, PathBuf},
    process::Command,
};

pub(super) struct Programs {
    /// The folder with our tools.
    tools: PathBuf,
    /// libipt's block decoder, counting instructions.
    pub(super) baseline: PathBuf,
    /// iptr's cached edge analyzer.
    pub(super) iptr: PathBuf,
}

impl Programs {
    pub(super) fn build(workloads: &Path, work: &Path) -> anyhow::Result<Self> {
        let baseline = work.join("baseline");
        let mut cc = Command::new("cc");
        cc.arg("-O2").arg(workloads.join("baseline.c")).arg("-lipt").arg("-o").arg(&baseline);
        let compiled = cc.output().context("cannot run cc, which builds the baseline")?;
        ensure!(
            compiled.status.success(),
            "the baseline needs Intel's libipt: apt-get install libipt-dev\n{}",
            String::from_utf8_lossy(&compiled.stderr)
        );

        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let target = root.join("target");
        cargo_build(&root, &target, &["-p", "ptdump", "-p", "ptxed", "-p", "ptstat"])?;
        cargo_build(&root.join("xtask/iptr"), &target.join("iptr"), &[])?;
        let iptr = target.join("iptr/release/iptr-driver");
        Ok(Self { tools: target.join("release"), baseline, iptr })
    }

    pub(super) fn tool(&self, name: &str) -> PathBuf {
        self.tools.join(name)
    }
}

fn cargo_build(folder: &Path, target: &Path, packages: &[&str]) -> anyhow::Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(folder).args(["build", "--quiet", "--release", "--locked"]).args(packages);
    let status = cargo.arg("--target-dir").arg(target).status()?;
    ensure!(status.success(), "cannot build {}", folder.display());
    Ok(())
}
