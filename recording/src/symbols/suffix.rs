//! The suffixes that compilers put after a function's name, such as in `parse.isra.0.cold`.

/// Each of these, and each number, is one suffix. A dot before anything else is part of the name,
/// as in Go's `main.work` and Rust's `core..fmt..Debug`.
const WORDS: [&[u8]; 20] = [
    // Pieces.
    b"cold",
    b"eh",
    b"__part",
    b"part",
    // Copies that are specialised for their callers.
    b"argelim",
    b"argprom",
    b"clone",
    b"constprop",
    b"isra",
    b"simdclone",
    b"specialized",
    // What makes a local name unique across source files.
    b"__uniq",
    b"llvm",
    b"localalias",
    b"lto_priv",
    // A loop that runs on other threads.
    b"_loopfn",
    b"_omp_fn",
    // Functions that are chosen at load time, and the body behind Clang's jump table.
    b"ifunc",
    b"resolver",
    b"cfi",
];

/// How a compiler came to move some of a function's code elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Piece {
    /// Code that seldom runs. Only its function leads to it.
    Cold,
    /// All but the first tests. Callers that have inlined those call it themselves.
    Part,
}

/// `name` without its last suffix, and that suffix.
fn split_last(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let dot = memchr::memrchr(b'.', name).filter(|&dot| dot != 0)?;
    let suffix = &name[dot + 1..];
    (is_number(suffix) || WORDS.contains(&suffix)).then_some((&name[..dot], suffix))
}

fn is_number(suffix: &[u8]) -> bool {
    !suffix.is_empty() && suffix.iter().all(u8::is_ascii_digit)
}

/// `name` without any suffix.
pub(super) fn stem(mut name: &[u8]) -> &[u8] {
    while let Some((rest, _)) = split_last(name) {
        name = rest;
    }
    name
}

/// The demangled `name` of a piece or a specialised copy of a function, without what the compiler
/// added: `parse` for `parse.isra.0`, and `parse(int)` for `parse(int) [clone .cold]`.
pub fn original_name(name: &str) -> &str {
    /// These stand for code that is not the function's own.
    const OTHER_CODE: [&str; 4] = ["._loopfn", "._omp_fn", ".ifunc", ".resolver"];
    let end = name.find(" [clone .").unwrap_or_else(|| stem(name.as_bytes()).len());
    let (original, added) = name.split_at(end);
    // Go numbers its closures, and nothing else tells them apart.
    let is_numbered = added.bytes().all(|byte| byte == b'.' || byte.is_ascii_digit());
    let is_other = OTHER_CODE.iter().any(|it| added.contains(it));
    if is_other || is_numbered && original.contains('.') { name } else { original }
}

fn suffixes(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name[stem(name).len()..].split(|&byte| byte == b'.').skip(1)
}

fn piece_of_suffix(suffix: &[u8]) -> Option<Piece> {
    match suffix {
        b"cold" | b"eh" | b"__part" => Some(Piece::Cold),
        b"part" => Some(Piece::Part),
        _ => None,
    }
}

/// What kind of piece `name` stands for, if any. The cold code of a part is cold.
pub(super) fn piece(name: &[u8]) -> Option<Piece> {
    // GCC numbers its parts, so this is a function like Go's `main.part`.
    if name.ends_with(b".part") {
        return None;
    }
    suffixes(name).filter_map(piece_of_suffix).min_by_key(|&piece| piece != Piece::Cold)
}

/// `name` without the suffixes that make it the given kind of `piece`, nor their numbers.
pub(super) fn without(piece: Piece, name: &[u8]) -> Vec<u8> {
    let mut rest = stem(name).to_vec();
    let mut is_dropping = false;
    for suffix in suffixes(name) {
        if !is_number(suffix) {
            is_dropping = piece_of_suffix(suffix) == Some(piece);
        }
        if !is_dropping {
            rest.push(b'.');
            rest.extend(suffix);
        }
    }
    rest
}

/// Whether `name` is that of the function which picks one of a set of target clones.
pub(super) fn is_resolver(name: &[u8]) -> bool {
    suffixes(name).any(|suffix| suffix == b"resolver")
}
