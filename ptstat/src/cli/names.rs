//! Shortening C++ and Rust names for tables, so that different functions still read differently.

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;

/// A name of up to this many bytes is never shortened.
const SHORT: usize = 40;
/// No name is shown longer than this, but for its tag.
const LONGEST: usize = 100;

/// The names in one answer, and how each is shown.
#[derive(Debug, Default)]
pub(crate) struct Names {
    keeps_whole: bool,
    /// By whole name. `None` until it is first shown.
    shown: FxHashMap<String, Option<String>>,
    /// How many names have each [form](forms).
    claims: FxHashMap<String, usize>,
    in_use: FxHashSet<String>,
}

impl Names {
    pub(crate) fn new(keeps_whole: bool) -> Self {
        Self { keeps_whole, ..Self::default() }
    }

    /// Says that `name` will be shown, so that no other gets a form which fits it too.
    pub(crate) fn expect(&mut self, name: &str) {
        if !self.keeps_whole && !self.shown.contains_key(name) {
            self.shown.insert(name.into(), None);
            forms(name).into_iter().for_each(|form| *self.claims.entry(form).or_default() += 1);
        }
    }

    /// The shortest form of `name` that fits no other name so far. It never changes afterwards.
    pub(crate) fn show(&mut self, name: &str) -> String {
        if self.keeps_whole {
            return name.into();
        }
        if let Some(Some(shown)) = self.shown.get(name) {
            return shown.clone();
        }
        self.expect(name);
        let forms = forms(name);
        let tagged = format!("{} #{:04x}", forms[0], FxBuildHasher.hash_one(name) as u16);
        let own = forms.into_iter().filter(|form| form == name || self.claims[form] == 1);
        let shown = own.chain([tagged]).find(|form| !self.in_use.contains(form));
        let shown = shown.unwrap_or_else(|| name.into());
        self.in_use.insert(shown.clone());
        self.shown.insert(name.into(), Some(shown.clone()));
        shown
    }
}

/// The different ways to show `name`, the shortest first. There is at least one.
fn forms(name: &str) -> Vec<String> {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn in_one_table<const N: usize>(whole: [&str; N]) -> [String; N] {
        let mut names = Names::default();
        whole.iter().for_each(|name| names.expect(name));
        whole.map(|name| names.show(name))
    }

    #[test]
    fn a_name_loses_its_parameters_and_generic_arguments() {
        for (whole, short) in [
            ("Shape::area(int) const", "Shape::area(int) const"),
            (
                "std::vector<int, std::allocator<int> >::push_back(int const&)",
                "std::vector<...>::push_back",
            ),
            (
                "(anonymous namespace)::name[abi:cxx11](char const*) const [clone .isra.0]",
                "{anon}::name [clone .isra.0]",
            ),
            (
                "run(std::function<void (int)>)::{lambda(int, long)#1}::operator()(int, long) const",
                "run::{lambda#1}::operator()",
            ),
            (
                "std::operator<< <std::char_traits<char> >(std::ostream&, char const*)@plt",
                "std::operator<< <...>@plt",
            ),
            ("geometry::Point::operator+=(geometry::Point const&)", "geometry::Point::operator+="),
            (
                "std::unique_ptr<Node, Deleter>::operator->() const",
                "std::unique_ptr<...>::operator->",
            ),
            ("<alloc::vec::Vec<T,A> as core::ops::drop::Drop>::drop", "<Vec<...> as Drop>::drop"),
            (
                "core::fmt::num::<impl core::fmt::Display for u64>::fmt",
                "core::fmt::num::<impl Display for u64>::fmt",
            ),
            (
                "std::rt::lang_start::<fn(u8) -> core::result::Result<(), ()>>::{{closure}}",
                "std::rt::lang_start::<...>::{{closure}}",
            ),
            (
                "github.com/some/module/server.(*Pool).Get",
                "github.com/some/module/server.(*Pool).Get",
            ),
            (
                "brackets that do not match (stay as they <are",
                "brackets that do not match (stay as they <are",
            ),
        ] {
            assert_eq!(in_one_table([whole]), [short]);
        }
    }

    #[test]
    fn a_name_keeps_what_tells_it_from_the_others() {
        let whole = [
            "std::vector<int, std::allocator<int> >::push_back(int const&)",
            "std::vector<int, std::allocator<int> >::push_back(int&&)",
            "std::vector<long, std::allocator<long> >::push_back(long&&)",
            "parse(std::basic_string_view<char, std::char_traits<char> >)",
            "parse",
        ];
        let short = [
            "std::vector<...>::push_back(int const&)",
            "std::vector<...>::push_back(int&&)",
            "std::vector<...>::push_back(long&&)",
            "parse(basic_string_view<...>)",
            "parse",
        ];
        assert_eq!(in_one_table(whole), short);

        // One by one, as in a listing, the first has taken the shortest form.
        let mut names = Names::default();
        let shown = whole.map(|name| names.show(name));
        assert_eq!(FxHashSet::from_iter(&shown).len(), whole.len(), "{shown:?}");
        assert_eq!(whole.map(|name| names.show(name)), shown);
    }

    #[test]
    fn names_that_differ_only_deep_inside_get_tags() {
        let deep = |leaf| format!("sort<{}{leaf}{}>(int)", "box<".repeat(50), ">".repeat(50));
        let long = |middle| format!("{0}{middle}{0}", "é".repeat(200));
        for [a, b] in [[deep("a"), deep("b")], [long("a"), long("b")]] {
            let [a, b] = in_one_table([&a, &b]);
            assert!(a != b && a.contains(" #") && a.chars().count() <= LONGEST, "{a}, {b}");
        }
    }
}
