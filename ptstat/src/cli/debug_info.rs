//! What the commands that show source code share: a flag, and what to say when something is missing.

use super::job::JobFlags;
use crate::analysis::lines::{
    counts::TooMuchCode,
    sources::{SourceMap, SourceSearch},
};
use libipt_cli::{Failure, printable};

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct SourceFlags {
    /// Sources that were compiled in the folder OLD are now in NEW; may be repeated
    #[arg(long, value_name = "OLD=NEW")]
    pub(crate) source_map: Vec<SourceMap>,
}

impl SourceFlags {
    pub(crate) fn search(&self, input: &JobFlags) -> Result<SourceSearch, Failure> {
        Ok(SourceSearch { maps: self.source_map.clone(), sysroot: input.code_search()?.sysroot })
    }
}

/// The first few `names`, and how many more there are. `None` if there are none.
pub(crate) fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    const MOST: usize = 5;
    let mut names = names.into_iter();
    let first = names.by_ref().take(MOST).map(|name| printable(name.as_ref()).into_owned());
    let first = Some(Vec::from_iter(first).join(", ")).filter(|it| !it.is_empty())?;
    Some(match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    })
}

/// What to say about `binaries` without debug information, which they get by a build with `flags`.
pub(crate) fn lack(
    binaries: impl IntoIterator<Item = impl AsRef<str>>,
    flags: &str,
) -> Option<String> {
    listed(binaries).map(|names| {
        format!(
            "there is no debug information for {names}; build with {flags}, do not strip and \
             record again, or install the debug file"
        )
    })
}

/// What to say about source files that are not on this machine, and what `follows` from that.
pub(crate) fn absence(
    sources: impl IntoIterator<Item = impl AsRef<str>>,
    follows: &str,
) -> Option<String> {
    listed(sources).map(|names| {
        format!(
            "cannot find {names}, so {follows}; --source-map OLD=NEW says where sources are now"
        )
    })
}

/// What to say about `sources` that are newer than their binary, or too short.
pub(crate) fn staleness(sources: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    listed(sources).map(|names| {
        format!("{names} may have changed since the build, and the text may not fit the counts")
    })
}

/// What to say about `binaries` that were built with `-gsplit-dwarf`.
pub(crate) fn split_dwarf(binaries: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    listed(binaries).map(|names| {
        format!(
            "the functions of {names} are described in .dwo files, which are not read; build \
             without -gsplit-dwarf"
        )
    })
}

impl From<TooMuchCode> for Failure {
    fn from(error: TooMuchCode) -> Self {
        Self::Fatal(format!("{error}; select a part of it with --pid, --from or --to"))
    }
}
