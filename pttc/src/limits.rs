//! What one `.ptt` file may ask for. Each limit is far above what tests need.

/// Bytes of source.
pub(crate) const SOURCE_BYTES: usize = 16 << 20;

/// Lines of source.
pub(crate) const SOURCE_LINES: usize = 500_000;

/// Bytes of the flat binary, with the gaps between its sections.
pub(crate) const CODE_BYTES: u64 = 64 << 20;

/// Sections in the binary; also sideband files, and expected-output files.
pub(crate) const PARTS: usize = 256;

/// Parentheses and signs around one part of an expression.
pub(crate) const NESTING: usize = 64;

/// Numbers, names and operators in one expression.
pub(crate) const EXPRESSION_STEPS: usize = 1024;

/// Passes over the source until no address moves any more.
pub(crate) const PASSES: usize = 100;

/// Encodings of instructions that depend on an address, over all passes.
pub(crate) const ENCODINGS: u64 = 1_000_000;

/// Statements and steps of expressions that are evaluated, over all passes.
pub(crate) const EVALUATIONS: u64 = 20_000_000;

/// The count of `times` on a branch or another instruction whose copies all differ.
pub(crate) const RELATIVE_REPEATS: u64 = 10_000;
