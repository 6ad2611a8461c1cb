use super::*;

const FIRST: AddressSpace = AddressSpace { cr3: Some(0x1000), vmcs: None };
const SECOND: AddressSpace = AddressSpace { cr3: Some(0x2000), vmcs: None };
const GUEST: AddressSpace = AddressSpace { cr3: Some(0x1000), vmcs: Some(0x7000) };

fn read(image: &Image, space: AddressSpace, address: u64) -> Vec<u8> {
    let mut buffer = [0; 16];
    let size = image.read(space, address, &mut buffer);
    buffer[..size].to_vec()
}

#[test]
fn a_later_section_replaces_what_it_overlaps() {
    let mut image = Image::new();
    image.map(10, [1, 2, 3]);
    image.map(13, [4]);
    image.map(14, [5, 6, 7]);
    image.map(12, [0; 3]);
    assert_eq!(read(&image, AddressSpace::ANY, 10), [1, 2, 0, 0, 0, 6, 7]);
    assert_eq!(image.ranges(), [10..=16]);
}

#[test]
fn the_latest_of_the_sections_that_match_the_address_space_is_visible() {
    let mut image = Image::new();
    image.map(10, [1; 4]);
    image.map_in(FIRST, 11, [2; 2]);
    image.map_in(SECOND, 12, [3; 3]);
    image.map_in(GUEST, 10, [4]);
    assert_eq!(read(&image, FIRST, 10), [4, 2, 2, 1]);
    assert_eq!(read(&image, SECOND, 10), [1, 1, 3, 3, 3]);
    assert_eq!(read(&image, AddressSpace { vmcs: Some(0x8000), ..GUEST }, 10), [1, 2, 2, 1]);
    assert_eq!(read(&image, AddressSpace::ANY, 10), [4, 2, 3, 3, 3]);
}

#[test]
fn unmapping_cuts_a_hole_into_every_address_space() {
    let mut image = Image::new();
    image.map(10, [1, 2, 3, 4]);
    image.map_in(FIRST, 12, [5]);
    image.unmap(11..=12);
    assert_eq!(image.ranges(), [10..=10, 13..=13]);
    assert_eq!(read(&image, FIRST, 10), [1]);
    assert_eq!(read(&image, FIRST, 13), [4]);
}

#[test]
fn only_a_change_makes_a_new_version_and_clones_keep_the_old() {
    let mut image = Image::new();
    image.map(10, [1]);
    let old = image.clone();
    image.map(10, []);
    image.unmap(11..=20);
    assert_eq!(image.version(), old.version());
    image.unmap(10..=10);
    assert_ne!(image.version(), old.version());
    assert_eq!((image.ranges(), old.ranges()), (vec![], vec![10..=10]));
}

#[test]
fn a_callback_fills_only_the_holes_between_sections() {
    let mut image = Image::new();
    image.map(12, [1]);
    image.set_callback(|space, address, buffer| {
        buffer.fill(if space == FIRST { 8 } else { 9 });
        15_usize.saturating_sub(address as usize)
    });
    assert_eq!(read(&image, FIRST, 10), [8, 8, 1, 8, 8]);
    assert_eq!(read(&image, SECOND, 13), [9, 9]);
    assert_eq!(image.ranges(), [12..=12]);
}

#[test]
fn a_lazy_section_is_fetched_only_when_it_is_read() {
    #[derive(Default)]
    struct Lazy(std::sync::OnceLock<Bytes>);
    impl Source for Lazy {
        fn bytes(&self) -> Option<&Bytes> {
            Some(self.0.get_or_init(|| [1, 2, 3].into()))
        }
    }
    let (mut image, lazy) = (Image::new(), Arc::new(Lazy::default()));
    image.map(10, [9; 8]);
    image.map_lazily(Span::new(11, 5, 1, Arc::clone(&lazy) as _).unwrap());
    assert_eq!(read(&image, FIRST, 16), [9, 9]);
    assert!(lazy.0.get().is_none());
    assert_eq!(read(&image, FIRST, 10), [9, 2, 3]);
}

#[test]
fn a_section_ends_at_the_highest_address() {
    let mut image = Image::new();
    image.map(u64::MAX - 1, [1, 2, 3]);
    image.map_in(FIRST, u64::MAX, [4, 5]);
    assert_eq!(image.ranges(), [u64::MAX - 1..=u64::MAX]);
    assert_eq!(read(&image, FIRST, u64::MAX - 1), [1, 4]);
    image.map(0, [6]);
    assert_eq!(read(&image, SECOND, u64::MAX - 1), [1, 2, 6]);
    image.unmap(0..=u64::MAX);
    assert_eq!(image.ranges(), []);
}

#[test]
fn unmapping_in_one_address_space_cuts_every_section_that_it_sees() {
    let mut image = Image::new();
    image.map_tagged(SECOND, 11, [5], 3);
    image.map_tagged(GUEST, 11, [4], 2);
    image.map_tagged(AddressSpace::ANY, 10, [1, 2, 3], 1);
    image.unmap_in(FIRST, 11..=11);
    let mappings = image.mappings().into_iter();
    let mappings: Vec<_> = mappings.map(|it| (it.space, it.address, it.bytes[0], it.tag)).collect();
    let any = AddressSpace::ANY;
    assert_eq!(mappings, [(SECOND, 11, 5, 3), (any, 10, 1, 1), (any, 12, 3, 1)]);
}
