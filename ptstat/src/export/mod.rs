//! Writers of the formats that other tools read.

pub(crate) mod flame_graph;
pub(crate) mod folded;
pub(crate) mod labels;
mod merged;
pub(crate) mod numbers;
mod perfetto;
pub(crate) mod pprof;
#[cfg(test)]
mod tests;

pub(crate) use merged::MergedTree;
pub(crate) use perfetto::Perfetto;

/// What the size of a stack or a call stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Measure {
    Instructions,
    Time,
}

/// `name` on one line, without the characters that a terminal would act on or that XML forbids.
fn plain_text(name: &str) -> String {
    let mut text = String::with_capacity(name.len());
    for character in name.chars() {
        match character {
            '\u{fffe}' | '\u{ffff}' => text.push('\u{fffd}'),
            _ if character.is_control() => text.extend(character.escape_default()),
            _ => text.push(character),
        }
    }
    text
}
