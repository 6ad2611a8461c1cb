//! Two builds of this have other hashes in their symbols. With `--cfg new`, it sums twice as often.

use std::hint::black_box;

#[inline(never)]
fn sum<T: Copy + Into<u64>>(items: &[T]) -> u64 {
    items.iter().map(|&item| black_box(item).into()).sum()
}

fn main() {
    for _ in 0..black_box(if cfg!(new) { 2 } else { 1 }) {
        black_box(sum(black_box(&[1_u8; 50])) + sum(black_box(&[1_u32; 50])));
    }
}
