//! The text of a `.ptt` file, however it was saved.

use std::{borrow::Cow, fs, io::Read, path::Path, path::PathBuf};

use encoding_rs::{Encoding, UTF_8};

use crate::{Error, error::Fault, limits};

/// A source file with `\n` line ends and no byte-order mark.
///
/// Each byte of the file is one `char` of the text, so that comments and strings may be in any
/// encoding and still reach the output unchanged, through [`bytes_of`].
pub(crate) struct Source {
    path: PathBuf,
    text: String,
    /// `text` in lower case, which is how directives are read.
    lower: String,
}

impl Source {
    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        fs::File::open(path)
            .and_then(|file| file.take(limits::SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::in_file(path, format_args!("cannot read it: {error}")))?;
        Self::new(&bytes, path)
    }

    pub(crate) fn new(bytes: &[u8], path: &Path) -> Result<Self, Error> {
        let refuse = |message: String| Err(Error::in_file(path, message));
        if bytes.len() > limits::SOURCE_BYTES {
            return refuse(format!(
                "the file exceeds the limit of {} MiB",
                limits::SOURCE_BYTES >> 20
            ));
        }
        let bytes = without_mark(bytes);
        if bytes.iter().take(64).any(|&byte| byte == 0) {
            return refuse("this is a binary file; expected the text of a .ptt test".into());
        }
        // DOS editors end a file with Ctrl-Z.
        let text = text_of(bytes.strip_suffix(b"\x1a").unwrap_or(&bytes));
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        if text.lines().count() > limits::SOURCE_LINES {
            return refuse(format!("the file exceeds the limit of {} lines", limits::SOURCE_LINES));
        }
        Ok(Self { path: path.to_owned(), lower: text.to_ascii_lowercase(), text })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The file's name without folder and last extension.
    pub(crate) fn stem(&self) -> Cow<'_, str> {
        self.path.file_stem().unwrap_or_default().to_string_lossy()
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// For each line that has a `;`, what follows the first: as written, and in lower case.
    pub(crate) fn comments(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.text.lines().zip(self.lower.lines());
        lines.filter_map(|(line, lower)| Some((line.split_once(';')?.1, lower.split_once(';')?.1)))
    }

    /// Finds the line and column of `fault`.
    pub(crate) fn error(&self, fault: Fault<'_>) -> Error {
        let readable = |text: &str| String::from_utf8_lossy(&bytes_of(text)).into_owned();
        let error = Error::in_file(&self.path, readable(&fault.message));
        let offset = [&self.text, &self.lower].into_iter().find_map(|text| {
            let offset = fault.at.as_ptr().addr().checked_sub(text.as_ptr().addr())?;
            (offset <= text.len()).then_some(offset)
        });
        let Some((before, after)) = offset.and_then(|offset| self.text.split_at_checked(offset))
        else {
            return error;
        };
        error.at(
            before.matches('\n').count() + 1,
            readable(before.rsplit('\n').next().unwrap_or_default()),
            readable(after.lines().next().unwrap_or_default()),
        )
    }
}

/// Makes each byte a `char`.
pub(crate) fn text_of(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// The bytes that a piece of source text stands for.
pub(crate) fn bytes_of(text: &str) -> Vec<u8> {
    text.chars().map(|c| c as u8).collect()
}

/// The file without its byte-order mark, and in UTF-8 if the mark is that of UTF-16.
fn without_mark(bytes: &[u8]) -> Cow<'_, [u8]> {
    match Encoding::for_bom(bytes) {
        None => bytes.into(),
        Some((encoding, size)) if encoding == UTF_8 => bytes[size..].into(),
        // An odd byte at the end, such as a Ctrl-Z, is no part of the text.
        Some((encoding, _)) => {
            encoding.decode(&bytes[..bytes.len() & !1]).0.as_bytes().to_vec().into()
        }
    }
}
