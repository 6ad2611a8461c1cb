//! `cargo xtask record`: the software recorder's command line.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufWriter, Write},
    num::{NonZeroU32, NonZeroUsize},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;
use libipt_recorder::{
    perf::{Buffers, Compression, Switches},
    record::{Executed, Options, Timing, record},
};

const EXAMPLES: &str = "\
Examples:
  cargo xtask record -o perf.data -- /bin/echo hello
  cargo xtask record --cpus 4 --slice 500 --cyc -- ./threads";

/// Single-steps a program and writes the perf.data that Intel PT would have given
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The program and its arguments
    #[arg(required = true, last = true, value_name = "PROGRAM")]
    command: Vec<OsString>,

    /// The recording; FILE.ran receives the instructions that ran
    #[arg(short, long, value_name = "FILE", default_value = "perf.data", help_heading = "Output")]
    output: PathBuf,
    /// Do not write FILE.ran
    #[arg(long, help_heading = "Output")]
    no_ran: bool,
    /// Also write the first buffer's raw trace, which is all of it with --cpus 1
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    raw_trace: Option<PathBuf>,
    /// Write pipe mode, as `perf record -o -` does
    #[arg(long, help_heading = "Output")]
    pipe: bool,
    /// Compress the kernel's records with zstd
    #[arg(short = 'z', long, help_heading = "Output")]
    compress: bool,
    /// Cut the trace into records of this size, even inside packets
    #[arg(long, value_name = "BYTES", help_heading = "Output")]
    split: Option<NonZeroUsize>,
    /// Record the files in DIR as if it were the root folder
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    sysroot: Option<PathBuf>,
    /// The build-id cache that receives the vdso [default: ~/.debug]
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    buildid_dir: Option<PathBuf>,
    /// Leave the vdso out, for a program that does not call it
    #[arg(long, conflicts_with = "buildid_dir", help_heading = "Output")]
    no_vdso: bool,

    /// How many CPUs to simulate
    #[arg(long, value_name = "N", default_value_t = Options::default().cpus, help_heading = "Machine")]
    cpus: NonZeroU32,
    /// Move a thread to another CPU every N instructions
    #[arg(long, value_name = "N", default_value_t = Options::default().slice, help_heading = "Machine")]
    slice: NonZeroU32,
    /// Give each thread a trace buffer, not each CPU
    #[arg(long, help_heading = "Machine")]
    per_thread: bool,
    /// Report only the program's own context switches, as for an unprivileged user
    #[arg(long, conflicts_with = "per_thread", help_heading = "Machine")]
    task_switches: bool,
    /// Let a sleep take as much simulated time as it asks for
    #[arg(long, help_heading = "Machine")]
    timed_sleeps: bool,

    /// Write CYC packets
    #[arg(long, help_heading = "Packets")]
    cyc: bool,
    /// Write no TSC or MTC packets
    #[arg(long, conflicts_with = "cyc", requires = "per_thread", help_heading = "Packets")]
    no_timing: bool,
    /// Do not compress returns
    #[arg(long, help_heading = "Packets")]
    noretcomp: bool,
    /// Write a PSB every 2^(11+N) bytes
    #[arg(long, value_name = "N", default_value_t = Options::default().psb_period, help_heading = "Packets")]
    psb_period: u8,
}

impl Args {
    fn options(&self) -> anyhow::Result<Options> {
        let build_id_cache = match &self.buildid_dir {
            _ if self.no_vdso => None,
            Some(folder) => Some(folder.clone()),
            None => {
                Some(std::env::home_dir().context("no home; give --buildid-dir")?.join(".debug"))
            }
        };
        Ok(Options {
            buffers: if self.per_thread { Buffers::PerThread } else { Buffers::PerCpu },
            switches: if self.task_switches { Switches::PerTask } else { Switches::CpuWide },
            cpus: self.cpus,
            slice: self.slice,
            timed_sleeps: self.timed_sleeps,
            timing: match (self.cyc, self.no_timing) {
                (true, _) => Timing::Cyc,
                (_, true) => Timing::Off,
                _ => Timing::Mtc,
            },
            return_compression: !self.noretcomp,
            psb_period: self.psb_period,
            split: self.split,
            sysroot: self.sysroot.clone(),
            build_id_cache,
        })
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    // Recording takes long, so find out first whether its result can be kept.
    let output = File::create(&args.output).with_context(|| cannot_write(&args.output))?;

    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    let mut recorded = record(command, &args.options()?)?;

    if args.compress {
        recorded.data.compress(Compression::default());
    }
    let (data, output) = (&recorded.data, BufWriter::new(output));
    let written = if args.pipe { data.write_pipe(output) } else { data.write_file(output) };
    written.with_context(|| cannot_write(&args.output))?;
    if !args.no_ran {
        let mut path = args.output.clone();
        path.as_mut_os_string().push(".ran");
        write_ran(&path, &recorded.ran).with_context(|| cannot_write(&path))?;
    }
    if let (Some(path), Some(trace)) = (&args.raw_trace, recorded.traces.first()) {
        std::fs::write(path, trace).with_context(|| cannot_write(path))?;
    }
    let (count, path) = (recorded.ran.len(), args.output.display());
    eprintln!("recorded {count} instructions in {path} ({})", recorded.status);
    Ok(())
}

fn write_ran(path: &Path, ran: &[Executed]) -> io::Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    for Executed { task, ip, time } in ran {
        writeln!(out, "{} {} {ip:016x} {time}", task.pid, task.tid)?;
    }
    out.flush()
}
