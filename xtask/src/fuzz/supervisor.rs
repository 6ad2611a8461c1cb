//! Runs workers, and saves what they fail on.

use crate::{Args, targets::Target};
use std::{
    collections::HashSet,
    fs, io,
    process::Command,
    time::{Duration, Instant},
};

/// How long one input is shrunk.
const SHRINKING: Duration = Duration::from_secs(20);

/// Returns how many inputs failed. Of those with the same fault, only the first is saved.
pub(crate) fn fuzz(target: Target, args: &Args) -> anyhow::Result<u64> {
    let (start, progress) = (Instant::now(), tempfile::NamedTempFile::new()?);
    let (mut next, mut faults, mut titles) = (0, 0, HashSet::new());
    while next < args.runs() && start.elapsed() < args.duration() {
        let seconds = args.duration().as_secs() - start.elapsed().as_secs();
        let mut worker = child(target, args)?;
        worker.arg("--worker").arg(progress.path()).arg(format!("--seconds={seconds}"));
        worker.args([format!("--first={next}"), format!("--runs={}", args.runs())]);
        let report = fault_of(&mut worker)?;
        next = fs::read_to_string(&progress)?.parse()?;
        let Some(report) = report else { break };
        if titles.insert(title(&report)) {
            println!("{target}: input {next}: {}", report.trim());
            save(target, args, next, &title(&report))?;
        }
        (next, faults) = (next + 1, faults + 1);
    }
    let (seconds, seed) = (start.elapsed().as_secs(), args.seed);
    println!("{target}: {next} inputs from seed {seed} in {seconds} s, {faults} failed");
    Ok(faults)
}

fn save(target: Target, args: &Args, number: u64, fault: &str) -> io::Result<()> {
    let mut input = target.input(args.seed, number);
    let (start, size, scratch) = (Instant::now(), input.size(), tempfile::tempdir()?);
    input.shrink(|smaller| {
        (start.elapsed() < SHRINKING).then_some(())?;
        smaller.save(scratch.path()).ok()?;
        let report = fault_of(child(target, args).ok()?.arg("--replay").arg(scratch.path()));
        Some(report.ok()?.is_some_and(|report| title(&report) == fault))
    });
    let folder = args.out.join(format!("{target}-{}-{number}", args.seed));
    input.save(&folder)?;
    println!("shrunk from {size} to {} bytes; to see it again:", input.size());
    println!("  cargo xtask fuzz {target} --replay {}", folder.display());
    Ok(())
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
