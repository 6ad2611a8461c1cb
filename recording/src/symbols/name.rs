//! Symbol names: found, demangled and escaped only when they are asked for.

use super::suffix;
use crate::{fields::until_nul, text::printable};
use cpp_demangle::DemangleOptions;
use libipt::Bytes;
use std::{
    fmt::{self, Write},
    sync::OnceLock,
};

/// Longer names are cut, and those that would grow longer stay mangled: a short mangled name can
/// stand for an enormous one.
pub(super) const MAX_LENGTH: usize = 16 << 10;

#[derive(Clone, Debug)]
pub(super) struct Name {
    /// Starts with the name, and may go on after its terminator.
    text: Bytes,
    role: Role,
    readable: OnceLock<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Function,
    /// A function that was generated at run time. Its name has no version.
    Generated,
    /// A stub that leads to the named function.
    Stub,
    /// The code that stubs share, named after its section.
    StubSection,
}

impl Name {
    pub(super) fn new(text: Bytes) -> Self {
        Self { text: text.slice(..MAX_LENGTH), role: Role::Function, readable: OnceLock::new() }
    }

    pub(super) fn copied(name: &[u8]) -> Self {
        Self::new(name[..name.len().min(MAX_LENGTH)].into())
    }

    pub(super) fn of_generated(name: Bytes) -> Self {
        Self { role: Role::Generated, ..Self::new(name) }
    }

    pub(super) fn of_stub_section(name: &str) -> Self {
        Self { role: Role::StubSection, ..Self::new(name.as_bytes().into()) }
    }

    /// The name of a stub that leads to this function.
    pub(super) fn stub(&self) -> Self {
        Self { role: Role::Stub, ..Self::new(self.text.clone()) }
    }

    /// For a stub: the name of the function that it leads to.
    pub(super) fn target(&self) -> Option<Self> {
        (self.role == Role::Stub).then(|| Self::new(self.text.clone()))
    }

    /// Whether a compiler and a linker made the function: it is no stub, and was not generated.
    pub(super) fn is_linked(&self) -> bool {
        self.role == Role::Function
    }

    pub(super) fn is_piece(&self) -> bool {
        self.is_linked() && suffix::piece(self.raw()).is_some()
    }

    pub(super) fn is_mangled(&self) -> bool {
        is_mangled(&self.text)
    }

    pub(super) fn is_stub(&self) -> bool {
        matches!(self.role, Role::Stub | Role::StubSection)
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self.text.first(), None | Some(0 | b'@'))
    }

    /// The name as linked, without a version such as `@@GLIBC_2.14`.
    pub(super) fn raw(&self) -> &[u8] {
        let end = memchr::memchr2(0, b'@', &self.text).unwrap_or(self.text.len());
        if self.text.get(end) != Some(&b'@') {
            return &self.text[..end];
        }
        // In the files of `perf inject --jit`, a name can be like `f /node_modules/@scope/f.js`.
        let whole = until_nul(&self.text);
        let is_linked =
            self.role != Role::Generated && memchr::memchr2(b' ', b'/', whole).is_none();
        if is_linked { &whole[..end] } else { whole }
    }

    pub(super) fn readable(&self) -> &str {
        self.readable.get_or_init(|| {
            let name = render(self.raw(), DemangleOptions::new());
            if self.role == Role::Stub { name + "@plt" } else { name }.into()
        })
    }

    /// Whether `wanted` is this name in full, mangled or not.
    pub(super) fn is_exactly(&self, wanted: &str) -> bool {
        self.readable() == wanted || !self.is_stub() && self.raw() == wanted.as_bytes()
    }

    /// Whether `wanted` is this name, or what a programmer would write for it.
    pub(super) fn matches(&self, wanted: &str) -> bool {
        self.is_exactly(wanted)
            || match self.role {
                Role::Stub => wanted.strip_suffix("@plt").is_some_and(|it| spells(self.raw(), it)),
                // No dot is part of a C++ name, so any suffix is a compiler's.
                _ => {
                    spells(suffix::stem(self.raw()), wanted)
                        || self.is_mangled() && self.is_clone_of(wanted)
                }
            }
    }

    /// Ways to write it that a pattern may be meant for.
    pub(super) fn spellings(&self) -> Vec<String> {
        let mut all = vec![self.readable().into()];
        if !self.is_stub() {
            let short = render(suffix::stem(self.raw()), DemangleOptions::new().no_params());
            all.extend([without_arguments(&short).into(), short]);
        }
        all
    }

    /// Whether this is a name like `wanted.avx2`, whatever follows the dot.
    pub(super) fn is_clone_of(&self, wanted: &str) -> bool {
        let raw = self.raw();
        self.is_linked() && memchr::memchr(b'.', raw).is_some_and(|dot| spells(&raw[..dot], wanted))
    }
}

/// Whether `wanted` is a way to write the symbol `raw`.
fn spells(raw: &[u8], wanted: &str) -> bool {
    if raw == wanted.as_bytes() {
        return true;
    }
    let full = render(raw, DemangleOptions::new());
    if full == wanted {
        return true;
    }
    if is_ocaml(raw) {
        // The compiler numbers each definition.
        return full.trim_end_matches(|it: char| it.is_ascii_digit()).strip_suffix('_')
            == Some(wanted);
    }
    is_mangled(raw) && {
        let short = render(raw, DemangleOptions::new().no_params());
        short == wanted || without_arguments(&short) == wanted
    }
}

/// A C++ or Rust name without the generic arguments and ABI tags at its end.
fn without_arguments(mut name: &str) -> &str {
    if name.ends_with('>') {
        let mut depth = 0_isize;
        let opening = name.bytes().rposition(|byte| {
            depth += isize::from(byte == b'>') - isize::from(byte == b'<');
            depth == 0
        });
        name = opening.map_or(name, |at| name[..at].trim_end_matches([':', ' ']));
    }
    while let Some((rest, _)) = name.rsplit_once("[abi:").filter(|_| name.ends_with(']')) {
        name = rest;
    }
    name
}

fn render(raw: &[u8], options: DemangleOptions) -> String {
    if is_ocaml(raw) {
        return printable(&demangle_ocaml(raw));
    }
    let with_odd_suffix = || {
        let (stem, suffixes) = raw.split_at(suffix::stem(raw).len());
        let suffixes = str::from_utf8(suffixes).ok().filter(|it| !it.is_empty())?;
        Some(format!("{} [clone {suffixes}]", demangle(stem, options)?))
    };
    let demangled = demangle(raw, options).or_else(with_odd_suffix);
    printable(demangled.as_ref().map_or(raw, String::as_bytes))
}

/// Without this test, a C function called `f` or `i` would read as the type `float` or `int`.
fn is_mangled(raw: &[u8]) -> bool {
    raw.starts_with(b"_Z") || raw.starts_with(b"_R")
}

/// OCaml's symbols start with `caml` and a module's name. Those of its runtime start with `caml_`.
fn is_ocaml(raw: &[u8]) -> bool {
    matches!(raw, [b'c', b'a', b'm', b'l', b'A'..=b'Z', ..])
}

/// As perf spells it: `camlVector__$2b_97` is `Vector.+_97`.
fn demangle_ocaml(raw: &[u8]) -> Vec<u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|value| value as u8);
    let mut name = Vec::with_capacity(raw.len());
    let mut rest = &raw["caml".len()..];
    while let [first, after @ ..] = rest {
        let escaped = || Some(digit(after.first()?)? << 4 | digit(after.get(1)?)?);
        let (byte, length) = match (first, after.first()) {
            (b'_', Some(b'_')) => (b'.', 2),
            (b'$', _) => escaped().map_or((b'$', 1), |byte| (byte, 3)),
            _ => (*first, 1),
        };
        name.push(byte);
        rest = &rest[length..];
    }
    name
}

fn demangle(raw: &[u8], options: DemangleOptions) -> Option<String> {
    if !is_mangled(raw) {
        return None;
    }
    let mut text = Bounded(String::new());
    match rustc_demangle::try_demangle(str::from_utf8(raw).ok()?) {
        // The alternate form leaves out the hash.
        Ok(rust) => write!(text, "{rust:#}").ok()?,
        Err(_) => {
            let symbol = cpp_demangle::Symbol::new(raw).ok()?;
            symbol.structured_demangle(&mut text, &options.no_return_type()).ok()?;
        }
    }
    Some(text.0)
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_LENGTH {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
