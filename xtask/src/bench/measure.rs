//! Running one command and measuring it.

use anyhow::{Context, ensure};
use std::{
    fs,
    path::Path,
    process::{Command, Output, Stdio},
    thread,
    time::{Duration, Instant},
};

/// A command that runs `program` in `folder` on the first `cores` cores.
pub(super) fn on_cores(cores: usize, program: &Path, folder: &Path) -> Command {
    let mut command = Command::new("taskset");
    command.current_dir(folder).arg("-c").arg(format!("0-{}", cores - 1)).arg(program);
    // It may lead to our own libipt.so.2, which would then be the baseline.
    command.env_remove("LD_LIBRARY_PATH");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The seconds from start to exit, and the standard output if it is kept.
pub(super) fn time(command: &mut Command) -> anyhow::Result<(f64, String)> {
    let start = Instant::now();
    let output = command.output().context("cannot run taskset")?;
    Ok((start.elapsed().as_secs_f64(), stdout_of(output)?))
}

/// The same with the peak resident size in megabytes, mapped files included.
pub(super) fn time_and_memory(command: &mut Command) -> anyhow::Result<(f64, f64, String)> {
    let start = Instant::now();
    let child = command.spawn().context("cannot run taskset")?;
    let status_file = format!("/proc/{}/status", child.id());
    // The figure that `wait4` gives would include this process's own from before the `exec`.
    let watcher = thread::spawn(move || {
        let samples = std::iter::from_fn(|| {
            thread::sleep(Duration::from_millis(2));
            field(&status_file, "VmHWM")?.strip_suffix(" kB")?.parse::<u64>().ok()
        });
        samples.max()
    });
    let output = child.wait_with_output()?;
    let seconds = start.elapsed().as_secs_f64();
    let kibibytes = watcher.join().ok().flatten().context("the process ended at once")?;
    Ok((seconds, kibibytes as f64 * 1024.0 / 1e6, stdout_of(output)?))
}

fn stdout_of(output: Output) -> anyhow::Result<String> {
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The value after `name:` in a file of `/proc`.
fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let line = text.lines().find(|line| line.starts_with(name))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

pub(super) fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

pub(super) fn machine() -> String {
    let model = field("/proc/cpuinfo", "model name").unwrap_or_default();
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    format!("{model}, {} cores, load {}", cores(), load.split(' ').next().unwrap_or_default())
}

pub(super) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
