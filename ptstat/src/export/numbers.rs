//! Counts and times as people read them.

use crate::analysis::profile::TimeUnit;

pub(crate) fn with_separators(number: u64) -> String {
    let mut text = number.to_string();
    for position in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(position, ',');
    }
    text
}

pub(crate) fn duration(time: u64, unit: TimeUnit) -> String {
    if unit == TimeUnit::Ticks {
        return with_separators(time) + " ticks";
    }
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    match units.iter().find(|(size, _)| time as f64 >= *size) {
        Some((size, unit)) => format!("{:.3} {unit}", time as f64 / size),
        None => format!("{time} ns"),
    }
}

/// A point in time, as `--from` and `--to` take it.
#[cfg(feature = "cli")]
pub(crate) fn instant(time: u64, unit: TimeUnit) -> String {
    match unit {
        TimeUnit::Nanoseconds => format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000),
        TimeUnit::Ticks => time.to_string(),
    }
}
