//! The quantiles and the histogram of any number of values.

use rustc_hash::FxHashMap;

/// With more different values, they are rounded.
pub(crate) const MOST_VALUES: usize = 1 << 18;
/// The significant bits that they keep then, so that each is within 0.1%.
const KEPT_BITS: u32 = 11;

#[derive(Debug, Default)]
pub(crate) struct Distribution {
    /// How often each value occurred.
    counts: FxHashMap<u64, u64>,
    /// The least and the greatest, which are never rounded.
    bounds: Option<(u64, u64)>,
    is_rounded: bool,
}

/// The least value, the median, the 99th percentile and the greatest.
pub(crate) type Quantiles = [u64; 4];

/// How many values are at least `from` and less than `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bucket {
    pub(crate) from: u64,
    pub(crate) to: u64,
    pub(crate) count: u64,
}

fn round(value: u64) -> u64 {
    let dropped = (u64::BITS - value.leading_zeros()).saturating_sub(KEPT_BITS);
    value >> dropped << dropped
}

impl Distribution {
    #[inline]
    pub(super) fn add(&mut self, value: u64) {
        let (least, greatest) = self.bounds.unwrap_or((value, value));
        self.bounds = Some((least.min(value), greatest.max(value)));
        *self.counts.entry(if self.is_rounded { round(value) } else { value }).or_default() += 1;
        if self.counts.len() > MOST_VALUES {
            self.is_rounded = true;
            for (value, count) in std::mem::take(&mut self.counts) {
                *self.counts.entry(round(value)).or_default() += count;
            }
        }
    }

    pub(crate) fn is_rounded(&self) -> bool {
        self.is_rounded
    }

    /// Each value and its count, in order.
    fn sorted(&self) -> Vec<(u64, u64)> {
        let least = self.bounds.map_or(0, |(least, _)| least);
        let mut counts = Vec::from_iter(self.counts.iter().map(|(&it, &n)| (it.max(least), n)));
        counts.sort_unstable();
        counts
    }

    /// A quantile is the least value that so many of all do not exceed.
    pub(crate) fn quantiles(&self) -> Option<Quantiles> {
        let ((least, greatest), counts) = (self.bounds?, self.sorted());
        let total: u64 = counts.iter().map(|(_, count)| count).sum();
        let percentile = |percent: u64| {
            let mut left = (total * percent).div_ceil(100);
            let is_reached = |&&(_, count): &&(u64, u64)| {
                left = left.saturating_sub(count);
                left == 0
            };
            counts.iter().find(is_reached).map_or(greatest, |&(value, _)| value)
        };
        Some([least, percentile(50), percentile(99), greatest])
    }

    /// From the bucket of the least value to that of the greatest. They begin at 0, 1, 2, 5, 10, 20...
    pub(crate) fn histogram(&self) -> Vec<Bucket> {
        let edges = (0..19).flat_map(|power| [1, 2, 5].map(|it| it * 10_u64.pow(power)));
        let edges = Vec::from_iter([0].into_iter().chain(edges).chain([u64::MAX]));
        let mut buckets =
            Vec::from_iter(edges.windows(2).map(|it| Bucket { from: it[0], to: it[1], count: 0 }));
        for (&value, count) in &self.counts {
            let index = buckets.partition_point(|it| it.from <= value) - 1;
            buckets[index].count += count;
        }
        buckets.truncate(buckets.iter().rposition(|it| it.count != 0).map_or(0, |last| last + 1));
        buckets.into_iter().skip_while(|it| it.count == 0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: impl IntoIterator<Item = u64>) -> Distribution {
        let mut distribution = Distribution::default();
        values.into_iter().for_each(|value| distribution.add(value));
        distribution
    }

    #[test]
    fn quantiles_are_values_that_occurred() {
        assert_eq!(of([]).quantiles(), None);
        assert_eq!(of([7]).quantiles(), Some([7; 4]));
        assert_eq!(of((1..=200).rev()).quantiles(), Some([1, 100, 198, 200]));
        let counts = of([4, 5, 20]).histogram().into_iter().map(|it| (it.from, it.count));
        assert_eq!(Vec::from_iter(counts), [(2, 1), (5, 1), (10, 0), (20, 1)]);
    }

    #[test]
    fn too_many_values_are_rounded_and_take_no_more_room() {
        let distribution = of(1_000_001..=1_400_000);
        assert!(distribution.is_rounded() && distribution.counts.len() < 1000);
        let [least, median, p99, greatest] = distribution.quantiles().unwrap();
        assert_eq!((least, greatest), (1_000_001, 1_400_000));
        assert!(median.abs_diff(1_200_000) < 1200 && p99.abs_diff(1_396_000) < 1396);
    }
}
