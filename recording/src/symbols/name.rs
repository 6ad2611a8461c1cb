//! Symbol names: found, demangled and escaped only when they are asked for.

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
        self.readable.get_or_init(|| self.render(DemangleOptions::new()).into())
    }

    pub(super) fn matches(&self, wanted: &str) -> bool {
        self.readable() == wanted
            || (!self.is_stub() && self.raw() == wanted.as_bytes())
            || (self.readable().contains(wanted)
                && self.render(DemangleOptions::new().no_params()) == wanted)
    }

    fn render(&self, options: DemangleOptions) -> String {
        let demangled = demangle(self.raw(), options);
        let name = printable(demangled.as_ref().map_or(self.raw(), String::as_bytes));
        if self.role == Role::Stub { name + "@plt" } else { name }
    }
}

fn demangle(raw: &[u8], options: DemangleOptions) -> Option<String> {
    // Without this, a C function called `f` or `i` would read as the type `float` or `int`.
    if !raw.starts_with(b"_Z") && !raw.starts_with(b"_R") {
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
