//! Decodes generated programs and traces with Intel's libipt and with our decoder.

use anyhow::{Context, ensure};
use fastrand::Rng;
use libipt::flow::{Decoder, Detail, Options, Step};
use libipt_tests::generate::{Generated, Knobs, generate};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many programs to try
    #[arg(long, default_value_t = 500)]
    cases: u64,
    /// The seed of the first; each further one takes the next
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// About how many instructions each runs
    #[arg(long, default_value_t = 20_000)]
    length: usize,
    /// Also make the inputs that libipt is known to get wrong
    #[arg(long)]
    with_known_defects: bool,
}

/// The addresses that a decoder lists before its first error, and that error.
#[derive(PartialEq)]
struct Listing {
    addresses: Vec<u64>,
    error: Option<String>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let driver = compile_driver(scratch.path())?;
    let (mut instructions, mut differing) = (0, 0);
    for seed in (0..args.cases).map(|case| args.seed.wrapping_add(case)) {
        let mut rng = Rng::with_seed(seed);
        let mut knobs = Knobs::random(&mut rng, args.length);
        if !args.with_known_defects {
            avoid_known_defects(&mut knobs);
        }
        let run = generate(rng.u64(..), &knobs);
        let theirs = decode_with_libipt(&driver, &run, scratch.path())?;
        let walked = decode(&run, Detail::Blocks);
        let replayed = decode(&run, Detail::Transitions);
        instructions += run.addresses.len();
        if theirs.error.is_some() || walked != theirs || replayed != theirs {
            differing += 1;
            println!("seed {seed}: {knobs:?}");
            for (name, listing) in [("libipt", theirs), ("walker", walked), ("fast loop", replayed)]
            {
                println!("  {name} {}", listing.verdict(&run.addresses));
            }
        }
    }
    ensure!(differing == 0, "{differing} of {} cases differ", args.cases);
    println!("{} cases, {instructions} instructions: all are listed alike", args.cases);
    Ok(())
}

fn avoid_known_defects(knobs: &mut Knobs) {
    // libipt keeps the return address of a return that is not compressed, so after a retpoline
    // its next compressed return goes astray.
    knobs.retpolines &= !knobs.return_compression;
}

fn compile_driver(directory: &Path) -> anyhow::Result<PathBuf> {
    const REMEDY: &str = "install a C compiler and Intel's libipt: apt-get install gcc libipt-dev";
    let (source, driver) = (directory.join("driver.c"), directory.join("driver"));
    fs::write(&source, include_str!("driver.c"))?;
    let mut compiler = Command::new("cc");
    compiler.arg("-O2").arg(source).args(["-lipt", "-o"]).arg(&driver);
    let output = compiler.output().with_context(|| format!("cannot run cc; {REMEDY}"))?;
    ensure!(output.status.success(), "{}{REMEDY}", String::from_utf8_lossy(&output.stderr));
    Ok(driver)
}

fn decode_with_libipt(driver: &Path, run: &Generated, directory: &Path) -> anyhow::Result<Listing> {
    let mut command = Command::new(driver);
    // It may lead to our own libipt.so.2.
    command.env_remove("LD_LIBRARY_PATH");
    fs::write(directory.join("trace"), &run.trace)?;
    let limit = 2 * run.addresses.len();
    command.current_dir(directory).args([&limit.to_string(), "trace"]);
    for (number, section) in run.sections.iter().enumerate() {
        let name = format!("section-{number}");
        fs::write(directory.join(&name), &section.bytes)?;
        command.args([format!("{:x}", section.address), name]);
    }
    let output = command.output().context("cannot run the libipt driver")?;
    let lines = str::from_utf8(&output.stdout)?.lines();
    let addresses = lines.map(|hex| u64::from_str_radix(hex, 16)).collect::<Result<_, _>>()?;
    let message = format!("{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status);
    Ok(Listing { addresses, error: (!output.status.success()).then_some(message) })
}

fn decode(run: &Generated, detail: Detail) -> Listing {
    let mut options = Options::default();
    options.detail = detail;
    let (mut decoder, mut addresses) = (Decoder::new(run.stream(), options), Vec::new());
    while let Some(step) = decoder.next() {
        let mut list = |block| addresses.extend(decoder.instructions(&block).map(|it| it.ip()));
        match step {
            Ok(Step::Block(block)) => list(block),
            Ok(Step::Run(_)) => {
                decoder.transitions().iter().flat_map(|&it| decoder.blocks(it)).for_each(list);
            }
            Ok(_) => {}
            Err(error) => return Listing { addresses, error: Some(error.to_string()) },
        }
    }
    Listing { addresses, error: None }
}

impl Listing {
    /// How it compares with what really ran.
    fn verdict(&self, truth: &[u64]) -> String {
        let same = self.addresses.iter().zip(truth).take_while(|(a, b)| a == b).count();
        let show = |list: &[u64]| list.get(same).map_or("nothing".into(), |ip| format!("{ip:#x}"));
        let verdict = match self.addresses == truth {
            true => "lists what ran".into(),
            false => format!(
                "lists {} for {} after {same} instructions",
                show(&self.addresses),
                show(truth)
            ),
        };
        self.error.iter().fold(verdict, |verdict, error| format!("{verdict}, and fails: {error}"))
    }
}
