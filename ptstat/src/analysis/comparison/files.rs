//! Which program or library of one recording stands for which of the other.

use super::{File, Side, is_nameless};
use crate::analysis::file_names::{file_name, is_program, library_stem};
use libipt_recording::symbols::original_name;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{cmp::Reverse, collections::BTreeMap};

/// A name that more files than this have, such as `_init`, says nothing about any of them.
const MOST_HOLDERS: usize = 16;

pub(super) struct FilePair<'a> {
    /// Before and after. At least one is there.
    pub(super) files: [Option<&'a File>; 2],
    /// Both have the same code at the same addresses.
    pub(super) is_one_build: bool,
}

/// The files of each side that have no partner yet, by path.
type Loose<'a> = [BTreeMap<&'a str, &'a File>; 2];

/// Proposes pairs of paths, the best first.
type Rule = for<'a> fn(&Loose<'a>) -> Vec<[&'a str; 2]>;

/// Every file of both `sides`, each in one pair.
pub(super) fn pair(sides: [&Side; 2]) -> Vec<FilePair<'_>> {
    let mut loose = sides.map(|it| it.files.iter().map(|(path, it)| (path.as_str(), it)).collect());
    let rules: [Rule; 6] = [
        |loose| with_same(loose, |path, _| Some(path.as_bytes())),
        |loose| with_same(loose, |_, file| Some(file.code.as_ref()?.build_id()?.as_bytes())),
        |loose| with_same(loose, |path, _| Some(file_name(path).as_bytes())),
        |loose| with_same(loose, |path, _| library_stem(path).map(str::as_bytes)),
        with_common_names,
        // A stripped program that was renamed. Two libraries may just be different ones.
        |loose| with_same(loose, |path, _| is_program(path).then_some(&[])),
    ];
    let mut pairs = Vec::new();
    for rule in rules {
        for paths in rule(&loose) {
            if loose.iter().zip(paths).all(|(files, path)| files.contains_key(path)) {
                let files = [0, 1].map(|side| loose[side].remove(paths[side]));
                pairs.push(FilePair { files, is_one_build: is_one_build(files) == Some(true) });
            }
        }
    }
    let [gone, new] = loose.map(BTreeMap::into_values);
    let alone = gone.map(|it| [Some(it), None]).chain(new.map(|it| [None, Some(it)]));
    pairs.extend(alone.map(|files| FilePair { files, is_one_build: false }));
    pairs
}

fn is_one_build(files: [Option<&File>; 2]) -> Option<bool> {
    let (a, b) = (files[0]?.code.as_ref()?, files[1]?.code.as_ref()?);
    Some(match a.build_id().zip(b.build_id()) {
        Some((a, b)) => a.as_bytes() == b.as_bytes(),
        None => a.bytes()?[..] == b.bytes()?[..],
    })
}

/// The files whose `key` is that of exactly one on each side.
fn with_same<'a>(
    loose: &Loose<'a>,
    key: impl Fn(&'a str, &'a File) -> Option<&'a [u8]>,
) -> Vec<[&'a str; 2]> {
    let mut by_key = BTreeMap::<_, [Vec<&str>; 2]>::new();
    for (side, files) in loose.iter().enumerate() {
        for (&path, file) in files {
            key(path, file).inspect(|&key| by_key.entry(key).or_default()[side].push(path));
        }
    }
    let unique = by_key.into_values().filter(|paths| paths.iter().all(|it| it.len() == 1));
    unique.map(|paths| paths.map(|it| it[0])).collect()
}

/// The files that ran functions of the same names, those with the most first.
fn with_common_names<'a>(loose: &Loose<'a>) -> Vec<[&'a str; 2]> {
    let mut holders = FxHashMap::<_, [Vec<&str>; 2]>::default();
    for (side, files) in loose.iter().enumerate() {
        for (&path, file) in files {
            let named = file.functions.iter().filter(|(function, _)| !is_nameless(function));
            for name in FxHashSet::from_iter(named.map(|it| original_name(&it.0.name))) {
                holders.entry(name).or_default()[side].push(path);
            }
        }
    }
    let mut common = BTreeMap::<_, usize>::new();
    for [before, after] in holders.into_values() {
        if before.len() + after.len() <= MOST_HOLDERS {
            let pairs = before.iter().flat_map(|&a| after.iter().map(move |&b| [a, b]));
            pairs.for_each(|paths| *common.entry(paths).or_default() += 1);
        }
    }
    // A program that now holds its C library is still the program.
    let mut pairs =
        Vec::from_iter(common.into_iter().filter(|([a, b], _)| is_program(a) == is_program(b)));
    pairs.sort_by_key(|&(_, count)| Reverse(count));
    pairs.into_iter().map(|(paths, _)| paths).collect()
}
