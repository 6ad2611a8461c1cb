//! Comparing the functions of two recordings, which may be of different builds.
//!
//! First the [files] are paired, and then the functions of each pair by the names that their
//! programmer gave them. Functions that cannot be told apart on both sides are added up, so that no
//! change is made up.

mod files;

use crate::analysis::{
    functions::{Functions, NO_SYMBOL},
    inclusive::Figures,
    profile::{Function, Profile},
};
use files::FilePair;
use libipt_recording::{CodeFile, symbols::original_name};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// What ran in one recording.
pub(crate) struct Side {
    /// By path.
    files: BTreeMap<String, File>,
}

#[derive(Default)]
struct File {
    code: Option<Arc<CodeFile>>,
    functions: Vec<(Function, Figures)>,
}

/// What a function did in one recording, without its callees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Own {
    pub(crate) instructions: u64,
    pub(crate) time: u64,
    pub(crate) calls: u64,
}

/// A function in both recordings.
#[derive(Clone, Debug, Default)]
pub(crate) struct Change {
    /// As the second recording has it, if it ran there.
    pub(crate) function: Function,
    /// Before and after. `None` where it did not run.
    sides: [Option<Own>; 2],
}

pub(crate) struct Comparison {
    /// The largest change of instructions comes first.
    pub(crate) changes: Vec<Change>,
    /// The files of different builds whose functions without a symbol were added up.
    pub(crate) stripped: BTreeSet<String>,
}

impl Side {
    pub(crate) fn new(profile: &Profile, functions: &Functions) -> Self {
        let mut files = BTreeMap::<_, File>::new();
        for (function, figures) in profile.functions() {
            if figures.own.instructions != 0 || figures.calls != 0 {
                let file = files.entry(function.file.clone()).or_default();
                file.functions.push((function.clone(), figures));
            }
        }
        for code in functions.files() {
            files.entry(code.name().into()).and_modify(|file| file.code = Some(Arc::clone(code)));
        }
        Self { files }
    }
}

impl Own {
    pub(crate) fn add(&mut self, other: Self) {
        self.instructions += other.instructions;
        self.time = self.time.saturating_add(other.time);
        self.calls += other.calls;
    }
}

impl Change {
    /// Before and after.
    pub(crate) fn figures(&self) -> [Own; 2] {
        self.sides.map(Option::unwrap_or_default)
    }

    /// The one side on which it ran, unless it ran on both.
    fn only_side(&self) -> Option<usize> {
        self.sides.iter().position(Option::is_none).map(|other| 1 - other)
    }

    fn add(&mut self, other: Self) {
        if self.sides[1].is_none() && (other.sides[1].is_some() || self.sides[0].is_none()) {
            self.function = other.function;
        }
        for (sum, own) in self.sides.iter_mut().zip(other.sides) {
            own.inspect(|&own| sum.get_or_insert_default().add(own));
        }
    }

    fn sum(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut sum = Self::default();
        parts.into_iter().for_each(|part| sum.add(part));
        sum
    }
}

pub(crate) fn compare(sides: [&Side; 2]) -> Comparison {
    let mut stripped = BTreeSet::new();
    let pairs = files::pair(sides);
    let changes = pairs.iter().flat_map(|pair| compare_files(pair, &mut stripped)).collect();
    let mut changes = join_moved(changes);
    changes.sort_by_cached_key(|change| {
        let [before, after] = change.figures();
        let sizes = [
            before.instructions.abs_diff(after.instructions),
            before.calls.abs_diff(after.calls),
            after.instructions,
        ];
        (Reverse(sizes), change.function.clone())
    });
    Comparison { changes, stripped }
}

/// Whether it is named after its address, which differs from run to run.
fn is_nameless(function: &Function) -> bool {
    function.name.starts_with("0x") || function.name == NO_SYMBOL
}

/// What tells a static function from its namesakes. Rust's symbol table has the name of a codegen
/// unit there, which says nothing across builds.
fn source_of(function: &Function) -> Option<&str> {
    let has_extension = |name: &&str| {
        name.rsplit_once('.').is_some_and(|(_, it)| it.starts_with(|it: char| it.is_alphabetic()))
    };
    function.source().filter(has_extension)
}

/// One function of one side.
struct Part<'a> {
    change: Change,
    source: Option<&'a str>,
    /// It is a compiler's copy, which is local to its source file even if the original is not.
    is_copy: bool,
}

fn compare_files(pair: &FilePair<'_>, stripped: &mut BTreeSet<String>) -> Vec<Change> {
    let all = || {
        let files = pair.files.iter().enumerate().filter_map(|(side, it)| Some((side, (*it)?)));
        files.flat_map(|(side, file)| file.functions.iter().map(move |it| (side, &it.0, it.1)))
    };
    // In one build, an address stands for a function, even if only one side has its symbol.
    let mut by_address = FxHashMap::default();
    for (_, function, _) in all().filter(|_| pair.is_one_build) {
        let known = function.address.map(|address| by_address.entry(address).or_insert(function));
        known.into_iter().filter(|it| is_nameless(it)).for_each(|it| *it = function);
    }
    let is_in_both = pair.files.iter().all(Option::is_some);
    let mut sources = [FxHashSet::default(), FxHashSet::default()];
    let mut by_name = BTreeMap::<_, Vec<Part<'_>>>::new();
    for (side, ran, Figures { own, calls, .. }) in all() {
        let known = ran.address.and_then(|address| by_address.get(&address).copied());
        let named = known.unwrap_or(ran);
        let file = ran.file.clone();
        let function = if is_nameless(named) && known.is_none() && is_in_both {
            stripped.extend(named.address.map(|_| file.clone()));
            Function { name: NO_SYMBOL.into(), file, ..Function::default() }
        } else {
            Function { name: original_name(&named.name).into(), file, ..named.clone() }
        };
        let mut sides = [None; 2];
        sides[side] = Some(Own { instructions: own.instructions, time: own.time, calls });
        let (source, is_copy) = (source_of(named), function.name != named.name);
        sources[side].extend(source);
        // Two processes may have had different functions at the address that names one.
        let key = (function.name.clone(), function.address.filter(|_| is_nameless(&function)));
        let change = Change { function, sides };
        by_name.entry(key).or_default().push(Part { change, source, is_copy });
    }
    by_name.into_values().flat_map(|parts| compare_namesakes(parts, &sources)).collect()
}

/// `parts` have one name and one pair of files, in which each side has run code of these `sources`.
fn compare_namesakes(mut parts: Vec<Part<'_>>, sources: &[FxHashSet<&str>; 2]) -> Vec<Change> {
    // A row is described by an original, if one ran.
    parts.sort_by_key(|part| part.is_copy);
    let originals = FxHashSet::from_iter(parts.iter().filter(|it| !it.is_copy).map(|it| it.source));
    let mut by_source = BTreeMap::<_, Change>::new();
    for Part { change, source, .. } in parts {
        let is_of_global = !originals.contains(&source) && originals.contains(&None);
        by_source.entry(source.filter(|_| !is_of_global)).or_default().add(change);
    }
    // The rest may be in a source file that was renamed, or may have become static or global. But a
    // source file that both sides have is the same one, and its function ran on one side alone.
    let (loose, mut changes): (Vec<_>, Vec<_>) =
        by_source.into_iter().partition(|(_, change)| change.only_side().is_some());
    let has_global = loose.iter().any(|(source, _)| source.is_none());
    let (loose, settled): (Vec<_>, Vec<_>) = loose.into_iter().partition(|(source, _)| {
        has_global || !sources.iter().all(|it| source.is_some_and(|source| it.contains(source)))
    });
    changes.extend(settled);
    if [0, 1].iter().all(|&side| loose.iter().any(|it| it.1.only_side() == Some(side))) {
        changes.push((None, Change::sum(loose.into_iter().map(|it| it.1))));
    } else {
        changes.extend(loose);
    }
    changes.into_iter().map(|(_, change)| change).collect()
}

/// Joins a function that is gone from one file with the only one of its name that is new in another,
/// as when a library is now linked statically.
fn join_moved(changes: Vec<Change>) -> Vec<Change> {
    let (loose, mut changes): (Vec<_>, Vec<_>) =
        changes.into_iter().partition(|it| it.only_side().is_some() && !is_nameless(&it.function));
    let mut by_name = BTreeMap::<_, Vec<Change>>::new();
    loose.into_iter().for_each(|it| by_name.entry(it.function.name.clone()).or_default().push(it));
    for namesakes in by_name.into_values() {
        let has_moved = matches!(&namesakes[..], [a, b] if a.only_side() != b.only_side()
            && a.function.file != b.function.file
            && (source_of(&a.function).zip(source_of(&b.function))).is_none_or(|(a, b)| a == b));
        if has_moved {
            changes.push(Change::sum(namesakes));
        } else {
            changes.extend(namesakes);
        }
    }
    changes
}
