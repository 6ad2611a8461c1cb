//! The structs and enums of our header beside those of Debian's, as the C compiler lays them out.

use crate::support::{compile, output_of, prefix};
use gimli::{AttributeValue, EndianSlice, LittleEndian, UnitOffset, UnitRef};
use object::{Object, ObjectSection};
use std::{collections::BTreeMap, fs, path::Path};

type Unit<'a> = UnitRef<'a, EndianSlice<'a, LittleEndian>>;
type Entry<'a> = gimli::DebuggingInformationEntry<EndianSlice<'a, LittleEndian>>;

/// Each struct and member by its path, with its offset and size in bits; each enumerator with its value.
type Layout = BTreeMap<String, (u64, u64)>;

fn name<'a>(unit: Unit<'a>, entry: &Entry<'a>) -> Option<String> {
    let name = unit.attr_string(entry.attr_value(gimli::DW_AT_name)?).unwrap();
    Some(name.to_string_lossy().into())
}

fn number(entry: &Entry<'_>, attribute: gimli::DwAt) -> Option<u64> {
    entry.attr_value(attribute)?.udata_value()
}

fn type_of<'a>(unit: Unit<'a>, entry: &Entry<'a>) -> Entry<'a> {
    let Some(AttributeValue::UnitRef(offset)) = entry.attr_value(gimli::DW_AT_type) else {
        panic!("{entry:?} has no type");
    };
    let found = unit.entry(offset).unwrap();
    if found.tag() == gimli::DW_TAG_typedef { type_of(unit, &found) } else { found }
}

fn children(unit: Unit<'_>, offset: Option<UnitOffset>) -> Vec<Entry<'_>> {
    let mut tree = unit.entries_tree(offset).unwrap();
    let (mut nodes, mut entries) = (tree.root().unwrap().children(), Vec::new());
    while let Some(node) = nodes.next().unwrap() {
        entries.push(node.entry().clone());
    }
    entries
}

fn bit_size<'a>(unit: Unit<'a>, kind: &Entry<'a>) -> u64 {
    number(kind, gimli::DW_AT_byte_size).map(|bytes| 8 * bytes).unwrap_or_else(|| {
        let last = number(&children(unit, Some(kind.offset()))[0], gimli::DW_AT_upper_bound);
        (last.unwrap() + 1) * bit_size(unit, &type_of(unit, kind))
    })
}

fn add<'a>(unit: Unit<'a>, kind: &Entry<'a>, path: &str, start: u64, layout: &mut Layout) {
    for child in children(unit, Some(kind.offset())) {
        let Some(name) = name(unit, &child) else { continue };
        if let Some(value) = number(&child, gimli::DW_AT_const_value) {
            layout.insert(name, (value, 0));
            continue;
        }
        let bytes = number(&child, gimli::DW_AT_data_member_location).unwrap_or(0);
        let start = start + number(&child, gimli::DW_AT_data_bit_offset).unwrap_or(8 * bytes);
        let (kind, path) = (type_of(unit, &child), format!("{path}.{name}"));
        let size = number(&child, gimli::DW_AT_bit_size).unwrap_or_else(|| bit_size(unit, &kind));
        add(unit, &kind, &path, start, layout);
        layout.insert(path, (start, size));
    }
}

fn layout_of(header: &Path) -> Layout {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("empty.c"), folder.path().join("empty"));
    fs::write(&source, "int main(void) { return 0; }").unwrap();
    let mut command = compile("cc", &program);
    command.args(["-gdwarf-5", "-fno-eliminate-unused-debug-types", "-include"]);
    output_of(command.arg(header).arg(source));

    let bytes = fs::read(program).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let dwarf = gimli::Dwarf::load(|id| {
        let data = file.section_by_name(id.name()).map_or(Ok(&[][..]), |it| it.data());
        data.map(|data| EndianSlice::new(data, LittleEndian))
    });
    let dwarf = dwarf.unwrap();
    let unit = dwarf.unit(dwarf.units().next().unwrap().unwrap()).unwrap();
    let (unit, mut layout) = (unit.unit_ref(&dwarf), Layout::new());
    for entry in children(unit, None) {
        let size = number(&entry, gimli::DW_AT_byte_size);
        if let Some((name, size)) = name(unit, &entry).filter(|it| it.starts_with("pt_")).zip(size)
        {
            add(unit, &entry, &name, 0, &mut layout);
            layout.insert(name, (0, 8 * size));
        }
    }
    layout
}

#[test]
#[ignore = "needs the header of Debian's libipt"]
fn nothing_moves_and_only_the_event_grows() {
    let ours = layout_of(&prefix().join("include/intel-pt.h"));
    let theirs = layout_of(Path::new("/usr/include/intel-pt.h"));
    assert!(theirs.len() > 400, "{}", theirs.len());
    let changes = theirs.iter().filter(|&(path, place)| ours.get(path) != Some(place));
    let changes: Vec<_> = changes.map(|(path, &old)| (&**path, old, ours.get(path))).collect();
    assert_eq!(
        changes,
        [
            ("pt_event", (0, 64 * 8), Some(&(0, 72 * 8))),
            ("pt_event.variant", (40 * 8, 24 * 8), Some(&(40 * 8, 32 * 8))),
        ]
    );
}
