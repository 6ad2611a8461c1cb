//! A decoder of any of the five kinds, with its own copy of the trace.

use super::{
    Verdict,
    code::Code,
    config,
    output::{known, receive},
};
use crate::{
    mutate::{self, mostly, one_in, pick},
    targets::same,
};
use fastrand::Rng;
use ipt::{
    abi::{pt_status_flag::pts_event_pending, *},
    code::pt_image,
    decoders::*,
};
use std::{ffi::c_int, mem::MaybeUninit, ptr};

pub(super) struct Decoder {
    /// It comes first, and so is dropped before the trace.
    handle: Handle,
    trace: Vec<u8>,
    /// Of the last call that moved it.
    status: c_int,
}

/// `None` is the null that a bad configuration gives, and that every function must refuse.
enum Handle {
    Packet(Option<Box<pt_packet_decoder>>),
    Event(Option<Box<pt_event_decoder>>),
    Query(Option<Box<pt_query_decoder>>),
    Instruction(Option<Box<pt_insn_decoder>>),
    Block(Option<Box<pt_block_decoder>>),
}
use Handle::*;

/// Room for a number that is not looked at.
macro_rules! room {
    () => {
        Some(&mut MaybeUninit::uninit())
    };
}

impl Decoder {
    /// Most have an image and are synchronised.
    pub(super) fn new(rng: &mut Rng, trace: &[u8], code: &Code) -> Result<Self, String> {
        let mut trace = trace.to_vec();
        let config = config::any(rng, &mut trace);
        // SAFETY: the trace outlives the handle.
        let handle = unsafe {
            match rng.u8(..9) {
                0 => Packet(pt_pkt_alloc_decoder(&config)),
                1 => Event(pt_evt_alloc_decoder(&config)),
                2 => Query(pt_qry_alloc_decoder(&config)),
                3..6 => Instruction(pt_insn_alloc_decoder(&config)),
                _ => Block(pt_blk_alloc_decoder(&config)),
            }
        };
        let mut decoder = Self { handle, trace, status: 0 };
        if !one_in(rng, 10) {
            known(decoder.set_image(code.any_image(rng)))?;
            decoder.status = known(decoder.sync_forward())?;
        }
        Ok(decoder)
    }

    /// Calls any one function.
    pub(super) fn call(&mut self, rng: &mut Rng, code: &Code) -> Verdict {
        let status = match rng.u8(..16) {
            0 | 1 => self.sync_forward(),
            2 => self.sync_backward(),
            3 | 4 => {
                let last = self.offsets()?[1];
                self.sync_set(mostly(rng, last))
            }
            5 => self.resync(),
            6 => self.event(rng)?,
            7 => self.next(rng, code)?,
            8 | 9 => return known(self.set_image(code.any_image(rng))).map(drop),
            10 | 11 => return self.offsets().map(drop),
            12 => {
                // The header allows it just before a sync.
                mutate::field(rng, &mut self.trace);
                self.sync_set(0)
            }
            _ => return self.ask(rng),
        };
        self.status = known(status)?;
        Ok(())
    }

    /// Goes on for a while as a debugger does: with events when they are pending, and past errors.
    pub(super) fn decode(&mut self, rng: &mut Rng, code: &Code) -> Verdict {
        let has_flags = !matches!(self.handle, Packet(_));
        for _ in 0..pick(rng, &[1, 5, 30, 200, 2000]) {
            let had_failed = self.status < 0;
            self.status = known(match self.status {
                ..0 if rng.bool() => self.resync(),
                ..0 => self.sync_forward(),
                flags if has_flags && flags & pts_event_pending as c_int != 0 => self.event(rng)?,
                _ => self.next(rng, code)?,
            })?;
            if had_failed && self.status < 0 && one_in(rng, 4) {
                break;
            }
        }
        Ok(())
    }

    /// Null for the kinds that need no code.
    pub(super) fn image(&mut self) -> *mut pt_image {
        match &mut self.handle {
            Instruction(it) => pt_insn_get_image(it.as_deref_mut()),
            Block(it) => pt_blk_get_image(it.as_deref_mut()),
            _ => ptr::null_mut(),
        }
    }

    fn set_image(&mut self, image: *mut pt_image) -> c_int {
        // SAFETY: the image is null or valid.
        unsafe {
            match &mut self.handle {
                Instruction(it) => pt_insn_set_image(it.as_deref_mut(), image),
                Block(it) => pt_blk_set_image(it.as_deref_mut(), image),
                _ => 0,
            }
        }
    }

    fn sync_forward(&mut self) -> c_int {
        match &mut self.handle {
            Packet(it) => pt_pkt_sync_forward(it.as_deref_mut()),
            Event(it) => pt_evt_sync_forward(it.as_deref_mut()),
            Query(it) => pt_qry_sync_forward(it.as_deref_mut(), room!()),
            Instruction(it) => pt_insn_sync_forward(it.as_deref_mut()),
            Block(it) => pt_blk_sync_forward(it.as_deref_mut()),
        }
    }

    fn sync_backward(&mut self) -> c_int {
        match &mut self.handle {
            Packet(it) => pt_pkt_sync_backward(it.as_deref_mut()),
            Event(it) => pt_evt_sync_backward(it.as_deref_mut()),
            Query(it) => pt_qry_sync_backward(it.as_deref_mut(), None),
            Instruction(it) => pt_insn_sync_backward(it.as_deref_mut()),
            Block(it) => pt_blk_sync_backward(it.as_deref_mut()),
        }
    }

    fn sync_set(&mut self, offset: u64) -> c_int {
        match &mut self.handle {
            Packet(it) => pt_pkt_sync_set(it.as_deref_mut(), offset),
            Event(it) => pt_evt_sync_set(it.as_deref_mut(), offset),
            Query(it) => pt_qry_sync_set(it.as_deref_mut(), room!(), offset),
            Instruction(it) => pt_insn_sync_set(it.as_deref_mut(), offset),
            Block(it) => pt_blk_sync_set(it.as_deref_mut(), offset),
        }
    }

    fn resync(&mut self) -> c_int {
        match &mut self.handle {
            Instruction(it) => pt_insn_resync(it.as_deref_mut()),
            Block(it) => pt_blk_resync(it.as_deref_mut()),
            _ => self.sync_forward(),
        }
    }

    /// Where it is, and where it was synchronised.
    fn offsets(&self) -> Result<[u64; 2], String> {
        let mut offsets = [MaybeUninit::new(0); 2];
        let [here, sync] = offsets.each_mut().map(Some);
        macro_rules! ask {
            ($it:ident, $offset:ident, $sync_offset:ident, $config:ident) => {{
                let it = $it.as_deref();
                known($offset(it, here))?;
                known($sync_offset(it, sync))?;
                $config(it)
            }};
        }
        let config = match &self.handle {
            Packet(it) => ask!(it, pt_pkt_get_offset, pt_pkt_get_sync_offset, pt_pkt_get_config),
            Event(it) => ask!(it, pt_evt_get_offset, pt_evt_get_sync_offset, pt_evt_get_config),
            Query(it) => ask!(it, pt_qry_get_offset, pt_qry_get_sync_offset, pt_qry_get_config),
            Instruction(it) => {
                ask!(it, pt_insn_get_offset, pt_insn_get_sync_offset, pt_insn_get_config)
            }
            Block(it) => ask!(it, pt_blk_get_offset, pt_blk_get_sync_offset, pt_blk_get_config),
        };
        let size = config.map_or(0, |it| it.end.addr() - it.begin.addr()) as u64;
        // SAFETY: both were set from the start.
        let offsets = offsets.map(|it| unsafe { it.assume_init() });
        match offsets.iter().all(|&offset| offset <= size) {
            true => Ok(offsets),
            false => Err(format!("an offset is outside the trace\n{offsets:?} of {size}")),
        }
    }

    /// Asks for the time, the clock's ratio and the address space.
    fn ask(&mut self, rng: &mut Rng) -> Verdict {
        match &mut self.handle {
            Packet(_) | Event(_) => {}
            Query(it) => {
                known(pt_qry_time(it.as_deref_mut(), room!(), room!(), None))?;
                known(pt_qry_core_bus_ratio(it.as_deref_mut(), room!()))?;
            }
            Instruction(it) => {
                known(pt_insn_time(it.as_deref_mut(), room!(), None, room!()))?;
                known(pt_insn_core_bus_ratio(it.as_deref_mut(), room!()))?;
                // SAFETY: there is that much room, and the function fills it.
                unsafe { receive(rng, |to, size| pt_insn_asid(it.as_deref(), to, size)) }?;
            }
            Block(it) => {
                known(pt_blk_time(it.as_deref_mut(), room!(), room!(), room!()))?;
                known(pt_blk_core_bus_ratio(it.as_deref_mut(), room!()))?;
                // SAFETY: as above.
                unsafe { receive(rng, |to, size| pt_blk_asid(it.as_deref(), to, size)) }?;
            }
        }
        Ok(())
    }

    fn event(&mut self, rng: &mut Rng) -> Result<c_int, String> {
        // SAFETY: there is that much room, and each function fills it.
        let (status, _) = unsafe {
            match &mut self.handle {
                Packet(_) => return Ok(self.status),
                Event(it) => receive(rng, |to, size| pt_evt_next(it.as_deref_mut(), to, size)),
                Query(it) => receive(rng, |to, size| pt_qry_event(it.as_deref_mut(), to, size)),
                Instruction(it) => {
                    receive(rng, |to, size| pt_insn_event(it.as_deref_mut(), to, size))
                }
                Block(it) => receive(rng, |to, size| pt_blk_event(it.as_deref_mut(), to, size)),
            }
        }?;
        Ok(status)
    }

    /// Takes a packet, an event, a branch, an instruction or a block.
    fn next(&mut self, rng: &mut Rng, code: &Code) -> Result<c_int, String> {
        match &mut self.handle {
            Packet(it) => {
                // SAFETY: there is that much room, and the function fills it.
                let (status, packet) =
                    unsafe { receive(rng, |to, size| pt_pkt_next(it.as_deref_mut(), to, size)) }?;
                packet.filter(|_| one_in(rng, 8)).map_or(Ok(()), |it| config::encode(rng, &it))?;
                Ok(status)
            }
            Event(_) => self.event(rng),
            Query(it) => Ok(match pt_qry_cond_branch(it.as_deref_mut(), room!()) {
                ..0 => pt_qry_indirect_branch(it.as_deref_mut(), room!()),
                flags => flags,
            }),
            Instruction(it) => {
                // SAFETY: as above.
                let (status, found) =
                    unsafe { receive(rng, |to, size| pt_insn_next(it.as_deref_mut(), to, size)) }?;
                if let Some(pt_insn { ip, raw, size, .. }) = found {
                    let is_there = |(at, &byte)| code.has_had(ip.wrapping_add(at), byte);
                    let is_code = size > 0 && (0..).zip(&raw[..size.into()]).all(is_there);
                    same("an instruction is not in the code", (ip, is_code), (ip, true))?;
                }
                Ok(status)
            }
            Block(it) => {
                // SAFETY: as above.
                let (status, found) =
                    unsafe { receive(rng, |to, size| pt_blk_next(it.as_deref_mut(), to, size)) }?;
                match found {
                    Some(pt_block { ninsn: 0, .. }) => {
                        Err("a block is empty without an error".into())
                    }
                    _ => Ok(status),
                }
            }
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        match self {
            Packet(it) => pt_pkt_free_decoder(it.take()),
            Event(it) => pt_evt_free_decoder(it.take()),
            Query(it) => pt_qry_free_decoder(it.take()),
            Instruction(it) => pt_insn_free_decoder(it.take()),
            Block(it) => pt_blk_free_decoder(it.take()),
        }
    }
}
