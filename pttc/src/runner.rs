//! Running `.ptt` tests against ptdump and ptxed.

use std::{
    fmt, fs,
    io::{self, Read},
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use similar::{Algorithm, DiffTag, capture_diff_slices, group_diff_ops};

use crate::{
    Assembler, Cpu, Error, compile_source, directive,
    error::{Fault, printable},
    source::Source,
};

/// A tool that runs longer or prints more than this is taken to be stuck.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const OUTPUT_LIMIT: u64 = 64 << 20;

/// Compiles tests, runs the tools on them and compares their output.
///
/// ```no_run
/// let runner = pttc::Runner::new("target/release/ptdump", "target/release/ptxed");
/// for test in pttc::find_tests("test/ptt")? {
///     for failure in runner.run(&test)? {
///         eprintln!("{}: {failure}", test.display());
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Runner {
    ptdump: PathBuf,
    ptxed: PathBuf,
    assembler: Assembler,
}

/// A run of a tool that did not print what the test expects. Displays as the command and a diff.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    command: String,
    details: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "$ {}\n{}", self.command, self.details.trim_end())
    }
}

impl Runner {
    /// A runner that uses these programs. A bare name is looked up on `PATH`.
    pub fn new(ptdump: impl AsRef<Path>, ptxed: impl AsRef<Path>) -> Self {
        // The tools run in another folder, where a relative path would mean something else.
        let anchored = |tool: &Path| match path::absolute(tool) {
            Ok(absolute) if tool.components().count() > 1 => absolute,
            _ => tool.to_owned(),
        };
        Self {
            ptdump: anchored(ptdump.as_ref()),
            ptxed: anchored(ptxed.as_ref()),
            assembler: Assembler::BuiltIn,
        }
    }

    /// Compiles the tests with `assembler`.
    #[must_use]
    pub fn with_assembler(self, assembler: Assembler) -> Self {
        Self { assembler, ..self }
    }

    /// Runs the test in the file `path`: for each CPU that it names, ptdump once and ptxed with
    /// both decoder flags. The test passes if no failure is returned.
    ///
    /// # Errors
    /// If the test does not compile or expects nothing, or a tool cannot be started.
    pub fn run(&self, path: impl AsRef<Path>) -> Result<Vec<Failure>, Error> {
        let path = path.as_ref();
        let source = Source::read(path)?;
        let output = compile_source(&source, None, self.assembler)?;
        if output.tools.is_empty() {
            return Err(Error::in_file(
                path,
                "the test expects nothing; add `; @pt .exp(ptdump)` or `.exp(ptxed)`",
            ));
        }
        let folder = tempfile::tempdir().map_err(|error| Error::in_file(path, error))?;
        output.write_to(&folder).map_err(|error| Error::in_file(path, error))?;

        let image = format!("{}:{:#x}", output.code().name(), output.origin());
        let trace = output.trace().name();
        let sideband: Vec<&str> = output.sideband_flags.iter().map(String::as_str).collect();
        let mut failures = Vec::new();
        for cpu in cpus(&source)? {
            let cpu: Vec<&str> = cpu.into_iter().flat_map(|cpu| ["--cpu", cpu]).collect();
            for (tool, expected) in output.tools.iter().zip(output.expected()) {
                let options = options(&source, tool);
                let ptxed = |decoder| {
                    let fixed = ["--no-inst", "--check", "--pt", trace];
                    [&[decoder, "--raw", &image][..], &cpu, &options, &fixed, &sideband].concat()
                };
                let (program, runs) = match tool.as_str() {
                    "ptdump" => {
                        (&self.ptdump, vec![[&cpu[..], &options, &sideband, &[trace]].concat()])
                    }
                    "ptxed" => {
                        (&self.ptxed, vec![ptxed("--insn-decoder"), ptxed("--block-decoder")])
                    }
                    _ => {
                        return Err(Error::in_file(
                            path,
                            format_args!("`.exp({tool})` names neither ptdump nor ptxed"),
                        ));
                    }
                };
                for arguments in runs {
                    let details = check(program, &arguments, folder.path(), expected.bytes())
                        .map_err(|error| {
                            Error::in_file(
                                path,
                                format_args!("cannot run {}: {error}", program.display()),
                            )
                        })?;
                    let command = format!("{tool} {}", printable(arguments.join(" ").chars()));
                    failures.extend(details.map(|details| Failure { command, details }));
                }
            }
        }
        Ok(failures)
    }
}

/// The `.ptt` files in and below the folder `path`, sorted; or `path` itself, if it is a file.
///
/// # Errors
/// If `path` or a folder in it cannot be read.
pub fn find_tests(path: impl AsRef<Path>) -> io::Result<Vec<PathBuf>> {
    let path = path.as_ref();
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let (mut tests, mut folders) = (Vec::new(), vec![path.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            // Links to folders are not followed, as they may form a cycle.
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            } else if entry.path().extension().is_some_and(|ext| ext.eq_ignore_ascii_case("ptt")) {
                tests.push(entry.path());
            }
        }
    }
    tests.sort();
    Ok(tests)
}

/// What follows `key` and a blank in each comment that starts so.
fn settings<'a>(source: &'a Source, key: &str) -> impl Iterator<Item = &'a str> {
    directive::header_comments(source).filter_map(move |comment| {
        Some(comment.trim_ascii().strip_prefix(key)?.strip_prefix([' ', '\t'])?.trim_ascii())
    })
}

fn options<'a>(source: &'a Source, tool: &str) -> Vec<&'a str> {
    settings(source, &format!("opt:{tool}")).flat_map(str::split_ascii_whitespace).collect()
}

/// The `; cpu` lines, or one `None` if there are none.
fn cpus(source: &Source) -> Result<Vec<Option<&str>>, Error> {
    // A sentence may start with the word too.
    let named =
        settings(source, "cpu").filter(|text| text.starts_with(|c: char| c.is_ascii_digit()));
    let checked = named.map(|text| match text.parse::<Cpu>() {
        Ok(_) => Ok(Some(text)),
        Err(error) => Err(source.error(Fault::new(text, error.to_string()))),
    });
    let cpus = checked.collect::<Result<Vec<_>, _>>()?;
    Ok(if cpus.is_empty() { vec![None] } else { cpus })
}

/// Runs a tool in `folder`, and says what is wrong with its output.
fn check(
    program: &Path,
    arguments: &[&str],
    folder: &Path,
    expected: &[u8],
) -> io::Result<Option<String>> {
    let errors = tempfile::NamedTempFile::new()?;
    let mut child = Command::new(program)
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(errors.reopen()?)
        .spawn()?;
    let mut stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.take(OUTPUT_LIMIT);
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut text = Vec::new();
        sender.send(stdout.read_to_end(&mut text).map(|_| text)).ok();
    });
    let actual = match receiver.recv_timeout(TIME_LIMIT) {
        Ok(Ok(text)) if (text.len() as u64) < OUTPUT_LIMIT => text,
        _ => {
            child.kill()?;
            child.wait()?;
            let (seconds, size) = (TIME_LIMIT.as_secs(), OUTPUT_LIMIT >> 20);
            return Ok(Some(format!(
                "stopped: it did not end within {seconds} s and {size} MiB of output"
            )));
        }
    };

    // Tests of bad input make a tool fail on purpose, so only a signal or a panic counts.
    let status = child.wait()?;
    let mut details = diff(expected, &actual);
    if matches!(status.code(), None | Some(101)) {
        details += &format!("crashed: {status}\n");
    }
    if details.is_empty() {
        return Ok(None);
    }
    let mut messages = Vec::new();
    errors.take(4096).read_to_end(&mut messages)?;
    for line in String::from_utf8_lossy(&messages).lines() {
        details += &format!("stderr: {}\n", printable(line.chars()));
    }
    Ok(Some(details))
}

/// A unified diff that, like `diff -b`, takes all runs of blanks as equal. Empty if none differ.
fn diff(expected: &[u8], actual: &[u8]) -> String {
    const MOST_LINES: usize = 200;

    let [old, new] = [expected, actual]
        .map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let [old_keys, new_keys] =
        [&old, &new].map(|lines| lines.iter().map(|line| squeeze(line)).collect::<Vec<_>>());
    if old_keys == new_keys {
        return String::new();
    }
    // Diffing takes quadratic time, and only the start is shown.
    let same = old_keys.iter().zip(&new_keys).take_while(|(old, new)| old == new).count();
    let [old_keys, new_keys] =
        [&old_keys, &new_keys].map(|keys| &keys[..keys.len().min(same + 10 * MOST_LINES)]);

    let mut lines = vec!["--- expected".to_owned(), "+++ actual".to_owned()];
    for hunk in group_diff_ops(capture_diff_slices(Algorithm::Myers, old_keys, new_keys), 3) {
        lines.extend(hunk.first().map(|op| format!("@@ line {} @@", op.old_range().start + 1)));
        for (tag, removed, added) in hunk.iter().map(|op| op.as_tag_tuple()) {
            let mut show = |mark: char, part: &[&[u8]]| {
                let text =
                    |line: &[u8]| printable(String::from_utf8_lossy(line.trim_ascii_end()).chars());
                lines.extend(part.iter().map(|line| format!("{mark}{}", text(line))));
            };
            if tag == DiffTag::Equal {
                show(' ', &new[added]);
            } else {
                show('-', &old[removed]);
                show('+', &new[added]);
            }
        }
    }
    if lines.len() > MOST_LINES {
        lines.truncate(MOST_LINES);
        lines.push("(more differences follow)".to_owned());
    }
    lines.join("\n") + "\n"
}

/// `line` without trailing blanks, and with each other run of blanks as one space.
fn squeeze(line: &[u8]) -> Vec<u8> {
    let spaced = line
        .trim_ascii_end()
        .iter()
        .map(|&byte| if byte.is_ascii_whitespace() { b' ' } else { byte });
    let mut line: Vec<u8> = spaced.collect();
    line.dedup_by(|a, b| *a == b' ' && *b == b' ');
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_blanks_are_equal_but_not_to_none() {
        assert_eq!(diff(b"a  b\t c \n", b"a b c\n"), "");
        for actual in ["ab\n", " a b\n", "a b\n\n", ""] {
            assert_ne!(diff(b"a b\n", actual.as_bytes()), "", "{actual:?}");
        }
    }

    #[test]
    fn diff_marks_the_lines_that_differ() {
        let shown = diff(b"a\nb\nc\n", b"a\nx\nc\n");
        assert_eq!(shown, "--- expected\n+++ actual\n@@ line 1 @@\n a\n-b\n+x\n c\n");
    }

    #[test]
    fn settings_come_from_comments_before_the_expected_output() {
        let text = b"; cpu time is short\n;\tcpu 6/78\n; cpu 6/85/4 \n; opt:ptxed -a  -b\n\
            ; opt:ptdump -c\n;opt:ptxed -d\n; @pt .exp(ptdump)\n; cpu 6/61\n";
        let source = Source::new(text, Path::new("t.ptt")).unwrap();
        assert_eq!(cpus(&source).unwrap(), [Some("6/78"), Some("6/85/4")]);
        assert_eq!(options(&source, "ptxed"), ["-a", "-b", "-d"]);
    }
}
