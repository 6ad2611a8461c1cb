//! How a trace was recorded, and what a decoder is asked for.

use super::{pt_error_code::pte_bad_cpu, pt_packet_unknown, required, status};
use crate::boundary::{Output, Plain, enum_value};
use libipt::{AddressFilter, Config, Cpu, Errata, FilterKind, flow::Options};
use std::{
    ffi::{c_int, c_void},
    mem::MaybeUninit,
};

#[repr(C)]
#[derive(Clone, Copy)]
pub enum pt_cpu_vendor {
    pcv_unknown,
    pcv_intel,
}

/// A processor, as CPUID leaf 1 displays it.
#[repr(C)]
pub struct pt_cpu {
    pub vendor: MaybeUninit<pt_cpu_vendor>,
    pub family: u16,
    pub model: u8,
    pub stepping: u8,
}

/// The errata to work around, by their names in Intel's specification updates.
#[repr(C)]
pub struct pt_errata {
    /// cbindgen:bitfield=1, bdm64: 1, skd007: 1, skd022: 1, skd010: 1, skl014: 1, apl12: 1, apl11: 1, skl168: 1, skz84: 1
    pub bdm70: u32,
    pub reserved: [u32; 15],
}

/// In the order of the bits. The processors with APL12 are those with the last erratum of ours, for
/// which C has no bit.
const ERRATA: [Errata; 10] = [
    Errata::BDM70,
    Errata::BDM64,
    Errata::SKD007,
    Errata::SKD022,
    Errata::SKD010,
    Errata::SKL014,
    Errata::APL12.union(Errata::FUP_WITH_NLIP),
    Errata::APL11,
    Errata::SKL168,
    Errata::SKZ84,
];

/// Blocks may also end after direct calls and jumps. A tick is an event after each branch at which the
/// time has moved. The calibration of cycles may be kept over an overflow, and changes of the
/// interrupt flag may be events.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_conf_block_flags {
    /// cbindgen:bitfield=1, enable_tick_events: 1, end_on_jump: 1, keep_tcal_on_ovf: 1, enable_iflags_events: 1
    pub end_on_call: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_conf_insn_flags {
    /// cbindgen:bitfield=1, keep_tcal_on_ovf: 1, enable_iflags_events: 1
    pub enable_tick_events: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_conf_event_flags {
    /// cbindgen:bitfield=1, enable_iflags_events: 1
    pub keep_tcal_on_ovf: u32,
}

/// Each kind of decoder reads its own member.
#[repr(C)]
pub union pt_conf_flags_variant {
    pub block: pt_conf_block_flags,
    pub insn: pt_conf_insn_flags,
    pub query: pt_conf_event_flags,
    pub event: pt_conf_event_flags,
    pub reserved: [u32; 4],
}

#[repr(C)]
pub struct pt_conf_flags {
    pub variant: pt_conf_flags_variant,
}

/// What each range does: 0 nothing, 1 it is traced, 2 tracing stops there.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_conf_addr_filter_ctl {
    /// cbindgen:bitfield=4, addr1_cfg: 4, addr2_cfg: 4, addr3_cfg: 4
    pub addr0_cfg: u32,
}

#[repr(C)]
pub union pt_conf_addr_filter_config {
    pub addr_cfg: u64,
    pub ctl: pt_conf_addr_filter_ctl,
}

/// The address filters, each from its first address `a` to its last, `b`. Only skl014 needs them.
#[repr(C)]
pub struct pt_conf_addr_filter {
    pub config: pt_conf_addr_filter_config,
    pub addr0_a: u64,
    pub addr0_b: u64,
    pub addr1_a: u64,
    pub addr1_b: u64,
    pub addr2_a: u64,
    pub addr2_b: u64,
    pub addr3_a: u64,
    pub addr3_b: u64,
    pub reserved: [u64; 8],
}

#[repr(C)]
pub struct pt_config_decode {
    /// Is asked about a packet with an unknown opcode at `pos`. It returns its size, or minus an error
    /// code. The packet decoder yields such a packet, and the others skip it.
    pub callback: Option<
        unsafe extern "C-unwind" fn(
            unknown: *mut pt_packet_unknown,
            config: *const pt_config,
            pos: *const u8,
            context: *mut c_void,
        ) -> c_int,
    >,
    pub context: *mut c_void,
}

/// A trace and how it was recorded. Start with `pt_config_init`.
#[repr(C)]
pub struct pt_config {
    /// The size of this struct. Members beyond it count as zero.
    pub size: usize,
    /// The trace is borrowed until the decoder is freed. It may be rewritten just before a sync.
    pub begin: *mut u8,
    pub end: *mut u8,
    pub decode: pt_config_decode,
    /// No decoder reads this; see `pt_cpu_errata`.
    pub cpu: pt_cpu,
    pub errata: pt_errata,
    /// The ratio of the TSC to the crystal clock is EBX over EAX. Without it MTC packets are lost.
    pub cpuid_0x15_eax: u32,
    pub cpuid_0x15_ebx: u32,
    /// An MTC packet comes every 2^`mtc_freq` ticks of the crystal clock.
    pub mtc_freq: u8,
    /// The ratio of the TSC to the bus clock, which calibrates CYC packets.
    pub nom_freq: u8,
    pub flags: pt_conf_flags,
    pub addr_filter: pt_conf_addr_filter,
}

// SAFETY: it has only numbers, pointers and an optional function.
unsafe impl Plain for pt_config {}
// SAFETY: it has only numbers.
unsafe impl Plain for pt_errata {}

/// Whose member of `pt_conf_flags_variant` counts.
#[derive(Clone, Copy)]
pub(crate) enum Flags {
    Block,
    Instruction,
    Event,
}

impl pt_config {
    /// What it means to the decoder with these `flags`.
    pub(crate) fn translate(&self, flags: Flags) -> (Config, Options) {
        // SAFETY: every member of these unions is plain numbers, and the whole struct has been set.
        let (bits, kinds) =
            unsafe { (self.flags.variant.reserved[0], self.addr_filter.config.addr_cfg) };
        let bit = |index: u32| bits >> index & 1 != 0;
        let (mut config, mut options) = (Config::default(), Options::default());
        let common = match flags {
            Flags::Block => {
                options.end_on_call = bit(0);
                options.ticks = bit(1);
                options.end_on_jump = bit(2);
                3
            }
            Flags::Instruction => {
                options.ticks = bit(0);
                1
            }
            Flags::Event => 0,
        };
        config.clock.keep_calibration_on_overflow = bit(common);
        options.iflags = bit(common + 1);

        config.clock.cpuid_0x15_eax = self.cpuid_0x15_eax;
        config.clock.cpuid_0x15_ebx = self.cpuid_0x15_ebx;
        config.clock.mtc_freq = self.mtc_freq;
        config.clock.nominal_freq = self.nom_freq;
        let is_set = |&(index, _): &(u32, Errata)| self.errata.bdm70 >> index & 1 != 0;
        config.errata = (0..).zip(ERRATA).filter(is_set).map(|(_, erratum)| erratum).collect();
        config.filters = self.addr_filter.ranges(kinds);
        (config, options)
    }
}

impl pt_conf_addr_filter {
    fn ranges(&self, kinds: u64) -> Vec<AddressFilter> {
        let ranges = [
            (self.addr0_a, self.addr0_b),
            (self.addr1_a, self.addr1_b),
            (self.addr2_a, self.addr2_b),
            (self.addr3_a, self.addr3_b),
        ];
        let filter = |(index, (first, last)): (u32, (u64, u64))| match kinds >> (4 * index) & 15 {
            1 => Some(AddressFilter { kind: FilterKind::Trace, first, last }),
            2 => Some(AddressFilter { kind: FilterKind::Stop, first, last }),
            _ => None,
        };
        (0..).zip(ranges).filter_map(filter).collect()
    }
}

/// Sets `errata` to those of `cpu`. For a processor that is not known it clears them all, and
/// returns `-pte_bad_cpu`.
///
/// # Safety
/// Each pointer is null or leads to a whole struct.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_cpu_errata(
    errata: *mut pt_errata,
    cpu: Option<&pt_cpu>,
) -> c_int {
    status(|| {
        let &pt_cpu { vendor, family, model, stepping } = required(cpu)?;
        // SAFETY: the caller's promise.
        let (output, vendor) =
            unsafe { (Output::new(errata, size_of::<pt_errata>())?, enum_value(&vendor)) };
        let is_intel = vendor == pt_cpu_vendor::pcv_intel as usize;
        let known = Cpu { family, model, stepping }.errata().filter(|_| is_intel);
        output.write(|errata| {
            for (index, erratum) in (0..).zip(ERRATA) {
                errata.bdm70 |= u32::from(known.unwrap_or_default().contains(erratum)) << index;
            }
        });
        known.map(|_| 0).ok_or(pte_bad_cpu.into())
    })
}
