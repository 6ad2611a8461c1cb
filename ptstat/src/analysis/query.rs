//! How a user names a function.

use crate::analysis::{
    profile::Function,
    short_names::{abbreviations, may_be_abbreviation},
};

/// A name such as `init` or `init [parser.c]`, or a pattern: a glob such as `parse_*`, or a name
/// as a table has shortened it.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    text: String,
    /// Without the qualifier.
    name: String,
    qualifier: Option<String>,
    is_pattern: bool,
    glob: Option<glob::Pattern>,
}

impl Query {
    /// `text` as a name, whatever characters it has.
    pub(crate) fn name(text: &str) -> Self {
        let parts = text.strip_suffix(']').and_then(|rest| rest.rsplit_once(" ["));
        let parts = parts.filter(|(_, it)| !it.is_empty() && !it.starts_with("clone "));
        Self {
            text: text.into(),
            name: parts.map_or(text, |(name, _)| name).into(),
            qualifier: parts.map(|(_, qualifier)| qualifier.into()),
            is_pattern: false,
            glob: None,
        }
    }

    /// `text` as a pattern, if it can be one. That too may have a qualifier.
    pub(crate) fn pattern(text: &str) -> Option<Self> {
        let query = Self::name(text);
        // Names have no folders for `**` to stand for.
        let mut pattern = Vec::from_iter(query.name.chars());
        pattern.dedup_by(|a, b| (*a, *b) == ('*', '*'));
        let glob = glob::Pattern::new(&String::from_iter(pattern)).ok();
        let glob = glob.filter(|_| query.name.contains(['*', '?', '[']));
        let is_pattern = glob.is_some() || may_be_abbreviation(&query.name);
        is_pattern.then_some(Self { is_pattern, glob, ..query })
    }

    /// As the user wrote it.
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn is_pattern(&self) -> bool {
        self.is_pattern
    }

    pub(crate) fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// The text without its qualifier.
    pub(crate) fn plain_name(&self) -> &str {
        &self.name
    }

    /// Whether it means a function that goes by `name` alone.
    pub(crate) fn matches(&self, name: &str) -> bool {
        // A stub's call goes on to its function, so `write*` must not count both.
        let is_stub = name.ends_with("@plt") && !self.name.contains('@');
        let fits = |form: &str| {
            self.name == form || self.glob.as_ref().is_some_and(|it| !is_stub && it.matches(form))
        };
        self.text == name
            || self.is_pattern && (fits(name) || abbreviations(name).any(|it| fits(&it)))
    }

    /// Whether `function` fits the qualifier, if there is one.
    pub(crate) fn admits(&self, function: &Function) -> bool {
        self.qualifier.as_ref().is_none_or(|it| function.qualifiers().contains(it))
    }
}
