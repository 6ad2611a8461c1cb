//! Evaluates expression trees through generics and `dyn` calls. Panics pass through frames that
//! have values to drop, and are caught in outer levels of a recursion.

use std::{
    collections::BTreeMap,
    fmt::{Debug, Write},
    hint::black_box,
    ops::Add,
    panic::{self, AssertUnwindSafe},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

static DROPS: AtomicU32 = AtomicU32::new(0);
static CATCHES: AtomicU32 = AtomicU32::new(0);

struct Guard;

impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        DROPS.fetch_add(1, Relaxed);
    }
}

trait Node: Debug {
    fn value(&self) -> i64;
}

impl Node for i64 {
    fn value(&self) -> i64 {
        *self
    }
}

#[derive(Debug)]
struct Quotient(Box<dyn Node>, Box<dyn Node>);

impl Node for Quotient {
    fn value(&self) -> i64 {
        let _guard = Guard;
        (self.0.value() + 1000) / self.1.value()
    }
}

#[inline(never)]
fn build(depth: u32, seed: i64) -> Box<dyn Node> {
    match depth {
        0 => Box::new(seed),
        _ => Box::new(Quotient(build(depth - 1, seed + 3), build(depth - 1, seed))),
    }
}

/// Of three levels, a panic passes the first, drops a value in the second and is caught in the
/// third. The first to catch it goes on unwinding.
#[inline(never)]
fn descend(level: u32, bottom: &dyn Fn() -> i64) -> i64 {
    if level == 0 {
        return bottom();
    }
    if level % 3 == 1 {
        return descend(level - 1, bottom) % 1000;
    }
    if level % 3 == 2 {
        let _guard = Guard;
        return descend(level - 1, bottom) + 1;
    }
    panic::catch_unwind(AssertUnwindSafe(|| descend(level - 1, bottom))).unwrap_or_else(|payload| {
        CATCHES.fetch_add(1, Relaxed);
        if level == 3 { panic::resume_unwind(payload) } else { -1 }
    })
}

/// Its instances are functions of one name.
#[inline(never)]
fn total<T: Copy + Default + Add<Output = T>>(values: &[T]) -> T {
    match values {
        [] => T::default(),
        [one] => *one,
        _ => {
            let (left, right) = values.split_at(values.len() / 2);
            total(left) + total(right)
        }
    }
}

fn main() {
    // The usual hook prints the thread's id, so its path differs from run to run.
    panic::set_hook(Box::new(|_| {}));
    let mut values = BTreeMap::new();
    for seed in 0..black_box(14) {
        let tree = build(2, seed);
        values.insert(format!("tree {seed}"), descend(black_box(7), &|| tree.value()));
    }
    let mut numbers: Vec<_> = values.values().copied().collect();
    numbers.sort_by_key(|number| number % 7);
    let halves: Vec<_> = numbers.iter().map(|&number| number as f64 / 2.0).collect();
    let mut text = String::new();
    write!(text, "{:?} {} {:.1}", build(3, 1), total(&numbers), total(&halves)).unwrap();
    black_box(text);
    assert_eq!(CATCHES.load(Relaxed), 2);
}
