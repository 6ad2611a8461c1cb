//! Man pages and shell completions, made from the definitions that `--help` shows.

use clap_complete::Shell;
use std::{
    fs,
    path::{Path, PathBuf},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write them, laid out like /usr/share
    #[arg(default_value = "target/dist")]
    folder: PathBuf,
}

/// Where each shell looks.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Zsh, "zsh/site-functions"),
    (Shell::Fish, "fish/vendor_completions.d"),
];

/// The command line of every binary that is installed.
pub(crate) fn tools() -> [clap::Command; 5] {
    [
        ptdump::command(),
        ptdump::ptseg::command(),
        ptxed::command(),
        ptstat::command(),
        pttc::command(),
    ]
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let subfolder = |name| {
        let path = args.folder.join(name);
        fs::create_dir_all(&path).map(|()| path)
    };
    for tool in tools() {
        for (shell, name) in COMPLETIONS {
            clap_complete::generate_to(
                shell,
                &mut tool.clone(),
                tool.get_name(),
                subfolder(name)?,
            )?;
        }
        let mut tool = tool.disable_help_subcommand(true);
        tool.build();
        write_pages(&tool, &subfolder("man/man1")?)?;
    }
    println!("wrote man pages and completions to {}", args.folder.display());
    Ok(())
}

/// A page for `command`, and one for each subcommand.
fn write_pages(command: &clap::Command, folder: &Path) -> anyhow::Result<()> {
    let source = concat!("Intel PT toolkit ", env!("CARGO_PKG_VERSION"));
    let (man, mut page) = (clap_mangen::Man::new(command.clone()).source(source), Vec::new());
    man.render(&mut page)?;
    // The text that ends the help is laid out in columns already.
    let page = String::from_utf8(page)?
        .replace(".SH EXTRA\nExamples:\n", ".SH EXAMPLES\n.nf\n")
        .replace(".SH EXTRA\n", ".SH NOTES\n.nf\n");
    fs::write(folder.join(man.get_filename()), page)?;
    let mut shown = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    shown.try_for_each(|subcommand| write_pages(subcommand, folder))
}

#[test]
fn every_tool_gets_a_page_and_completions_with_its_flags() {
    let folder = tempfile::tempdir().unwrap();
    run(Args { folder: folder.path().into() }).unwrap();
    for tool in tools() {
        let name = tool.get_name();
        for file in [
            format!("man/man1/{name}.1"),
            format!("bash-completion/completions/{name}.bash"),
            format!("zsh/site-functions/_{name}"),
            format!("fish/vendor_completions.d/{name}.fish"),
        ] {
            let text = fs::read_to_string(folder.path().join(&file)).unwrap().replace('\\', "");
            let shown = tool.get_arguments().filter(|argument| !argument.is_hide_set());
            for flag in shown.filter_map(clap::Arg::get_long) {
                assert!(text.contains(flag), "{file} lacks --{flag}");
            }
        }
    }
}
