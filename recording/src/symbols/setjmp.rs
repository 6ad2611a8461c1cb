//! Knowing `setjmp` by its code, in a static program that was stripped.

use super::{
    layout::Layout,
    references::{self, Reference},
};

/// `_setjmp` sets an argument and then jumps on, all within this many bytes.
const WRAPPER_SIZE: usize = 14;

/// Whether the function at `address` is the 64-bit `setjmp` of glibc or musl, or leads to it.
pub(super) fn is_at(address: u64, layout: &Layout) -> bool {
    let Some(code) = layout.bytes_at(address) else { return false };
    let jumps = references::in_code(code.slice(..WRAPPER_SIZE), address);
    let targets = jumps.filter(|(reference, _)| *reference == Reference::Jump);
    let mut starts = targets.filter_map(|(_, target)| layout.bytes_at(target)).chain([code]);
    starts.any(|code| saves_rbx(&code))
}

/// No compiled function starts by storing its caller's rbx through its first argument.
fn saves_rbx(code: &[u8]) -> bool {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const MOV_TO_RDI_FROM_RBX: &[u8] = &[0x48, 0x89, 0x1f];
    code.strip_prefix(ENDBR64).unwrap_or(code).starts_with(MOV_TO_RDI_FROM_RBX)
}
