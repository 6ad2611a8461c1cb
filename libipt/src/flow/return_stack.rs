//! The processor's stack of return addresses, against which it compresses returns.

pub(super) const CAPACITY: usize = 64;

/// Holds the newest [`CAPACITY`] return addresses.
#[derive(Clone, Debug)]
pub(super) struct ReturnStack {
    ring: [u64; CAPACITY],
    top: usize,
    len: usize,
}

impl Default for ReturnStack {
    fn default() -> Self {
        Self { ring: [0; CAPACITY], top: 0, len: 0 }
    }
}

impl ReturnStack {
    #[inline]
    pub(super) fn push(&mut self, address: u64) {
        self.top = (self.top + 1) % CAPACITY;
        self.ring[self.top] = address;
        self.len = CAPACITY.min(self.len + 1);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<u64> {
        self.len = self.len.checked_sub(1)?;
        let address = self.ring[self.top];
        self.top = (self.top + CAPACITY - 1) % CAPACITY;
        Some(address)
    }

    /// Drops the oldest addresses as `calls` nested calls would, that have all returned since.
    pub(super) fn make_room(&mut self, calls: usize) {
        self.len = self.len.min(CAPACITY.saturating_sub(calls));
    }

    /// Whether an address would be left after [`make_room`](Self::make_room).
    pub(super) fn outlasts(&self, calls: usize) -> bool {
        self.len > 0 && calls < CAPACITY
    }
}
