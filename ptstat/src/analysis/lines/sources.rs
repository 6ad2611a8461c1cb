//! Finding and reading on this machine the source files that debug information names.

use libipt_recording::{
    CodeFile,
    symbols::{Line, Unit},
};
use std::{
    fs,
    path::{Component, Path, PathBuf},
    rc::Rc,
    str::FromStr,
    time::Duration,
};

/// A larger file is not taken for source code.
const MAX_SIZE: u64 = 64 << 20;
/// Files that are checked out or copied together get times this close.
const SAME_TIME: Duration = Duration::from_secs(10);

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SourceLine {
    /// As the compiler saw it.
    pub(crate) path: Rc<str>,
    /// Counted from 1.
    pub(crate) number: u32,
}

impl SourceLine {
    pub(super) fn of(unit: &Unit, line: Line) -> Self {
        Self { path: unit.source(line).into(), number: line.number }
    }
}

/// The sources that were compiled in one folder are now in another.
#[derive(Clone, Debug)]
pub(crate) struct SourceMap {
    from: PathBuf,
    to: PathBuf,
}

impl FromStr for SourceMap {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (from, to) = text.split_once('=').ok_or("expected OLD=NEW, such as /build=.")?;
        Ok(Self { from: tidy(from.as_ref()), to: to.into() })
    }
}

/// Where to look for sources.
#[derive(Debug)]
pub(crate) struct SourceSearch {
    pub(crate) maps: Vec<SourceMap>,
    pub(crate) sysroot: Option<PathBuf>,
}

impl SourceSearch {
    /// The source of `binary` that was compiled as `path`, if it is on this machine. The result has
    /// no `.` or `..`, so that a header has one path however it was included.
    pub(crate) fn find(&self, path: &str, binary: &CodeFile) -> Option<PathBuf> {
        let (path, tidied) = (Path::new(path), tidy(path.as_ref()));
        let mapped = self.maps.iter().filter_map(|map| {
            let rest = tidied.strip_prefix(&map.from).ok().filter(|rest| rest.is_relative())?;
            Some(map.to.join(rest))
        });
        // `-ffile-prefix-map` leaves paths that are relative to a folder of which nothing is known.
        let under = match path.strip_prefix("/") {
            Ok(rest) => self.sysroot.as_ref().map(|root| root.join(rest)),
            Err(_) => binary.path().and_then(Path::parent).map(|folder| folder.join(path)),
        };
        // The build folder in `build/../src` may be gone.
        let mut places = mapped.chain(under).chain([path.into(), tidied.clone()]);
        let found = std::path::absolute(places.find(|it| is_source(it))?).ok()?;
        // After a link, `..` leads elsewhere than it seems to.
        let climbs = found.components().any(|part| part == Component::ParentDir);
        if climbs { fs::canonicalize(found).ok() } else { Some(tidy(&found)) }
    }
}

/// Whether the `source` may have been edited since `binary` was built.
pub(crate) fn is_newer(source: &Path, binary: &CodeFile) -> bool {
    let modified = |path: &Path| fs::metadata(path).ok()?.modified().ok();
    let later = || modified(source)?.duration_since(modified(binary.path()?)?).ok();
    later().is_some_and(|by| by > SAME_TIME)
}

/// `path` without `.`, and without the `..` that follow a name.
pub(crate) fn tidy(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain
}

/// The path comes from a recording, and might name a pipe or a device.
fn is_source(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| it.is_file() && (1..=MAX_SIZE).contains(&it.len()))
}

/// The lines of a file that was [found](SourceSearch::find). As for GCC and Clang, each ends with
/// LF, CRLF or CR.
pub(crate) fn read_lines(path: &Path) -> std::io::Result<Vec<String>> {
    let bytes = fs::read(path)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
    Ok(text.split_terminator(['\n', '\r']).map(Into::into).collect())
}
