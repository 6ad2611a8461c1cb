//! The fragments of each transition, packed so that runs can be [replayed](super::replay) quickly.
//!
//! They hold distances from the start of the transition and no address, so one plan serves every
//! process. Only the address of that start is looked up again when the mappings have changed.

use super::{
    Role,
    call_sites::{CallSites, Site},
    fragment::{BlockFragments, Counts, Exit, Fragment},
};
use crate::analysis::{code::Code, functions::FunctionId};
use libipt::flow::{Block, Decoder, Memo, Transition};
use std::num::NonZeroU32;

/// With more fragments than this, the plans are made afresh. That also frees those whose
/// transitions the decoder has forgotten.
const MOST_FRAGMENTS: usize = 3 << 19;

/// How many transitions have their plans loaded at a time.
pub(super) const BATCH: usize = 128;

/// What the start of a fragment is, as far as the replay's shortcuts care.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    /// The entry of a function, but not of `setjmp`.
    Entry,
    /// Any other place that has a symbol.
    Named,
    Nameless,
}

/// A [`Fragment`] that is no clue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packed {
    /// These two are distances from the start of the transition.
    pub(super) start: i32,
    pub(super) end: i32,
    pub(super) function: FunctionId,
    /// The function that a call enters here. Without a symbol, that is `function` until it has been
    /// looked up.
    pub(super) entered: FunctionId,
    pub(super) site: Site,
    pub(super) counts: Counts,
    pub(super) kind: Start,
    /// The [bits](Exit::bit) of the exits that lead here without any effect, if they come from the
    /// same function.
    pub(super) idle_exits: u8,
    pub(super) exit: Exit,
    /// How many blocks of the transition have ended when it ends.
    pub(super) blocks_ended: u8,
}

impl Exit {
    #[inline]
    pub(super) fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// Where a transition lies, and where its fragments are.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Plan {
    pub(super) ip: u64,
    /// The index of the first fragment in the upper 24 bits, and their number in the lower 8. A
    /// transition that cannot be packed has none.
    range: u32,
}

impl Plan {
    #[inline]
    pub(super) fn fragments(self) -> std::ops::Range<usize> {
        let first = (self.range >> 8) as usize;
        first..first + (self.range & 0xff) as usize
    }
}

/// A [`Plan`], and the version of the mappings that its address is from.
#[derive(Clone, Copy, Debug)]
struct Entry {
    ip: u64,
    range: u32,
    version: NonZeroU32,
}

/// What plans are made from.
pub(super) struct Source<'a> {
    pub(super) blocks: &'a mut BlockFragments,
    pub(super) sites: &'a mut CallSites,
    pub(super) code: &'a mut Code,
    pub(super) decoder: &'a Decoder,
}

pub(super) struct Plans {
    entries: Memo<Transition, Entry>,
    pub(super) fragments: Vec<Packed>,
    /// Those of the last [batch](Self::load).
    pub(super) loaded: [Plan; BATCH],
    /// Those of the transition that is being packed.
    blocks: Vec<Block>,
    version: NonZeroU32,
    /// What [`Code`] said when `version` began.
    space_changes: u64,
    is_one_process: bool,
}

impl Default for Plans {
    fn default() -> Self {
        Self {
            entries: Memo::default(),
            fragments: Vec::new(),
            blocks: Vec::new(),
            loaded: [Plan::default(); BATCH],
            version: NonZeroU32::MIN,
            space_changes: 0,
            is_one_process: true,
        }
    }
}

impl Plans {
    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.fragments.clear();
    }

    /// Finds the plans of at most [`BATCH`] `transitions`, and brings them into the processor's cache.
    /// Here the loads overlap, which they cannot do between the replay's unpredictable branches.
    #[inline]
    pub(super) fn load(&mut self, transitions: &[Transition], source: &mut Source<'_>) {
        self.follow_mappings(source.code);
        let decoder = source.decoder;
        for (&transition, index) in transitions.iter().zip(0..BATCH) {
            let entry = match *self.entries.entry(decoder, &transition) {
                Some(entry) if entry.version == self.version => entry,
                known => self.renew(known, transition, source),
            };
            self.loaded[index] = Plan { ip: entry.ip, range: entry.range };
        }
        let mut sum = 0;
        for plan in &self.loaded[..transitions.len()] {
            let range = plan.fragments();
            let touch = |index: usize| self.fragments.get(index).map_or(0, |it| it.start ^ it.end);
            sum ^= touch(range.start) ^ touch(range.end.wrapping_sub(1));
        }
        std::hint::black_box(sum);
    }

    #[inline]
    fn follow_mappings(&mut self, code: &Code) {
        // With a second process, functions without a symbol are told apart in another way.
        let is_one_process = code.functions.is_one_process();
        let is_renamed =
            std::mem::replace(&mut self.is_one_process, is_one_process) != is_one_process;
        if is_renamed || self.fragments.len() > MOST_FRAGMENTS || self.version == NonZeroU32::MAX {
            self.clear();
            self.version = NonZeroU32::MIN;
        }
        if std::mem::replace(&mut self.space_changes, code.space_changes()) != code.space_changes()
        {
            self.version = self.version.saturating_add(1);
        }
    }

    #[inline(never)]
    fn renew(
        &mut self,
        known: Option<Entry>,
        transition: Transition,
        source: &mut Source<'_>,
    ) -> Entry {
        let decoder = source.decoder;
        let ip = decoder.blocks(transition).next().map_or(0, |first| first.ip());
        let range = match known {
            Some(Entry { ip: before, range, .. }) => {
                if before != ip {
                    let fragments = &mut self.fragments[Plan { ip, range }.fragments()];
                    fragments.iter_mut().for_each(|it| it.entered = it.function);
                }
                range
            }
            None => {
                let first = self.fragments.len();
                let count = self.pack(transition, ip, source).unwrap_or(0);
                self.fragments.truncate(first + usize::from(count));
                (first as u32) << 8 | u32::from(count)
            }
        };
        *self.entries.entry(decoder, &transition).insert(Entry { ip, range, version: self.version })
    }

    /// Appends the fragments of `transition`, which starts at `ip`, and returns how many they are.
    /// `None` if it has a clue or does not fit.
    fn pack(&mut self, transition: Transition, ip: u64, source: &mut Source<'_>) -> Option<u8> {
        let first = self.fragments.len();
        let Source { blocks, code, decoder, sites } = source;
        self.blocks.clear();
        self.blocks.extend(decoder.blocks(transition));
        self.blocks.iter().for_each(|block| blocks.preload(block, decoder));
        let mut open: Option<(Fragment, u8)> = None;
        let mut is_packed = true;
        for (index, block) in self.blocks.iter().enumerate() {
            let index = u8::try_from(index + 1).ok()? - 1;
            for fragment in blocks.get(block, code, decoder, sites) {
                if !open.as_mut().is_some_and(|(open, _)| open.try_extend(fragment))
                    && let Some((done, blocks_ended)) = open.replace((*fragment, index))
                {
                    let packed = Packed::new(&done, ip, blocks_ended, code);
                    is_packed &= packed.is_some();
                    packed.inspect(|&it| self.fragments.push(it));
                }
            }
            open.iter_mut().for_each(|(_, blocks_ended)| *blocks_ended = index + 1);
        }
        let (last, blocks_ended) = open.filter(|_| is_packed)?;
        self.fragments.push(Packed::new(&last, ip, blocks_ended, code)?);
        (self.fragments.len() - first).try_into().ok()
    }
}

impl Packed {
    #[inline]
    fn new(fragment: &Fragment, ip: u64, blocks_ended: u8, code: &Code) -> Option<Self> {
        let Fragment { start, end, exit, site, clue: None, may_be_resumed, counts } = *fragment
        else {
            return None;
        };
        let distance = |address: u64| i32::try_from(address.wrapping_sub(ip) as i64).ok();
        let kind = if !start.has_symbol {
            Start::Nameless
        } else if start.is_entry && code.functions.role(start.function) != Role::SetJump {
            Start::Entry
        } else {
            Start::Named
        };
        let idle_jump = if may_be_resumed { 0 } else { Exit::IndirectJump.bit() };
        Some(Self {
            start: distance(start.ip)?,
            end: distance(end)?,
            function: start.function,
            entered: start.function,
            site,
            counts,
            kind,
            idle_exits: Exit::Direct.bit() | idle_jump,
            exit,
            blocks_ended,
        })
    }
}
