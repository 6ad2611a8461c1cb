//! Builds and starts the worker in `xtask/guided/`, which runs a target under libFuzzer.

use crate::{Args, input::Input, targets::Target};
use anyhow::{Context, ensure};
use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

/// Room for the longest traces of `flow`.
const MAX_INPUT_SIZE: usize = 2 << 20;

/// What the compiler adds to the code.
#[derive(Clone, Copy)]
pub(crate) enum Instrumentation {
    /// Tells libFuzzer the branches that were taken and the values that were compared.
    Guidance,
    /// Counts how often each line ran.
    Lines,
}

pub(crate) struct Engine {
    program: PathBuf,
}

impl Engine {
    pub(crate) fn build(instrumentation: Instrumentation) -> anyhow::Result<Self> {
        let (profile, flags) = match instrumentation {
            Instrumentation::Guidance => (
                "guided",
                "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
                 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
                 -Cllvm-args=-sanitizer-coverage-pc-table \
                 -Cllvm-args=-sanitizer-coverage-trace-compares",
            ),
            Instrumentation::Lines => ("coverage", "-Cinstrument-coverage"),
        };
        let root = libipt_tests::workspace_root();
        let (package, folder) = (root.join("xtask/guided"), root.join("target/guided"));
        fs::copy(root.join("Cargo.lock"), package.join("Cargo.lock"))?;
        // With a target named, the flags do not reach build scripts, which could not link.
        let host = rustc_says("host")?;
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--profile", profile, "--target", &host, "--target-dir"]).arg(&folder);
        cargo.current_dir(package).env("RUSTFLAGS", flags);
        ensure!(cargo.status()?.success(), "cannot build xtask/guided, which needs a C++ compiler");
        Ok(Self { program: folder.join(host).join(profile).join("guided") })
    }

    pub(crate) fn program(&self) -> &Path {
        &self.program
    }

    /// Tries the target's corpus, and then new inputs, which it adds to that if they reach new
    /// code. It stops after `runs` inputs or `seconds`, and numbers them from `first`.
    pub(crate) fn worker(
        &self,
        target: Target,
        args: &Args,
        progress: &Path,
        Share { first, runs, seconds }: Share,
    ) -> io::Result<Command> {
        let corpus = corpus(target, args);
        fs::create_dir_all(&corpus)?;
        let mut command = Command::new(&self.program);
        command.env("FUZZ_TARGET", target.to_string()).env("FUZZ_PROGRESS", progress);
        command.env("FUZZ_FIRST", first.to_string()).env("FUZZ_SECONDS", seconds.to_string());
        command.env("FUZZ_PATIENCE", args.patience.to_string());
        // The guard has the limits, and the supervisor saves what fails.
        command.args(["-timeout=0", "-rss_limit_mb=0", "-exact_artifact_path=/dev/null"]);
        command.args(["-entropic_scale_per_exec_time=1", &format!("-max_len={MAX_INPUT_SIZE}")]);
        // After a fault, the same seed would lead to it again. libFuzzer takes 0 for none.
        let seed = fastrand::Rng::with_seed(args.seed.rotate_left(32) ^ first).u32(1..1 << 31);
        command.arg(format!("-seed={seed}"));
        command.args(i32::try_from(runs).map(|runs| format!("-runs={runs}")));
        command.arg(corpus).stderr(fs::File::create(log(target, args))?);
        Ok(command)
    }
}

/// What is left of a target's run for one worker to do.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    /// The number of its first input.
    pub(crate) first: u64,
    pub(crate) runs: u64,
    pub(crate) seconds: u64,
}

/// The folder of the inputs that have reached new code.
pub(crate) fn corpus(target: Target, args: &Args) -> PathBuf {
    args.out.join("corpus").join(target.to_string())
}

/// The file with libFuzzer's messages.
pub(crate) fn log(target: Target, args: &Args) -> PathBuf {
    args.out.join(format!("{target}.log"))
}

/// Takes `input` out of the corpus. One that has come to fail would end every worker at its start.
pub(crate) fn forget(target: Target, args: &Args, input: &Input) -> io::Result<()> {
    let bytes = input.to_bytes();
    for entry in fs::read_dir(corpus(target, args))? {
        let path = entry?.path();
        if fs::read(&path)? == bytes {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// A field of `rustc -vV`.
pub(crate) fn rustc_says(field: &str) -> anyhow::Result<String> {
    let text = String::from_utf8(Command::new("rustc").arg("-vV").output()?.stdout)?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(": "));
    Ok(value.with_context(|| format!("rustc does not tell its {field}"))?.into())
}
