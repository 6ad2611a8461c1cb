//! Flags that give the address filters with which a raw trace was recorded.

use super::{number, order::ordered_group};
use clap::{Arg, ArgMatches};
use libipt::{AddressFilter, FilterKind};

/// For each range, the flags for its mode, its first address and its last.
const NAMES: [[&str; 3]; 4] = [
    ["filter:addr0_cfg", "filter:addr0_a", "filter:addr0_b"],
    ["filter:addr1_cfg", "filter:addr1_a", "filter:addr1_b"],
    ["filter:addr2_cfg", "filter:addr2_a", "filter:addr2_b"],
    ["filter:addr3_cfg", "filter:addr3_a", "filter:addr3_b"],
];

/// The `--filter:*` flags.
#[derive(Clone, Debug)]
pub struct FilterFlags {
    /// The ranges that trace or stop.
    pub filters: Vec<AddressFilter>,
}

ordered_group!(FilterFlags);

impl FilterFlags {
    fn args() -> Vec<Arg> {
        let range = |(index, [mode, first, last]): (usize, [&'static str; 3])| {
            let flag = |name: &'static str, value: &'static str, help: &'static str| {
                let heading = "Address filters, for erratum SKL014 (also addr1, addr2 and addr3)";
                let flag = Arg::new(name).long(name).help_heading(heading).hide(index > 0);
                flag.value_name(value).value_parser(number::<u64>).help(help)
            };
            [
                flag(mode, "MODE", "1 if only the range was traced, 2 if it stopped tracing")
                    .value_parser(filter_mode),
                flag(first, "ADDRESS", "The first address of the range"),
                flag(last, "ADDRESS", "The last address of the range"),
            ]
        };
        NAMES.into_iter().enumerate().flat_map(range).collect()
    }

    fn from_matches(matches: &ArgMatches) -> Self {
        let filter = |names: [&str; 3]| {
            let [mode, first, last] = names.map(|id| matches.get_one(id).copied().unwrap_or(0_u64));
            let kind = match mode {
                1 => FilterKind::Trace,
                2 => FilterKind::Stop,
                _ => return None,
            };
            Some(AddressFilter { kind, first, last })
        };
        Self { filters: NAMES.into_iter().filter_map(filter).collect() }
    }
}

fn filter_mode(text: &str) -> Result<u64, String> {
    Some(number(text)?).filter(|&mode| mode < 16).ok_or_else(|| "the mode is 0 to 15".into())
}
