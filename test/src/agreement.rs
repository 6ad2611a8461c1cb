//! Checks that every way of decoding a trace gives what the walker gives.
//!
//! The decoders run side by side, so a long trace needs no more memory than a short one.

use fastrand::Rng;
use libipt::{
    Bytes, Config, Error, Trace,
    code::{Class, Mode},
    flow::{Block, Coverage, Decoder, Detail, Mark, MarkKind, Memo, Options, Stats, Step, Stream},
    image::Image,
};
use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
    io,
};

/// A trace, and all else that may affect what it decodes to.
#[derive(Clone, Debug)]
pub struct Case {
    /// The packets.
    pub trace: Bytes,
    /// How they were recorded.
    pub config: Config,
    /// Never empty. Decoding starts with the first, and each switch turns to the next, in a circle.
    pub images: Vec<Image>,
    /// A [`Variant`] overrides the detail, threads and cache size.
    pub options: Options,
    /// Rising times at which to be woken and to switch images.
    pub alarms: Vec<u64>,
    /// Images are also switched after each so many events.
    pub events_per_image: Option<u64>,
    /// If not, no variant has marks, and images are also switched at events that could be marks.
    pub has_marks: bool,
}

impl Case {
    /// One image and the default options.
    pub fn new(trace: impl Into<Bytes>, config: Config, image: Image) -> Self {
        let (trace, images, options) = (trace.into(), vec![image], Options::default());
        Self {
            trace,
            config,
            images,
            options,
            alarms: Vec::new(),
            events_per_image: None,
            has_marks: true,
        }
    }

    /// Chooses options and alarms at random.
    #[must_use]
    pub fn varied(mut self, rng: &mut Rng) -> Self {
        let mut one_in = |count| rng.u8(..count) == 0;
        self.options.resync_on_error = one_in(2);
        self.options.resync_cautiously = one_in(2);
        self.options.track_time = !one_in(4);
        self.options.report_time = one_in(3);
        self.options.ticks = one_in(20);
        self.options.iflags = one_in(8);
        self.options.end_on_call = one_in(4);
        self.options.end_on_jump = one_in(4);
        if rng.bool() {
            let events = libipt::event::EventDecoder::new(self.trace.clone(), &self.config);
            let times: Vec<_> = events.flatten().filter_map(|event| event.time()).collect();
            let near_an_event = |_| Some(rng.choice(&times)?.saturating_add(rng.u64(..2)));
            self.alarms = (0..8).filter_map(near_an_event).collect();
            self.alarms.sort_unstable();
        }
        self.events_per_image = (rng.u8(..4) == 0).then(|| rng.u64(1..200));
        self.has_marks = self.events_per_image.is_none() || rng.bool();
        self
    }
}

/// A way of decoding, which must not affect the result.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    /// Walker or fast loop.
    pub detail: Detail,
    /// How many threads decode.
    pub threads: usize,
    /// How much they may remember.
    pub cache_size: usize,
    /// Images share what is learnt about their buffers.
    pub share_code: bool,
    /// The fast loop does without AVX2 and BMI2.
    pub portable: bool,
    /// Runs go on through events and changes of the time.
    pub marks: bool,
    /// How the trace arrives.
    pub delivery: Delivery,
}

/// How a trace arrives. The sizes of pieces are random, up to the given number of bytes.
#[derive(Clone, Copy, Debug)]
pub enum Delivery {
    /// In one piece.
    Whole,
    /// In parts, as in a perf.data.
    Parts(usize),
    /// Through a pipe.
    Pipe(usize),
}

impl Variant {
    /// One thread, the default cache and the whole trace.
    pub fn plain(detail: Detail) -> Self {
        let cache_size = Options::default().cache_size;
        Self {
            detail,
            threads: 1,
            cache_size,
            share_code: false,
            portable: false,
            marks: false,
            delivery: Delivery::Whole,
        }
    }

    /// Any way of decoding.
    pub fn random(rng: &mut Rng) -> Self {
        let piece = 1 << rng.u32(..17);
        let details = [Detail::Transitions, Detail::Counts, Detail::Transitions, Detail::Blocks];
        Self {
            detail: details[rng.usize(..4)],
            threads: rng.usize(1..=4),
            cache_size: [0, 1 << 12, 1 << 16, 1 << 20, usize::MAX][rng.usize(..5)],
            delivery: [Delivery::Whole, Delivery::Parts(piece), Delivery::Pipe(piece)]
                [rng.usize(..3)],
            portable: rng.bool(),
            share_code: rng.bool(),
            marks: rng.u8(..3) != 0,
        }
    }
}

/// What a comparison covered.
#[derive(Clone, Debug, Default)]
pub struct Covered {
    /// The instructions in the trace.
    pub instructions: u64,
    /// The most of them that one variant decoded on the fast loop.
    pub on_fast_loop: u64,
    /// The events in the trace that runs could go through.
    pub events: u64,
    /// The most events, and the most times, that one variant had as marks.
    pub marked: (u64, u64),
    /// The errors in the trace.
    pub errors: u64,
    /// How each variant went about it.
    pub stats: Vec<Stats>,
}

/// Decodes `case` with the walker and with each of `variants`.
///
/// # Errors
/// Describes the first difference in blocks, events, errors, times or the stream's state.
pub fn compare(case: &Case, variants: &[Variant]) -> Result<Covered, String> {
    let mut walker = Session::new(case, Variant::plain(Detail::Blocks));
    let mut others: Vec<_> = variants.iter().map(|variant| Session::new(case, *variant)).collect();
    let mut covered = Covered::default();
    loop {
        let expected = walker.next()?;
        let cycles = walker.cycles;
        for other in &mut others {
            other.expect(&expected, cycles).map_err(|difference| {
                let (offset, count) = (walker.decoder.stream().offset(), covered.instructions);
                let variant = other.variant;
                format!("{variant:?}, offset {offset:#x}, after {count} instructions: {difference}")
            })?;
        }
        match expected {
            Item::Block(block) => covered.instructions += block.count,
            Item::Other(Err(_), ..) => covered.errors += 1,
            Item::Other(Ok(Step::Event(event)), ..) => {
                use libipt::event::EventKind::*;
                let is_plain = matches!(
                    event.kind(),
                    Enabled { .. }
                        | Disabled
                        | AsyncDisabled { .. }
                        | AsyncBranch { .. }
                        | PtWrite { .. }
                );
                covered.events += u64::from(is_plain && !event.is_status_update());
            }
            Item::End(_) => break,
            _ => {}
        }
    }
    covered.on_fast_loop = others.iter().map(|other| other.on_fast_loop).max().unwrap_or(0);
    let most = |count: fn(&Session<'_>) -> u64| others.iter().map(count).max().unwrap_or(0);
    covered.marked = (most(|it| it.marked_events), most(|it| it.marked_times));
    covered.stats = others.iter().map(|other| other.decoder.stats()).collect();
    Ok(covered)
}

/// A step, without what may differ between decoders.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Item {
    Block(BlockFacts),
    /// Instructions that are only counted.
    Count(u64),
    Other(Result<Step, Error>, StreamFacts),
    /// A step that was a mark, so that the stream's state after it is not known.
    Marked(Step),
    End(Coverage),
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct BlockFacts {
    ip: u64,
    last_ip: u64,
    count: u64,
    last_class: Class,
    mode: Mode,
    taken: Option<bool>,
    /// A hash of its instructions and their distances from the first.
    code: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct StreamFacts {
    offset: u64,
    event_ticks: u64,
    is_enabled: bool,
    is_speculative: bool,
}

/// One decoder at work.
struct Session<'a> {
    case: &'a Case,
    variant: Variant,
    decoder: Decoder,
    /// The rest of the last run, each with the cycles before it.
    rest: VecDeque<(Item, Option<u64>)>,
    /// The rest of the last run, if it was only counted. Its events are in `rest`.
    unmatched: u64,
    /// The stream's cycles before the last item.
    cycles: Option<u64>,
    known: Known,
    alarms: &'a [u64],
    events: u64,
    switches: usize,
    on_fast_loop: u64,
    marked_events: u64,
    marked_times: u64,
}

impl<'a> Session<'a> {
    fn new(case: &'a Case, variant: Variant) -> Self {
        let mut options = case.options;
        (options.detail, options.threads) = (variant.detail, variant.threads);
        options.cache_size = variant.cache_size;
        options.portable = variant.portable;
        options.share_code = variant.share_code;
        options.marks = variant.marks && case.has_marks;
        // The hint is wrong once an event has switched images, which must do no harm.
        let (images, alarms) = (case.images.clone(), case.alarms.clone());
        let hint = move |tsc| {
            Some(images[alarms.partition_point(|&alarm| alarm <= tsc) % images.len()].clone())
        };
        let trace = deliver(&case.trace, variant.delivery);
        let stream = Stream::new(trace, &case.config, case.images[0].clone()).with_image_hint(hint);
        let mut decoder = Decoder::new(stream, options);
        decoder.wake_at(case.alarms.first().copied());
        Self {
            case,
            variant,
            decoder,
            rest: VecDeque::new(),
            cycles: None,
            marked_events: 0,
            marked_times: 0,
            unmatched: 0,
            known: Known { blocks: Memo::new(), is_shared: variant.share_code },
            alarms: &case.alarms,
            events: 0,
            switches: 0,
            on_fast_loop: 0,
        }
    }

    /// Before the walker's item `expected`, its stream had counted `cycles`.
    fn expect(&mut self, expected: &Item, cycles: Option<u64>) -> Result<(), String> {
        let is_marked = !matches!(expected, Item::Block(_)) && !self.rest.is_empty();
        let found = match self.unmatched {
            count if count != 0 && !is_marked => Item::Count(count),
            _ => self.next()?,
        };
        // Without `report_time`, the cycles between the branches of a run are not known.
        let knows_cycles = self.case.options.report_time || !matches!(found, Item::Block(_));
        match (found, expected) {
            (Item::Count(count), Item::Block(block)) if count >= block.count => {
                self.unmatched = count - block.count;
                Ok(())
            }
            _ if knows_cycles && self.cycles != cycles => {
                Err(format!("before {found:x?} come {:?} cycles, not {cycles:?}", self.cycles))
            }
            (Item::Marked(step), Item::Other(expected, _)) if Ok(step) == *expected => Ok(()),
            _ if found == *expected => Ok(()),
            _ => Err(format!("the walker gives {expected:x?}, this gives {found:x?}")),
        }
    }

    fn next(&mut self) -> Result<Item, String> {
        loop {
            if let Some((item, cycles)) = self.rest.pop_front() {
                self.cycles = cycles;
                return Ok(item);
            }
            self.cycles = self.decoder.stream().cycles();
            match self.decoder.next() {
                None => return Ok(Item::End(self.decoder.stream().coverage())),
                Some(Ok(Step::CacheFull)) => {}
                Some(Ok(Step::Block(block))) => {
                    return self.known.facts(block, &self.decoder).map(Item::Block);
                }
                Some(Ok(Step::Run(run))) => {
                    self.on_fast_loop += run.instruction_count();
                    let count = self.expand()?;
                    if self.variant.detail == Detail::Counts {
                        return Ok(Item::Count(run.instruction_count()));
                    } else if count != run.instruction_count() {
                        return Err(format!("{run:?} has {count} instructions in its blocks"));
                    }
                }
                Some(step) => return Ok(self.react(step)),
            }
        }
    }

    /// Queues the blocks and marks of the last run, and returns the instructions in those blocks.
    fn expand(&mut self) -> Result<u64, String> {
        let mut marks: VecDeque<Mark> = self.decoder.marks().collect();
        let (mut cycles, mut count) = (self.cycles, 0);
        for (number, &transition) in self.decoder.transitions().to_vec().iter().enumerate() {
            for (index, block) in
                self.decoder.blocks(transition).collect::<Vec<_>>().iter().enumerate()
            {
                while let Some(&mark) =
                    marks.front().filter(|it| (it.transition, it.block) == (number, index))
                {
                    cycles = self.queue_mark(mark);
                    marks.pop_front();
                }
                self.rest
                    .push_back((Item::Block(self.known.facts(*block, &self.decoder)?), cycles));
                count += block.instruction_count();
            }
        }
        for mark in marks {
            if (mark.transition, mark.block) != (self.decoder.transitions().len(), 0) {
                return Err(format!("{mark:x?} is out of place"));
            }
            self.queue_mark(mark);
        }
        Ok(count)
    }

    /// Returns the cycles at `mark`.
    fn queue_mark(&mut self, mark: Mark) -> Option<u64> {
        let step = match mark.kind {
            MarkKind::Event(event) => Step::Event(event),
            MarkKind::Time(now) => Step::Time(now),
            _ => return mark.cycles,
        };
        self.marked_events += u64::from(matches!(step, Step::Event(_)));
        self.marked_times += u64::from(matches!(step, Step::Time(_)));
        self.rest.push_back((Item::Marked(step), mark.cycles));
        mark.cycles
    }

    /// Does what a user who follows sideband would do.
    fn react(&mut self, step: Result<Step, Error>) -> Item {
        let mut switches = 0;
        match step {
            Ok(Step::Time(now)) => {
                switches = self.alarms.partition_point(|&alarm| alarm <= now);
                self.alarms = &self.alarms[switches..];
                self.decoder.wake_at(self.alarms.first().copied());
            }
            // Any of the others may be a mark, after which it is too late to switch.
            Ok(Step::Event(event)) if event.is_status_update() || !self.case.has_marks => {
                self.events += 1;
                let is_due = |period| self.events.is_multiple_of(period);
                switches = self.case.events_per_image.is_some_and(is_due).into();
            }
            _ => {}
        }
        if switches > 0 {
            self.switches += switches;
            let images = &self.case.images;
            self.decoder.set_image(images[self.switches % images.len()].clone());
        }
        let stream = self.decoder.stream();
        let state = StreamFacts {
            offset: stream.offset(),
            event_ticks: stream.event_ticks(),
            is_enabled: stream.is_enabled(),
            is_speculative: stream.is_speculative(),
        };
        Item::Other(step, state)
    }
}

/// What each block index has stood for, kept as users keep their work.
struct Known {
    /// The address, the length and the hash of the code.
    blocks: Memo<Block, (u64, u64, u64)>,
    is_shared: bool,
}

impl Known {
    /// Fails if the block's index was used for another length or, unless code is shared, another
    /// address. If it was used for other bytes, the facts are wrong.
    fn facts(&mut self, block: Block, decoder: &Decoder) -> Result<BlockFacts, String> {
        let (ip, last_ip, count) = (block.ip(), block.last_ip(), block.instruction_count());
        let before = *self.blocks.entry(decoder, &block).get_or_insert_with(|| {
            let mut hasher = DefaultHasher::new();
            for instruction in decoder.instructions(&block) {
                (instruction.ip().wrapping_sub(ip), instruction.bytes()).hash(&mut hasher);
            }
            (ip, count, hasher.finish())
        });
        if before.1 != count || before.0 != ip && !self.is_shared {
            return Err(format!(
                "{block:x?} has the index of the block (ip, count, _) {before:x?}"
            ));
        }
        let (last_class, mode, taken) = (block.last_class(), block.mode(), block.taken());
        Ok(BlockFacts { ip, last_ip, count, last_class, mode, taken, code: before.2 })
    }
}

fn deliver(trace: &Bytes, delivery: Delivery) -> Trace {
    let pieces = |most: usize| {
        let (mut rng, mut rest) = (Rng::with_seed(most as u64), trace.clone());
        std::iter::from_fn(move || {
            let piece = rest.slice(..rng.usize(1..=most));
            rest = rest.slice(piece.len()..);
            (!piece.is_empty()).then_some(piece)
        })
    };
    match delivery {
        Delivery::Whole => trace.clone().into(),
        Delivery::Parts(most) => Trace::from_parts(pieces(most)),
        Delivery::Pipe(most) => {
            Trace::from_reader(Pipe(pieces(most).map(io::Cursor::new).collect()))
        }
    }
}

/// No read goes beyond the end of a piece.
struct Pipe(VecDeque<io::Cursor<Bytes>>);

impl io::Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(piece) = self.0.front_mut() else { return Ok(0) };
        let size = piece.read(buffer)?;
        if piece.position() == piece.get_ref().len() as u64 {
            self.0.pop_front();
        }
        Ok(size)
    }
}
