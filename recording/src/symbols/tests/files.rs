//! Small ELF files, written field by field.

pub(super) const TEXT: u64 = 0x40_1000;
pub(super) const PLT: u64 = 0x40_1100;
pub(super) const GOT: u64 = 0x40_4000;
/// Where the code is in the file: nothing like its address.
pub(super) const TEXT_OFFSET: u64 = 0x78;

pub(super) const GLOBAL_FUNCTION: u8 = 0x12;
pub(super) const WEAK_FUNCTION: u8 = 0x22;
pub(super) const RESOLVER: u8 = 0x1a;
pub(super) const OBJECT: u8 = 0x11;
pub(super) const LABEL: u8 = 0;

/// Little-endian values, each with its size.
pub(super) fn fields(values: &[(u64, usize)]) -> Vec<u8> {
    values.iter().flat_map(|&(value, size)| value.to_le_bytes().into_iter().take(size)).collect()
}

/// A 64-bit program with one segment, which holds `.text` and `.plt`.
#[derive(Clone)]
pub(super) struct Program {
    pub(super) file_type: u64,
    body: Vec<u8>,
    headers: Vec<u8>,
    names: Vec<u8>,
}

impl Program {
    pub(super) fn new(plt: &[u8]) -> Self {
        Self { file_type: 3, body: Vec::new(), headers: vec![0; 64], names: vec![0] }
            .add(".text", [1, 6, TEXT, 0], &[0x90; 0x100])
            .add(".plt", [1, 6, PLT, 0], plt)
    }

    fn count(&self) -> u64 {
        self.headers.len() as u64 / 64
    }

    fn add(mut self, name: &str, [kind, flags, address, link]: [u64; 4], data: &[u8]) -> Self {
        let (name_at, offset) = (self.names.len() as u64, TEXT_OFFSET + self.body.len() as u64);
        self.headers.extend(fields(&[(name_at, 4), (kind, 4), (flags, 8), (address, 8)]));
        self.headers.extend(fields(&[(offset, 8), (data.len() as u64, 8), (link, 8)]));
        self.headers.extend(fields(&[(4, 8), (0, 8)]));
        self.names.extend(name.bytes().chain([0]));
        self.body.extend(data);
        self.body.resize(self.body.len().next_multiple_of(8), 0);
        self
    }

    pub(super) fn section(self, name: &str, flags: u64, data: &[u8]) -> Self {
        self.add(name, [1, flags, 0, 0], data)
    }

    /// Each symbol is a name, a kind, an offset in `.text` and a size.
    pub(super) fn symbols(self, dynamic: bool, symbols: &[(&str, u8, u64, u64)]) -> Self {
        let (mut strings, mut table) = (vec![0], vec![0; 24]);
        for &(name, kind, offset, size) in symbols {
            table.extend(fields(&[(strings.len() as u64, 4), (kind.into(), 2), (1, 2)]));
            table.extend(fields(&[(TEXT + offset, 8), (size, 8)]));
            strings.extend(name.bytes().chain([0]));
        }
        let (link, (name, kind)) =
            (self.count(), if dynamic { (".dynsym", 11) } else { (".symtab", 2) });
        self.add(".strtab", [3, 0, 0, 0], &strings).add(name, [kind, 0, 0, link], &table)
    }

    /// Each is a slot, the number of a symbol in the table added last, and an addend.
    pub(super) fn relocations(self, list: &[(u64, u64, u64)]) -> Self {
        let entry =
            |&(slot, symbol, addend)| fields(&[(slot, 8), (7, 4), (symbol, 4), (addend, 8)]);
        let link = self.count() - 1;
        self.add(".rela.plt", [4, 0, 0, link], &list.iter().flat_map(entry).collect::<Vec<_>>())
    }

    pub(super) fn build_id(self, id: [u8; 4]) -> Self {
        let note = [&fields(&[(4, 4), (4, 4), (3, 4)])[..], b"GNU\0", &id].concat();
        self.add(".note.gnu.build-id", [7, 0, 0, 0], &note)
    }

    /// DWARF 4 that puts the first 16 bytes of `.text` on line 7 of `file` and the next 16 on
    /// line 9. `add` stores each section.
    pub(super) fn lines(self, file: &str, add: impl Fn(Self, &str, &[u8]) -> Self) -> Self {
        let sized = |body: &[u8]| [&fields(&[(body.len() as u64, 4)]), body].concat();
        let abbreviations = [1, 0x11, 0, 0x10, 0x17, 0x11, 0x01, 0x12, 0x06, 0, 0, 0];
        let unit = fields(&[(4, 2), (0, 4), (8, 1), (1, 1), (0, 4), (TEXT, 8), (32, 4)]);
        let parameters = [1, 1, 1, 0xfb, 14, 13, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1, 0];
        let header = sized(&[&parameters, file.as_bytes(), &[0; 5]].concat());
        let rows = [3, 6, 1, 2, 16, 3, 2, 1, 2, 16, 0, 1, 1];
        let table = [&[4, 0], &header[..], &[0, 9, 2], &TEXT.to_le_bytes(), &rows].concat();
        let program = add(self, ".debug_abbrev", &abbreviations);
        add(add(program, ".debug_info", &sized(&unit)), ".debug_line", &sized(&table))
    }

    pub(super) fn finish(self) -> Vec<u8> {
        let names = self.names.clone();
        let file = self.add("", [3, 0, 0, 0], &names);
        let (size, count) = (file.body.len() as u64, file.count());
        [
            b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
            fields(&[(file.file_type, 2), (62, 2), (1, 4), (TEXT, 8), (64, 8)]),
            fields(&[(TEXT_OFFSET + size, 8), (0, 4), (64, 2), (56, 2), (1, 2), (64, 2)]),
            fields(&[(count, 2), (count - 1, 2)]),
            fields(&[(1, 4), (5, 4), (TEXT_OFFSET, 8), (TEXT, 8), (TEXT, 8)]),
            fields(&[(size, 8), (size, 8), (1, 8)]),
            file.body,
            file.headers,
        ]
        .concat()
    }
}
