//! What the toolkit's tests share.

mod tools;

pub use tools::{tool, tool_path, workspace_root};
