//! What the path of a file on the traced machine tells about it.

/// The last part of `path`.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// If `path` names a shared library, its name without `.so` and any version: `libc` for
/// `/lib/libc.so.6`.
pub(crate) fn library_stem(path: &str) -> Option<&str> {
    // The kernel adds this to the name of a file that has been replaced, as by an upgrade.
    let name = file_name(path).trim_end_matches(" (deleted)");
    name.split_once(".so.").map(|(stem, _)| stem).or(name.strip_suffix(".so"))
}

/// Whether `path` names a program. The kernel and the vdso have names in brackets.
pub(crate) fn is_program(path: &str) -> bool {
    let name = file_name(path);
    !name.is_empty() && !name.starts_with('[') && library_stem(name).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_extension_makes_a_library() {
        for path in ["a.out", "/bin/a.solver", "/lib.so.d/tool", "/bin/tool (deleted)"] {
            assert_eq!((is_program(path), library_stem(path)), (true, None), "{path}");
        }
        for (path, stem) in [
            ("/lib/libc.so.6", "libc"),
            ("/lib/libssl.so.1.0.2k", "libssl"),
            ("liba.solver.so", "liba.solver"),
            ("/lib/plugin.so (deleted)", "plugin"),
        ] {
            assert_eq!((is_program(path), library_stem(path)), (false, Some(stem)), "{path}");
        }
        assert!(!["", "[vdso]", "[kernel.kallsyms]"].into_iter().any(is_program));
    }
}
