//! Runs workers, and saves what they fail on.

use crate::{
    Args, clock,
    engine::{self, Engine, Share},
    input::Input,
    progress::Progress,
    targets::Target,
};
use anyhow::Context;
use std::{
    collections::HashSet,
    io,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

/// How long one input is shrunk.
const SHRINKING: Duration = Duration::from_secs(20);

/// Returns how many inputs failed. Of those with the same fault, only the first is saved.
pub(crate) fn fuzz(target: Target, args: &Args, engine: Option<&Engine>) -> anyhow::Result<u64> {
    let scratch = tempfile::tempdir()?;
    let progress = scratch.path().join("progress");
    let (mut next, mut used, mut faults, mut titles) = (0, Duration::ZERO, 0, HashSet::new());
    while next < args.runs() && used < args.duration() {
        let seconds = args.duration().as_secs() - used.as_secs();
        let share = Share { first: next, runs: args.runs() - next, seconds };
        let mut worker = match engine {
            Some(engine) => engine.worker(target, args, &progress, share)?,
            None => seeded_worker(target, args, &progress, share)?,
        };
        // A worker that fails leaves its temporary files behind.
        worker.env("TMPDIR", scratch.path());
        let before = clock::time_of_children();
        let report = fault_of(&mut worker)?;
        used += clock::time_of_children() - before;
        let (tried, input) = Progress::read(&progress)?;
        next = tried;
        let Some(mut report) = report else { break };
        if engine.is_some() {
            report = format!("see {}", engine::log(target, args).display());
        }
        let input = input.with_context(|| format!("the fuzzer itself failed: {report}"))?;
        if engine.is_some() {
            engine::forget(target, args, &input)?;
            // A replay tells the fault without libFuzzer's messages around it.
            let replayed = replay(target, args, &input)?;
            report = replayed.unwrap_or(format!("a fault that does not repeat\n{report}"));
        }
        if titles.insert(title(&report)) {
            println!("{target}: input {}: {}", next - 1, report.trim());
            let kind = if engine.is_some() { "guided-" } else { "" };
            let folder = args.out.join(format!("{target}-{kind}{}-{}", args.seed, next - 1));
            save(target, args, input, &title(&report), &folder)?;
        }
        faults += 1;
    }
    let (seconds, seed) = (used.as_secs(), args.seed);
    println!(
        "{target}: {next} inputs from seed {seed} in {seconds} s of processor time, {faults} failed"
    );
    Ok(faults)
}

fn seeded_worker(
    target: Target,
    args: &Args,
    progress: &Path,
    share: Share,
) -> io::Result<Command> {
    let mut worker = child(target, args)?;
    worker.arg("--worker").arg(progress).arg(format!("--seconds={}", share.seconds));
    worker.args([format!("--first={}", share.first), format!("--runs={}", share.runs)]);
    Ok(worker)
}

fn save(
    target: Target,
    args: &Args,
    mut input: Input,
    fault: &str,
    folder: &Path,
) -> io::Result<()> {
    let (start, size) = (Instant::now(), input.size());
    input.shrink(|smaller| {
        (start.elapsed() < SHRINKING).then_some(())?;
        Some(replay(target, args, smaller).ok()?.is_some_and(|report| title(&report) == fault))
    });
    input.save(folder)?;
    println!("shrunk from {size} to {} bytes; to see it again:", input.size());
    println!("  cargo xtask fuzz {target} --replay {}", folder.display());
    Ok(())
}

fn replay(target: Target, args: &Args, input: &Input) -> io::Result<Option<String>> {
    let scratch = tempfile::tempdir()?;
    input.save(scratch.path())?;
    fault_of(child(target, args)?.arg("--replay").arg(scratch.path()).env("TMPDIR", scratch.path()))
}

fn child(target: Target, args: &Args) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(target.to_string()).env_remove("RUST_BACKTRACE");
    command.args([format!("--seed={}", args.seed), format!("--patience={}", args.patience)]);
    Ok(command)
}

fn fault_of(child: &mut Command) -> io::Result<Option<String>> {
    let output = child.output()?;
    let report = String::from_utf8_lossy(&output.stderr);
    Ok(match output.status.code() {
        Some(0) => None,
        Some(_) => Some(report.into_owned()),
        None => Some(format!("crash: {}\n{report}", output.status)),
    })
}

fn title(report: &str) -> String {
    report.lines().next().unwrap_or_default().into()
}
