//! The C library and its header.

use anyhow::{Context, anyhow, ensure};
use libipt_tests::{install_c_library, workspace_root};
use std::{fs, path::PathBuf};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where lib/ and include/ go
    #[arg(default_value = "target/capi")]
    prefix: PathBuf,
    /// Only write capi/include/intel-pt.h anew, from the source
    #[arg(long, conflicts_with_all = ["prefix", "check_header"])]
    header: bool,
    /// Only check that the header is what the source gives
    #[arg(long, conflicts_with = "prefix")]
    check_header: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let header = workspace_root().join("capi/include/intel-pt.h");
    if args.header {
        fs::write(header, generate_header()?)?;
    } else if args.check_header {
        let is_current = fs::read(header)? == generate_header()?;
        ensure!(is_current, "intel-pt.h is out of date; run `cargo xtask capi --header`");
    } else {
        let prefix = args.prefix.display();
        install_c_library(&args.prefix, "release")
            .with_context(|| format!("cannot install in {prefix}"))?;
        println!("{prefix} has lib/libipt.so.2, lib/libipt.a and include/intel-pt.h");
    }
    Ok(())
}

fn generate_header() -> anyhow::Result<Vec<u8>> {
    let folder = workspace_root().join("capi");
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml"));
    let builder = cbindgen::Builder::new().with_config(config.map_err(|error| anyhow!(error))?);
    let mut header = Vec::new();
    builder.with_src(folder.join("src/lib.rs")).generate()?.write(&mut header);
    Ok(header)
}
