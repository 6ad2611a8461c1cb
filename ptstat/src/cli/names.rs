//! Choosing a short form for each name in a table, so that different functions still read differently.

use crate::analysis::short_names::{forms, forms_and_tagged};
use rustc_hash::{FxHashMap, FxHashSet};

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
        let (forms, tagged) = forms_and_tagged(name);
        let own = forms.into_iter().filter(|form| form == name || self.claims[form] == 1);
        let shown = own.chain([tagged]).find(|form| !self.in_use.contains(form));
        let shown = shown.unwrap_or_else(|| name.into());
        self.in_use.insert(shown.clone());
        self.shown.insert(name.into(), Some(shown.clone()));
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::short_names::LONGEST;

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
