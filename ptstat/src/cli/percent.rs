//! Percentages on the command line. They are exact, so that a figure just at a limit is not over it.

use libipt_cli::flags::fixed_point;
use std::{fmt, str::FromStr};

const PLACES: usize = 9;
const ONE_PERCENT: u64 = 10_u64.pow(PLACES as u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Percent(u64);

impl Percent {
    /// How `part` compares with this share of `whole`.
    pub(crate) fn compare(self, part: u64, whole: u64) -> std::cmp::Ordering {
        let part = u128::from(part) * u128::from(100 * ONE_PERCENT);
        part.cmp(&(u128::from(whole) * u128::from(self.0)))
    }
}

impl FromStr for Percent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_suffix('%').unwrap_or(text).trim();
        let number = number.strip_prefix('+').unwrap_or(number);
        fixed_point(number, PLACES).map(Self).ok_or("expected a percentage such as 2% or 0.5%")
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = format!("{}.{:0PLACES$}", self.0 / ONE_PERCENT, self.0 % ONE_PERCENT);
        write!(f, "{}%", number.trim_end_matches('0').trim_end_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_exact() {
        let percent = |text: &str| text.parse::<Percent>();
        for (typed, shown) in [("2%", "2%"), ("10", "10%"), ("+.50 %", "0.5%"), ("0", "0%")] {
            assert_eq!(percent(typed).unwrap().to_string(), shown);
        }
        for text in ["", "%", "-1%", "1,5%", "1e3", "nan", "2%%", "1.2.3", "99999999999%"] {
            assert!(percent(text).is_err(), "{text}");
        }
        let against = |part| percent("0.7%").unwrap().compare(part, 1000 << 50) as i8;
        assert_eq!([(7 << 50) - 1, 7 << 50, (7 << 50) + 1].map(against), [-1, 0, 1]);
    }
}
