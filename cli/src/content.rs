//! Telling from its first bytes what a file is.

use libipt_recording::is_bundle_description;

/// What a file holds, as far as its start shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    Empty,
    PerfData,
    /// The description of a trace bundle of lldb.
    Bundle,
    Elf,
    /// Holds the format's name and the command that unpacks it to standard output.
    Compressed(&'static str, &'static str),
    Sideband,
    Text,
    /// Possibly a trace.
    Unknown,
}

/// How many bytes tell the formats apart that have a signature.
pub(crate) const SIGNATURE_SIZE: usize = 8;

const SIGNATURES: [(&[u8], Content); 8] = [
    (b"PERFILE2", Content::PerfData),
    (b"2ELIFREP", Content::PerfData),
    (b"\x7fELF", Content::Elf),
    (b"\x28\xb5\x2f\xfd", Content::Compressed("zstd", "zstdcat")),
    (b"\x1f\x8b\x08", Content::Compressed("gzip", "zcat")),
    (b"\xfd7zXZ\0", Content::Compressed("xz", "xzcat")),
    (b"\x04\x22\x4d\x18", Content::Compressed("lz4", "lz4cat")),
    (b"PK\x03\x04", Content::Compressed("zip", "unzip -p")),
];

pub(crate) const EXPECTED: &str = "expected a raw Intel PT trace or a perf.data file";

impl Content {
    pub(crate) fn of(head: &[u8]) -> Self {
        match SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature)) {
            Some(&(_, content)) => content,
            None if head.is_empty() => Self::Empty,
            // The fourth byte is the level of compression.
            None if matches!(head, [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..]) => {
                Self::Compressed("bzip2", "bzcat")
            }
            None if is_bundle_description(head) => Self::Bundle,
            None if is_sideband(head) => Self::Sideband,
            None if is_text(head) => Self::Text,
            None => Self::Unknown,
        }
    }

    /// Whether this is no trace even if it has the bytes of a PSB somewhere, as a decoder's own
    /// program and a compressed trace may.
    pub(crate) fn rules_out_trace(self) -> bool {
        matches!(self, Self::Empty | Self::Elf | Self::Bundle | Self::Compressed(..))
    }

    /// What to tell a user who gave this as the trace, when nothing in it decodes.
    pub(crate) fn explain(self) -> String {
        match self {
            Self::Empty => format!("it is empty; {EXPECTED}"),
            Self::Elf => format!("this is an ELF file; {EXPECTED} (programs go with --elf)"),
            Self::Compressed(format, unpack) => format!(
                "this is {format}-compressed data; {EXPECTED} \
                 (decompress it, or pipe it through `{unpack}` and give - as the trace)"
            ),
            Self::Sideband => format!(
                "this is a perf_event sideband file; {EXPECTED} \
                 (sideband goes with --pevent:primary)"
            ),
            Self::Text => format!("this is a text file; {EXPECTED}"),
            Self::PerfData => "this range of a perf.data file has no PSB packet; \
                 give the file without a range to read all of it"
                .into(),
            Self::Bundle => "this describes an lldb trace bundle; give one of its iptTrace files \
                 as a raw trace, or its path without a range to ptdump, ptxed or ptstat"
                .into(),
            Self::Unknown => format!("no PSB packet, so decoding has nowhere to start; {EXPECTED}"),
        }
    }
}

/// Whether `head` is a chain of perf_event records, the last perhaps cut off.
fn is_sideband(mut head: &[u8]) -> bool {
    let mut whole_records = 0;
    while let Some(&[kind, 0, 0, 0, _, _, low, high]) = head.first_chunk() {
        let size = usize::from(u16::from_le_bytes([low, high]));
        if !(1..=96).contains(&kind) || size < 8 || size % 4 != 0 {
            return false;
        }
        whole_records += usize::from(size <= head.len());
        head = head.get(size..).unwrap_or_default();
    }
    whole_records > 0 && head.len() < 8
}

/// Whether the first record of `file`, if any, has a type as small as all of perf's are.
pub(crate) fn could_be_sideband(file: &[u8]) -> bool {
    file.first_chunk().is_none_or(|&kind| u32::from_le_bytes(kind) <= u16::MAX.into())
}

/// The offset of the record inside which a sideband file ends, if it does.
pub(crate) fn cut_off_record(file: &[u8]) -> Option<usize> {
    let mut offset = 0;
    // Zeros end a file as they do perf's buffer.
    while file[offset..].iter().take(4).any(|&byte| byte != 0) {
        let Some(&[.., low, high]) = file[offset..].first_chunk::<8>() else { return Some(offset) };
        match usize::from(u16::from_le_bytes([low, high])) {
            ..8 => return None, // reading reports that as an error
            size if size > file.len() - offset => return Some(offset),
            size => offset += size,
        }
    }
    None
}

fn is_text(head: &[u8]) -> bool {
    // The last character may be cut off.
    let is_utf8 = str::from_utf8(head).map_or_else(|error| error.error_len().is_none(), |_| true);
    is_utf8 && head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}
