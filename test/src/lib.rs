//! What the toolkit's tests share.

pub mod agreement;
pub mod changing;
pub mod edges;
pub mod generate;

mod c_library;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod programs;
mod tools;

pub use c_library::install_c_library;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub use programs::{RecordedProgram, record_program};
pub use tools::{tool, tool_path, workspace_root};

/// The examples in the manual are doc tests.
#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct LibraryPage;
