//! The machine code of BPF programs, which perf keeps in a header feature.

use crate::fields::{Fields, until_nul};
use libipt::Bytes;

/// One function of a program, as it was when perf asked for it.
#[derive(Clone, Debug)]
pub(crate) struct BpfFunction {
    pub(super) address: u64,
    pub(super) code: Bytes,
    /// `bpf_prog_` and a hash of its instructions, with which the kernel's name for it starts.
    pub(super) prefix: String,
    /// The name of its program.
    pub(super) program: Vec<u8>,
}

/// Where the kernel's `bpf_prog_info` has an array: the offsets of its length and of its pointer,
/// the size of an element, and perf's bit for it.
struct Array {
    length: u64,
    pointer: u64,
    element_size: u64,
    bit: u32,
}

const CODE: Array = Array { length: 16, pointer: 24, element_size: 1, bit: 0 };
const ADDRESSES: Array = Array { length: 104, pointer: 112, element_size: 8, bit: 3 };
const SIZES: Array = Array { length: 108, pointer: 120, element_size: 4, bit: 4 };
const TAGS: Array = Array { length: 180, pointer: 184, element_size: 8, bit: 8 };

/// Adds the functions of all programs in the feature, up to the first that is cut off.
pub(crate) fn read(fields: &mut Fields<'_>, functions: &mut Vec<BpfFunction>) -> Option<()> {
    for _ in 0..fields.u32()? {
        let (info_size, data_size, present) = (fields.u32()?, fields.u32()?, fields.u64()?);
        let (info, data) = (fields.bytes(info_size.into())?, fields.bytes(data_size.into())?);
        // A program that is interpreted has no machine code.
        let _ = read_program(info, data, present, functions);
    }
    Some(())
}

fn read_program(
    info: &[u8],
    data: &[u8],
    present: u64,
    functions: &mut Vec<BpfFunction>,
) -> Option<()> {
    const TAG: u64 = 8;
    const NAME: u64 = 64;
    // In the file, a pointer is an offset in `data`.
    let array = |array: Array| {
        let length = Fields::at(info, array.length).u32().filter(|_| present >> array.bit & 1 != 0);
        let mut from = Fields::at(data, Fields::at(info, array.pointer).u64()?);
        from.bytes(u64::from(length?) * array.element_size).map(Fields)
    };
    let (mut code, mut addresses, mut sizes) = (array(CODE)?, array(ADDRESSES)?, array(SIZES)?);
    let mut tags = array(TAGS).unwrap_or(Fields(&[]));
    let program = until_nul(Fields::at(info, NAME).bytes(16)?);
    loop {
        let (address, code) = (addresses.u64()?, code.bytes(sizes.u32()?.into())?);
        let tag = tags.u64().or(Fields::at(info, TAG).u64())?.swap_bytes();
        let prefix = format!("bpf_prog_{tag:016x}");
        if !code.is_empty() {
            functions.push(BpfFunction {
                address,
                code: code.into(),
                prefix,
                program: program.into(),
            });
        }
    }
}
