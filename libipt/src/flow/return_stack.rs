//! The processor's stack of return addresses, against which it compresses returns.

pub(super) const CAPACITY: usize = 64;

/// Holds the newest [`CAPACITY`] return addresses.
#[derive(Clone, Debug)]
pub(super) struct ReturnStack {
    ring: [u64; CAPACITY],
    top: usize,
    len: usize,
}

/// What the fast loop did to a stack, so that it can be done to another.
#[derive(Clone, Copy, Debug)]
pub(super) enum StackChange {
    /// This many nested calls were made and have returned; they pushed the oldest addresses out.
    MakeRoom(usize),
    Push(u64),
    /// A return that did not need its address.
    Discard,
    /// A compressed return, which went to this address.
    Return(u64),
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

    /// Returns false if the change is a return that this stack would not have led to.
    #[inline]
    pub(super) fn apply(&mut self, change: StackChange) -> bool {
        match change {
            StackChange::MakeRoom(calls) => self.len = self.len.min(room_beside(calls)),
            StackChange::Push(address) => self.push(address),
            StackChange::Discard => _ = self.pop(),
            StackChange::Return(address) => return self.pop() == Some(address),
        }
        true
    }

    /// The address that a pop would give after making room for `calls`.
    pub(super) fn top_after(&self, calls: usize) -> Option<u64> {
        (self.len.min(room_beside(calls)) > 0).then_some(self.ring[self.top])
    }
}

fn room_beside(calls: usize) -> usize {
    CAPACITY.saturating_sub(calls)
}
