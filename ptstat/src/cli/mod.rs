//! The tool. Each of the [`commands`] opens a [`job`], runs an analysis in it, and gives an
//! [`answer`].

mod answer;
mod commands;
mod debug_info;
mod destination;
mod job;
mod min_time;
mod names;
mod percent;
mod selecting;
mod table;

pub(crate) use commands::Flags;
