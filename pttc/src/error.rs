//! Mistakes in a `.ptt` file.

use std::{
    borrow::Cow,
    fmt,
    path::{Path, PathBuf},
};

/// Why a file could not be compiled. Displays as `file:line:column: error: message`, followed by
/// the line and a mark under the column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    path: PathBuf,
    place: Option<Place>,
    message: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Place {
    line: usize,
    /// The line, cut at the mistake.
    before: String,
    after: String,
}

impl Error {
    /// An error that belongs to no line.
    pub(crate) fn in_file(path: &Path, message: impl fmt::Display) -> Self {
        Self { path: path.to_owned(), place: None, message: message.to_string() }
    }

    pub(crate) fn at(self, line: usize, before: String, after: String) -> Self {
        Self { place: Some(Place { line, before, after }), ..self }
    }

    /// The line of the mistake, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.place.as_ref().map(|place| place.line)
    }

    /// The character in that line, counted from 1.
    pub fn column(&self) -> Option<usize> {
        self.place.as_ref().map(|place| place.before.chars().count() + 1)
    }

    /// What is wrong, without the place.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// How many characters are shown on each side of the mistake.
        const CONTEXT: usize = 100;

        let (path, message) = (self.path.display(), printable(self.message.chars()));
        let Some(Place { line, before, after }) = &self.place else {
            return write!(f, "{path}: error: {message}");
        };
        let skipped = before.chars().count();
        writeln!(f, "{path}:{line}:{}: error: {message}", skipped + 1)?;
        let before = printable(before.chars().skip(skipped.saturating_sub(CONTEXT)));
        writeln!(f, "{line:5} | {before}{}", printable(after.chars().take(CONTEXT)))?;
        write!(f, "{:5} | {:indent$}^", "", "", indent = before.chars().count())
    }
}

impl std::error::Error for Error {}

/// `text` without the characters that would move the cursor or command the terminal.
pub(crate) fn printable(text: impl Iterator<Item = char>) -> String {
    text.map(|c| match c {
        '\t' => ' ',
        c if c.is_control() => char::REPLACEMENT_CHARACTER,
        c => c,
    })
    .collect()
}

/// A mistake on its way to becoming an [`Error`].
#[derive(Clone, Debug)]
pub(crate) struct Fault<'a> {
    /// A slice of the source that starts at the mistake.
    pub(crate) at: &'a str,
    pub(crate) message: Cow<'static, str>,
}

impl<'a> Fault<'a> {
    pub(crate) fn new(at: &'a str, message: impl Into<Cow<'static, str>>) -> Self {
        Self { at, message: message.into() }
    }
}

/// Shorthand for returning a [`Fault`].
pub(crate) fn fault<T>(at: &str, message: impl Into<Cow<'static, str>>) -> Result<T, Fault<'_>> {
    Err(Fault::new(at, message))
}
