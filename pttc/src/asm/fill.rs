//! The instructions with which `align` fills a gap. They are yasm's, for equal binaries.

/// Appends `length` bytes of instructions that do nothing in `bits`-bit code.
pub(super) fn append_nops(out: &mut Vec<u8>, length: usize, bits: u32) {
    const LONGEST: usize = 15;
    let longest = nop(LONGEST, bits);
    for _ in 0..length / LONGEST {
        out.extend(&longest);
    }
    out.extend(nop(length % LONGEST, bits));
}

fn nop(length: usize, bits: u32) -> Vec<u8> {
    let bytes: &[u8] = match (bits, length) {
        (_, 0) => &[],
        (_, 1) => &[0x90],
        (16, 2) => &[0x89, 0xf6],
        (16, 3) => &[0x8d, 0x74, 0],
        (16, 4) => &[0x8d, 0xb4, 0, 0],
        (16, 6..=8) => return [&nop(length - 4, bits)[..], &[0x8d, 0xbd, 0, 0]].concat(),
        (_, 2) => &[0x66, 0x90],
        (32, 3) => &[0x8d, 0x76, 0],
        (32, 4) => &[0x8d, 0x74, 0x26, 0],
        (32, 6) => &[0x8d, 0xb6, 0, 0, 0, 0],
        (32, 7) => &[0x8d, 0xb4, 0x26, 0, 0, 0, 0],
        (16 | 32, 5 | 8) => return [vec![0x90], nop(length - 1, bits)].concat(),
        // A jump over the rest.
        (16 | 32, _) => return [vec![0xeb, length as u8 - 2], vec![0x90; length - 2]].concat(),
        (_, 3) => &[0x0f, 0x1f, 0],
        (_, 4) => &[0x0f, 0x1f, 0x40, 0],
        (_, 5) => &[0x0f, 0x1f, 0x44, 0, 0],
        (_, 7) => &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
        (_, 8) => &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        (_, 6 | 9) => return [vec![0x66], nop(length - 1, bits)].concat(),
        _ => return [vec![0x66; length - 9], vec![0x2e], nop(8, bits)].concat(),
    };
    bytes.to_vec()
}
