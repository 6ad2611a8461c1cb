//! The shorter ways to write a C++ or Rust name, which tables show and `--function` takes.

use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// A name of up to this many bytes is never shortened.
const SHORT: usize = 40;
/// No name is shown longer than this, but for its tag.
pub(crate) const LONGEST: usize = 100;

/// The different ways to show `name`, the shortest first. There is at least one.
pub(crate) fn forms(name: &str) -> Vec<String> {
    if name.len() <= SHORT {
        return vec![name.into()];
    }
    let details = [(0, false), (0, true), (1, false), (1, true), (2, false), (2, true)];
    let mut forms: Vec<String> = details
        .iter()
        .filter_map(|&(depth, parameters)| abridge(name, depth, parameters))
        .collect();
    forms.push(name.into());
    forms.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    forms.dedup();
    let shortest = without_middle(&forms[0]);
    forms.retain(|form| form.len() <= LONGEST);
    if forms.is_empty() { vec![shortest] } else { forms }
}

/// The [`forms`] of `name`, and the shortest with a tag that tells it from others of that form.
pub(crate) fn forms_and_tagged(name: &str) -> (Vec<String>, String) {
    let forms = forms(name);
    let tagged = format!("{} #{:04x}", forms[0], FxBuildHasher.hash_one(name) as u16);
    (forms, tagged)
}

/// All that a table may show for `name`, and its barest form even if it is short.
pub(crate) fn abbreviations(name: &str) -> impl Iterator<Item = String> {
    let (forms, tagged) = forms_and_tagged(name);
    forms.into_iter().chain([tagged]).chain(abridge(name, 0, false))
}

/// Whether `text` has any of the marks that shortening leaves.
pub(crate) fn may_be_abbreviation(text: &str) -> bool {
    text.contains(['<', '(', '{', '#']) || text.contains("...")
}

/// The end of a path says the most, so more of that is kept.
fn without_middle(name: &str) -> String {
    let characters: Vec<char> = name.chars().collect();
    if characters.len() <= LONGEST {
        return name.into();
    }
    let (start, end) = (&characters[..LONGEST / 4], &characters[characters.len() - LONGEST / 2..]);
    format!("{}...{}", String::from_iter(start), String::from_iter(end))
}

/// What a bracket opens.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Group {
    /// `<int>` after a name.
    Arguments,
    /// `(int)` after a name.
    Parameters,
    /// Rust's `<T as Trait>`, a tuple and the like.
    Other,
}

/// `name` with generic arguments to this `depth`, and with or without its `parameters`. Types in
/// brackets lose their namespaces. `None` if the brackets do not match.
fn abridge(name: &str, depth: usize, parameters: bool) -> Option<String> {
    let mut text = String::new();
    // Each with the length of `text` before its bracket.
    let mut open: Vec<(Group, usize)> = Vec::new();
    let mut argument_depth = 0;
    let mut follows_name = false;
    let name = name.replace("(anonymous namespace)", "{anon}");
    let mut rest = name.as_str();
    while !rest.is_empty() {
        let token = first_token(rest);
        rest = &rest[token.len()..];
        match token {
            "<" | "(" => {
                let is_turbofish = text.ends_with("::") && !rest.starts_with("impl ");
                let group = match token {
                    "<" if follows_name || is_turbofish => Group::Arguments,
                    "(" if follows_name => Group::Parameters,
                    _ => Group::Other,
                };
                argument_depth += usize::from(group == Group::Arguments);
                open.push((group, text.len()));
                text += token;
            }
            ">" | ")" => {
                let (group, start) = open.pop()?;
                text += token;
                if group == Group::Arguments && argument_depth > depth {
                    text.replace_range(start.., "<...>");
                } else if group == Group::Parameters && !parameters {
                    text.truncate(start);
                    rest = rest.strip_prefix(" const").unwrap_or(rest);
                }
                argument_depth -= usize::from(group == Group::Arguments);
            }
            "[" if rest.starts_with("abi:") => {
                rest = rest.split_once(']')?.1;
                continue;
            }
            _ if !open.is_empty() && token.starts_with(is_in_word) && rest.starts_with("::") => {
                rest = &rest["::".len()..];
            }
            _ => text += token,
        }
        // C++ writes `operator< <int>`.
        follows_name = token.starts_with(is_in_word) && !rest.starts_with("::")
            || token == ">"
            || token == " " && text.ends_with("< ");
    }
    open.is_empty().then_some(text)
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The word, operator or single character that `text` starts with.
fn first_token(text: &str) -> &str {
    /// Those that hold a bracket, or that no letter ends; the longer first.
    const OPERATORS: [&str; 13] =
        ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "[]", "<", ">"];
    let word = text.find(|character| !is_in_word(character)).unwrap_or(text.len());
    let after = &text[word..];
    let length = match &text[..word] {
        "operator" => match OPERATORS.iter().find(|symbol| after.starts_with(**symbol)) {
            Some(symbol) => word + symbol.len(),
            None => text.len() - after.trim_start_matches(|it| "+-*/%^&|~!=,".contains(it)).len(),
        },
        "" if text.starts_with("->") => 2,
        "" => text.chars().next().map_or(0, char::len_utf8),
        _ => word,
    };
    &text[..length]
}
