//! File names with a range after them.

use super::number;
use crate::Failure;
use clap::builder::{OsStringValueParser, TypedValueParser, ValueParser, ValueParserFactory};
use libipt::Bytes;
use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
};

/// `FILE[:FROM[-TO]]`: a file, or the bytes of it from `FROM` up to but excluding `TO`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileRange {
    /// The file.
    pub path: PathBuf,
    pub(crate) from: Option<u64>,
    pub(crate) to: Option<u64>,
}

impl FileRange {
    /// What follows the last colon belongs to the name unless it is a number or a range.
    pub(crate) fn parse(text: &OsStr) -> Result<Self, String> {
        let with_range = split_suffix(text).and_then(|(name, range)| {
            let (from, to) = match range.split_once('-') {
                Some((from, to)) => (from, Some(number(to).ok()?)),
                None => (range, None),
            };
            Some(Self { path: name.into(), from: Some(number(from).ok()?), to })
        });
        match with_range {
            Some(Self { from: Some(from), to: Some(to), .. }) if to <= from => {
                Err("the range must end after its start".into())
            }
            Some(file) => Ok(file),
            None => Ok(Self::whole(text)),
        }
    }

    /// All of the file at `path`.
    pub fn whole(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), from: None, to: None }
    }

    /// The number after the name, if there is just one.
    pub fn offset(&self) -> Option<u64> {
        self.from.filter(|_| self.to.is_none())
    }

    /// All of the file, to be read as raw trace whatever it starts with.
    pub fn as_raw(&self) -> Self {
        Self { path: self.path.clone(), from: Some(0), to: None }
    }

    pub(crate) fn has_range(&self) -> bool {
        self.from.is_some()
    }

    /// The range of `file`, which must start inside it. The end is clipped.
    pub(crate) fn cut(&self, file: &Bytes) -> Result<Bytes, Failure> {
        match self.from {
            Some(from) if from >= file.len() as u64 => Err(self.outside("starts", from, file)),
            from => {
                let to = self.to.and_then(|to| usize::try_from(to).ok()).unwrap_or(usize::MAX);
                Ok(file.slice(from.unwrap_or(0) as usize..to))
            }
        }
    }

    /// The range of `file`, which must lie inside it.
    pub(crate) fn cut_exactly(&self, file: &Bytes) -> Result<Bytes, Failure> {
        let bytes = self.cut(file)?;
        match self.to {
            Some(to) if to > file.len() as u64 => Err(self.outside("ends", to, file)),
            _ => Ok(bytes),
        }
    }

    fn outside(&self, verb: &str, offset: u64, file: &Bytes) -> Failure {
        let size = file.len();
        let problem = format!("the range {verb} at {offset:#x}, but the file has {size:#x} bytes");
        Failure::file(&self.path, problem)
    }
}

impl ValueParserFactory for FileRange {
    type Parser = ValueParser;

    fn value_parser() -> ValueParser {
        file_parser(Self::parse)
    }
}

/// A parser of values that hold a file name, which need not be UTF-8.
pub(crate) fn file_parser<T: Clone + Send + Sync + 'static>(
    parse: impl Fn(&OsStr) -> Result<T, String> + Clone + Send + Sync + 'static,
) -> ValueParser {
    let parse = move |text: OsString| match text.as_encoded_bytes() {
        [] | [b'-', b'-', ..] => Err("expected a file name".into()),
        _ => parse(&text),
    };
    OsStringValueParser::new().try_map(parse).into()
}

/// Splits `text` at its last colon.
pub(crate) fn split_suffix(text: &OsStr) -> Option<(&OsStr, &str)> {
    #[cfg(unix)]
    {
        use std::os::unix::ffi::OsStrExt;
        let bytes = text.as_bytes();
        let colon = bytes.iter().rposition(|&byte| byte == b':')?;
        Some((OsStr::from_bytes(&bytes[..colon]), str::from_utf8(&bytes[colon + 1..]).ok()?))
    }
    #[cfg(not(unix))]
    text.to_str()?.rsplit_once(':').map(|(name, suffix)| (name.as_ref(), suffix))
}

#[cfg(test)]
mod tests {
    use super::FileRange;

    #[test]
    fn only_a_number_or_range_is_split_off() {
        let parse = |text: &str| FileRange::parse(text.as_ref());
        let file = |path: &str, from, to| Ok(FileRange { path: path.into(), from, to });
        assert_eq!(parse("a:b:0x10-32"), file("a:b", Some(16), Some(32)));
        assert_eq!(parse("a:010"), file("a", Some(8), None));
        assert_eq!(parse("a:1-x"), file("a:1-x", None, None));
        assert_eq!(parse("a:"), file("a:", None, None));
        assert!(parse("a:2-2").is_err());
    }
}
