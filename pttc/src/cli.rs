//! The command line of `pttc`.

use std::{
    env, fmt, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};

use crate::{Assembler, Cpu, Error, Runner, compile_source, find_tests, source::Source};

const AFTER_HELP: &str = "\
Output, in the current folder:
  NAME.bin, NAME.lst   The code as a flat binary, and its listing
  NAME.pt              The trace
  NAME-TOOL.exp        What a tool should print
  NAME-pevent-*.sb     Sideband
The names of the .exp and .sb files are printed.

Examples:
  pttc loop.ptt                       Compile a test
  pttc --assembler yasm macros.ptt    Compile one that uses macros
  pttc test test/ptt                  Run all tests in a folder

Exit status: 0 on success, 1 on an error or a failed test, 2 on wrong usage.";

const TEST_AFTER_HELP: &str = "\
Each test runs once for each of its `; cpu` lines, and ptxed runs with both decoder flags.
ptdump and ptxed are taken from the folder of pttc, or else from PATH.

Examples:
  pttc test loop.ptt                  Run one test
  pttc test test/ptt extra.ptt        Run a folder with its subfolders, and one more";

/// Compile a .ptt test into code, an Intel PT trace, sideband and expected output
#[derive(Parser)]
#[command(name = "pttc", version, after_help = AFTER_HELP, arg_required_else_help = true)]
#[command(
    args_override_self = true,
    subcommand_negates_reqs = true,
    disable_help_subcommand = true
)]
#[command(override_usage = "pttc [OPTIONS] <FILE>\n       pttc test [OPTIONS] <FILE_OR_DIR>...")]
struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,

    /// The .ptt file
    #[arg(required = true)]
    file: Option<PathBuf>,

    /// Put this processor in the names of the .exp files: none, or FAMILY/MODEL[/STEPPING]
    #[arg(long, value_parser = parse_cpu, help_heading = "Compiling")]
    cpu: Option<CpuChoice>,

    /// What assembles the code; yasm adds macros and includes
    #[arg(long, value_enum, default_value = "builtin", global = true, help_heading = "Compiling")]
    assembler: AssemblerChoice,
}

#[derive(Subcommand)]
enum Action {
    /// Compile tests, run ptdump and ptxed on them, and show a diff for each failure
    #[command(after_help = TEST_AFTER_HELP)]
    Test(Tests),
}

#[derive(Args)]
struct Tests {
    /// Tests, or folders to search for .ptt files
    #[arg(required = true, value_name = "FILE_OR_DIR")]
    paths: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum AssemblerChoice {
    Builtin,
    Yasm,
}

#[derive(Clone, Copy)]
struct CpuChoice(Option<Cpu>);

fn parse_cpu(text: &str) -> Result<CpuChoice, String> {
    if text == "none" {
        return Ok(CpuChoice(None));
    }
    let cpu = text.parse::<Cpu>().map_err(|error| error.to_string())?;
    cpu.errata().map(|_| CpuChoice(Some(cpu))).ok_or_else(|| "unknown cpu".to_owned())
}

/// The definition of the command line.
pub fn command() -> clap::Command {
    Arguments::command()
}

/// Runs the tool.
pub fn main() -> ExitCode {
    let Arguments { action, file, cpu, assembler } = Arguments::parse();
    let assembler = match assembler {
        AssemblerChoice::Builtin => Assembler::BuiltIn,
        AssemblerChoice::Yasm => Assembler::Yasm,
    };
    let succeeded = match action {
        Some(Action::Test(_)) if file.is_some() || cpu.is_some() => {
            let message = "`test` takes its files after it, and its CPUs from their `; cpu` lines";
            command().error(clap::error::ErrorKind::ArgumentConflict, message).exit()
        }
        Some(Action::Test(tests)) => run_tests(&tests.paths, assembler),
        None => compile_file(&file.unwrap_or_default(), cpu.and_then(|cpu| cpu.0), assembler),
    };
    match succeeded {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        Err(error) => complain(format_args!("pttc: error: {error}")),
    }
    ExitCode::FAILURE
}

fn complain(message: impl fmt::Display) {
    // With standard error gone, the exit status still tells.
    writeln!(io::stderr(), "{message}").ok();
}

fn compile_file(path: &Path, cpu: Option<Cpu>, assembler: Assembler) -> io::Result<bool> {
    let compiled = Source::read(path).and_then(|source| compile_source(&source, cpu, assembler));
    let Ok(output) = compiled.inspect_err(|error| complain(error)) else { return Ok(false) };

    let source = fs::canonicalize(path).ok();
    if source.is_some() && output.files().any(|file| fs::canonicalize(file.name()).ok() == source) {
        complain(Error::in_file(path, "the output would replace this file; name it NAME.ptt"));
        return Ok(false);
    }
    output.write_to(".")?;

    let names: String = output
        .expected()
        .iter()
        .chain(output.sideband())
        .flat_map(|file| [file.name(), " "])
        .collect();
    let mut stdout = io::stdout();
    match stdout.write_all(names.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => Ok(true),
    }
}

fn run_tests(paths: &[PathBuf], assembler: Assembler) -> io::Result<bool> {
    let mut tests = Vec::new();
    for path in paths {
        let unusable =
            |why: &dyn fmt::Display| io::Error::other(format!("{}: {why}", path.display()));
        let found = find_tests(path).map_err(|error| unusable(&error))?;
        if found.is_empty() {
            return Err(unusable(&"there is no .ptt file in this folder"));
        }
        tests.extend(found);
    }

    let runner = Runner::new(find_tool("ptdump"), find_tool("ptxed")).with_assembler(assembler);
    let mut stdout = io::stdout().lock();
    let mut failed = 0;
    for test in &tests {
        let problems = match runner.run(test) {
            Ok(failures) => failures.iter().map(ToString::to_string).collect(),
            Err(error) => vec![error.to_string()],
        };
        if !problems.is_empty() {
            failed += 1;
            writeln!(stdout, "FAIL {}\n{}\n", test.display(), problems.join("\n"))?;
        }
    }
    writeln!(stdout, "{} passed, {failed} failed", tests.len() - failed)?;
    Ok(failed == 0)
}

/// The tool beside this program, or else its bare name, which `PATH` resolves.
fn find_tool(name: &str) -> PathBuf {
    let name = format!("{name}{}", env::consts::EXE_SUFFIX);
    let beside = env::current_exe().map(|own| own.with_file_name(&name));
    beside.ok().filter(|path| path.is_file()).unwrap_or_else(|| name.into())
}
