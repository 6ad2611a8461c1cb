//! What the blocks of one buffer assume about how it is mapped.
//!
//! A block is read within one region of an image, and direct branches link it to blocks in other
//! regions of the same buffer. So the blocks hold in any image that maps those regions at the same
//! distances from each other. *Positions* say what these distances are: an image puts the buffer at
//! a *bias*, and an address is a position plus that.

use super::{
    ids::NodeId,
    scan::{Footprint, Window},
};
use crate::code::Code;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// About how many blocks can be filed under another region in the time that learning one takes.
const COST_OF_LEARNING: usize = 16;

/// The regions that blocks of one buffer were read from, by the position of their first byte.
#[derive(Debug, Default)]
pub(super) struct Layout {
    regions: FxHashMap<u64, Claimed>,
    /// The position of each region in the order that they were added, removed ones included.
    log: Vec<u64>,
    /// The position of a region that starts at each offset in the buffer.
    by_offset: FxHashMap<u64, u64>,
    /// The last image that was found to fit. The next is usually a small change of it.
    last_fit: Option<Fit>,
    /// Its start is its position.
    first_entered: Option<Window>,
    blocks: usize,
    /// What making it fit has cost so far, in blocks filed again.
    cost_of_fitting: usize,
    is_contested: bool,
    /// The position of the region that an image was last found to lack. The next mostly lacks it too.
    /// A `Cell` would keep a decoder from being `Sync`.
    last_misfit: AtomicU64,
}

/// A region, and the blocks that were read from it.
#[derive(Debug)]
struct Claimed {
    /// Its start is its position.
    window: Window,
    blocks: Vec<Resident>,
}

#[derive(Clone, Copy, Debug)]
struct Resident {
    node: NodeId,
    /// Its lowest and highest byte, from the start of the region. `None` if it depends on where
    /// the region ends too.
    bytes: Option<(u32, u32)>,
}

/// The first `checked` regions of the log are mapped in `code`, at `bias`.
#[derive(Debug)]
struct Fit {
    code: Code,
    bias: u64,
    checked: usize,
}

/// The region of `code` that holds `address`.
fn window_at(code: &Code, address: u64) -> Option<Window> {
    Window::of(&code.image.region(code.space, address)?)
}

impl Window {
    fn moved_by(self, distance: u64) -> Self {
        Self { start: self.start.wrapping_add(distance), ..self }
    }

    /// What is added to an offset in the buffer to give its address.
    fn shift(&self) -> u64 {
        self.start.wrapping_sub(self.offset)
    }

    fn is_mapped_in(self, code: &Code, bias: u64) -> bool {
        let wanted = self.moved_by(bias);
        window_at(code, wanted.start) == Some(wanted)
    }
}

impl Layout {
    /// How many regions have ever been added.
    pub(super) fn log_len(&self) -> usize {
        self.log.len()
    }

    /// Whether giving way to images has cost as much as learning all its blocks again would. Those
    /// that do not fit are then better off with a layout of their own.
    pub(super) fn is_contested(&self) -> bool {
        self.is_contested
    }

    /// The bias at which an image was last found to fit.
    pub(super) fn last_bias(&self) -> u64 {
        self.last_fit.as_ref().map_or(0, |fit| fit.bias)
    }

    /// The bias at which the most is likely to fit `code`, which maps `entered` of this buffer. A
    /// poor choice costs blocks, never correctness.
    pub(super) fn guess_bias(&self, code: &Code, entered: Window) -> u64 {
        let last_bias = self.last_bias();
        let at_last_bias = entered.moved_by(last_bias.wrapping_neg());
        if self.regions.get(&at_last_bias.start).is_some_and(|it| it.window == at_last_bias) {
            return last_bias;
        }
        // Generated code and patches lie anywhere, so only the other regions tell.
        let sample = if self.is_contested { 1 } else { 4 };
        if self.regions.values().take(sample).any(|it| it.window.is_mapped_in(code, last_bias)) {
            return last_bias;
        }
        if let Some(position) = self.by_offset.get(&entered.offset) {
            return entered.start.wrapping_sub(*position);
        }
        match self.log.last().and_then(|position| self.regions.get(position)) {
            // The code of an ELF file keeps its distances in memory.
            Some(known) => entered.shift().wrapping_sub(known.window.shift()),
            // Others may have been bound before any block was read.
            None => self.first_entered.map_or(0, |it| entered.shift().wrapping_sub(it.shift())),
        }
    }

    /// Notes that an image has `entered` a region at `bias`, though it may not read from it yet.
    pub(super) fn note_entry(&mut self, entered: Window, bias: u64) {
        self.first_entered.get_or_insert(entered.moved_by(bias.wrapping_neg()));
    }

    /// Notes that `node` was read at `footprint`, in an image that fits at `bias`. If it
    /// `needs_bounds`, it would be another block in a larger or smaller region.
    #[inline]
    pub(super) fn add(
        &mut self,
        node: NodeId,
        footprint: &Footprint,
        needs_bounds: bool,
        bias: u64,
    ) {
        let offset = |address: u64| u32::try_from(address - footprint.region.start).ok();
        let bytes =
            offset(footprint.lowest).zip(offset(footprint.highest)).filter(|_| !needs_bounds);
        let window = footprint.region.moved_by(bias.wrapping_neg());
        let claimed = self.regions.entry(window.start).or_insert_with(|| {
            self.log.push(window.start);
            self.by_offset.insert(window.offset, window.start);
            Claimed { window, blocks: Vec::new() }
        });
        debug_assert_eq!(claimed.window, window, "the image must fit the layout");
        claimed.blocks.push(Resident { node, bytes });
        self.blocks += 1;
    }

    /// Whether `code` maps every region at `bias`, given that it maps the first `checked` of the log.
    pub(super) fn fits(&self, code: &Code, bias: u64, checked: usize) -> bool {
        let is_misfit = |position: &u64| self.is_misfit(*position, code, bias);
        let search = || self.suspects(code, bias, checked).into_iter().find(is_misfit);
        let misfit = Some(self.last_misfit.load(Relaxed)).filter(is_misfit).or_else(search);
        misfit.inspect(|&position| self.last_misfit.store(position, Relaxed)).is_none()
    }

    fn is_misfit(&self, position: u64, code: &Code, bias: u64) -> bool {
        self.regions.get(&position).is_some_and(|it| !it.window.is_mapped_in(code, bias))
    }

    /// The positions of the regions that may not [fit](Self::fits).
    fn suspects(&self, code: &Code, bias: u64, checked: usize) -> Vec<u64> {
        let suspects = match checked {
            0 => self.changed_since_last_fit(code, bias),
            _ => Some(self.log[checked..].to_vec()),
        };
        suspects.unwrap_or_else(|| self.regions.keys().copied().collect())
    }

    /// The regions that may not fit, if finding them is quicker than trying all.
    fn changed_since_last_fit(&self, code: &Code, bias: u64) -> Option<Vec<u64>> {
        /// About what comparing two images costs, in regions tried.
        const FEW: usize = 32;
        let fit = self.last_fit.as_ref().filter(|_| self.regions.len() > FEW)?;
        let changes = code.image.changed_since(&fit.code.image)?;
        if (fit.bias, fit.code.space) != (bias, code.space) {
            return None;
        }
        let changed = changes.map(|address| address.wrapping_sub(bias));
        let suspects = self.log[fit.checked..].iter().copied().chain(changed);
        let suspects: Vec<u64> = suspects.take(self.regions.len()).collect();
        (suspects.len() < self.regions.len()).then_some(suspects)
    }

    /// Makes the layout fit `code` at `bias`, given that the first `checked` regions of the log do.
    /// The blocks that no longer hold go to `dropped`.
    pub(super) fn fit(
        &mut self,
        code: &Code,
        bias: u64,
        checked: usize,
        dropped: &mut Vec<NodeId>,
    ) {
        let mut misfits = self.suspects(code, bias, checked);
        misfits.retain(|&position| self.is_misfit(position, code, bias));
        let removed: Vec<_> = misfits.iter().filter_map(|it| self.regions.remove(it)).collect();
        let (blocks_before, dropped_before) = (self.blocks, dropped.len());
        for old in removed {
            self.blocks -= old.blocks.len();
            if self.by_offset.get(&old.window.offset) == Some(&old.window.start) {
                self.by_offset.remove(&old.window.offset);
            }
            let was = old.window.moved_by(bias);
            for block in old.blocks {
                match block.bytes.and_then(|bytes| new_footprint(bytes, was, code)) {
                    Some(footprint) => {
                        self.add(block.node, &footprint, false, bias);
                        self.cost_of_fitting += 1;
                    }
                    None => dropped.push(block.node),
                }
            }
        }
        // Code that keeps changing a little is no contest: what it drops does not come back.
        let lost = dropped.len() - dropped_before;
        let is_small_change =
            checked == 0 && bias == self.last_bias() && 4 * lost <= blocks_before.max(16);
        self.cost_of_fitting += if is_small_change { 0 } else { COST_OF_LEARNING * lost };
        self.is_contested |= self.cost_of_fitting > COST_OF_LEARNING * blocks_before.max(16);
        self.last_fit = Some(Fit { code: code.clone(), bias, checked: self.log.len() });
    }
}

/// Where `code` has these `bytes` of the region `was`, if they are the same and still in one region.
fn new_footprint(bytes: (u32, u32), was: Window, code: &Code) -> Option<Footprint> {
    let lowest = was.start.checked_add(bytes.0.into())?;
    let highest = was.start.checked_add(bytes.1.into())?;
    let region = window_at(code, lowest)?;
    let is_same = (region.buffer, region.shift()) == (was.buffer, was.shift());
    (is_same && region.contains(highest)).then_some(Footprint { region, lowest, highest })
}
