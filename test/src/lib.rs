//! What the toolkit's tests share.

pub mod agreement;
pub mod changing;
pub mod edges;
pub mod generate;

mod c_library;
mod packets;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod programs;
mod tools;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod workshop;

pub use c_library::install_c_library;
pub use packets::encode;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub use programs::{RecordedProgram, record_program};
pub use tools::{example_path, tool, tool_path, workspace_root};
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub use workshop::Workshop;

/// The examples in the manual are doc tests.
#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct LibraryPage;
