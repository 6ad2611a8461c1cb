//! Where the instruction and block decoders find code.

mod callback;
mod file;
mod image;
mod section_cache;
mod sections;
mod spares;
mod view;

pub use image::*;
pub use section_cache::*;
pub(crate) use view::View;
