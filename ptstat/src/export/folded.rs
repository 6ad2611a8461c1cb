//! Folded stacks, which most flame graph tools read: `main;parse;read 120`.

use super::MergedTree;
use std::io::{self, Write};

pub(crate) fn write(tree: &MergedTree, out: &mut impl Write) -> io::Result<()> {
    tree.for_each_stack(|stack, weight| {
        for (depth, name) in stack.iter().enumerate() {
            // The format has no way to escape its separator, which Rust's `[u8; 4]` holds.
            write!(out, "{}{}", if depth == 0 { "" } else { ";" }, name.replace(';', ","))?;
        }
        writeln!(out, " {weight}")
    })
}
