//! Telling functions of one name apart where only a name is shown: `init [parser.c]`.

use crate::analysis::profile::{Function, Profile};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// A label for each function of `profile`.
///
/// It is more than the name if the function's file has another of that name, or if its caller
/// calls another. The `main` of two programs, or their `_start`, stay one name.
pub(crate) fn of_profile(profile: &Profile) -> Vec<String> {
    let functions = &profile.functions;
    let mut ambiguous = namesakes_in_one_file(functions);
    let mut by_name = HashMap::<_, usize>::new();
    let has_address = functions.iter().filter(|function| function.address.is_some());
    has_address.for_each(|function| *by_name.entry(&function.name).or_default() += 1);
    let has_namesake: Vec<_> = functions
        .iter()
        .map(|it| it.address.is_some() && by_name.get(&it.name).is_some_and(|&count| count > 1))
        .collect();

    for tree in &profile.trees {
        let mut callees = HashMap::new();
        for node in tree.nodes.iter().filter(|node| has_namesake[node.function]) {
            let function = &functions[node.function];
            if let Some(caller) = node.parent
                && let Some(other) = callees.insert((caller, &function.name), function)
            {
                ambiguous.extend([function, other]);
            }
        }
    }
    let labels = labels(ambiguous);
    functions.iter().map(|it| labels.get(it).unwrap_or(&it.name).clone()).collect()
}

/// The labels of those `functions` that need one in a table, which also shows their files.
#[cfg(feature = "cli")]
pub(crate) fn in_table<'a>(
    functions: impl IntoIterator<Item = &'a Function>,
) -> HashMap<&'a Function, String> {
    labels(namesakes_in_one_file(functions))
}

/// Labels for functions that come one by one. The first of a name in a file keeps that name.
#[derive(Default)]
pub(crate) struct Labeller {
    /// By file, and by whether they are inlined: such a function may have run out of line too.
    taken: HashSet<(String, bool, String)>,
}

impl Labeller {
    pub(crate) fn label(&mut self, function: &Function) -> String {
        let qualified = function.qualifiers().into_iter().filter(|it| it != function.file_name());
        let qualified = qualified.map(|qualifier| label(function, &qualifier));
        let mut labels = [function.name.clone()].into_iter().chain(qualified);
        let is_inlined = function.address.is_none();
        let is_new =
            |label: &String| self.taken.insert((function.file.clone(), is_inlined, label.clone()));
        let found = can_be_qualified(function).then(|| labels.find(is_new)).flatten();
        found.unwrap_or_else(|| function.name.clone())
    }
}

/// An inlined function has a source and no address. Stubs and generated code have neither.
fn can_be_qualified(function: &Function) -> bool {
    function.address.is_some() || function.source.is_some()
}

fn namesakes_in_one_file<'a>(
    functions: impl IntoIterator<Item = &'a Function>,
) -> BTreeSet<&'a Function> {
    let mut first = HashMap::new();
    let mut namesakes = BTreeSet::new();
    for function in functions.into_iter().filter(|it| can_be_qualified(it)) {
        let other = *first.entry((&function.name, &function.file)).or_insert(function);
        if other != function {
            namesakes.extend([function, other]);
        }
    }
    namesakes
}

/// Each gets the first of its qualifiers that no other of its name has.
fn labels(ambiguous: BTreeSet<&Function>) -> HashMap<&Function, String> {
    let mut uses = BTreeMap::<_, usize>::new();
    for function in &ambiguous {
        for qualifier in function.qualifiers() {
            *uses.entry((&function.name, qualifier)).or_default() += 1;
        }
    }
    let labelled = |function: &Function| {
        let mut qualifiers = function.qualifiers().into_iter();
        let unique = qualifiers.find(|it| uses[&(&function.name, it.clone())] == 1);
        unique.map_or_else(|| function.name.clone(), |qualifier| label(function, &qualifier))
    };
    ambiguous.iter().map(|&function| (function, labelled(function))).collect()
}

fn label(function: &Function, qualifier: &str) -> String {
    format!("{} [{qualifier}]", function.name)
}
