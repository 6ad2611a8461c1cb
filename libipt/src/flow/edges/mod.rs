//! Edge coverage of many short traces, for fuzzers.

mod exact;
mod map;

use super::{
    Block, Coverage, Detail, Edge, Options, Recovery, Stats, Step, Stream, Transition,
    batch_event::{BatchEvent, Kind},
    cache::{Cache, ContextId},
    fast::{self, Track},
    marks::Marks,
    stream::Turn,
};
use crate::{Bytes, Config, Error, Trace, event::EventKind, image::Image};
use exact::Exact;
use map::{MapSink, Summaries};
use std::fmt;

/// Each image that has been replaced may hold a whole program.
const MOST_ABANDONED: usize = 8;

/// Finds the [`Edge`]s that one trace after another has taken through the same program. It keeps
/// what it has learnt about the code, so make it once.
///
/// Returns may be compressed. An interrupt changes no edge, and none leads across an overflow or an
/// error; decoding goes on after both, as with [`Recovery::Cautious`]. With
/// [`Config::filters`], only branches within those count, whether or not the processor applied them.
///
/// ```
/// use libipt::flow::{Edge, EdgeDecoder};
/// use libipt::packet::{CompressedIp::Full, Packet, Tnt};
/// use libipt::{Config, image::Image};
///
/// let mut image = Image::new();
/// image.map(0x1000, [0x90, 0x75, 0xfd, 0xc3]); // again: nop; jnz again; ret
/// let mut trace = Vec::new();
/// let outcomes = Packet::Tnt8(Tnt { bits: 0b110, len: 3 });
/// for packet in [Packet::Psb, Packet::Fup(Full(0x1000)), Packet::PsbEnd, outcomes] {
///     packet.encode(&mut trace)?;
/// }
///
/// let mut decoder = EdgeDecoder::new(image, &Config::default());
/// let (again, out) = (Edge { from: 0x1001, to: 0x1000 }, Edge { from: 0x1001, to: 0x1003 });
/// assert_eq!(decoder.edges(&trace).0, [(again, 2), (out, 1)]);
///
/// let mut map = vec![0; 1 << 16];
/// assert!(decoder.fill_map(&trace, &mut map).is_complete());
/// assert_eq!(map[again.index_in(map.len())], 2);
/// # Ok::<(), libipt::ErrorKind>(())
/// ```
pub struct EdgeDecoder {
    follower: Follower,
    summaries: Summaries,
    exact: Exact,
}

/// What kept an [`EdgeDecoder`] from seeing all edges of a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EdgeReport {
    /// How often the processor dropped packets.
    pub overflows: u64,
    /// How many errors there were.
    pub errors: u64,
    /// The first of them.
    pub first_error: Option<Error>,
    /// The bytes that could not be decoded: before the first PSB, after errors, and in a last packet
    /// that is cut off.
    pub lost_bytes: u64,
}

impl EdgeReport {
    /// Whether nothing was lost. Otherwise a fuzzer should run the input again before it trusts the
    /// edges.
    pub fn is_complete(&self) -> bool {
        *self == Self::default()
    }
}

impl EdgeDecoder {
    /// A decoder for traces of the code in `image`.
    pub fn new(image: Image, config: &Config) -> Self {
        let mut options = Options {
            detail: Detail::Transitions,
            marks: true,
            track_time: false,
            ..Options::default()
        };
        options.set_recovery(Recovery::Cautious);
        let mut cache = Cache::new(options);
        cache.graph_mut().expect_many_targets();
        let follower = Follower {
            image,
            config: config.clone(),
            joins_traces: false,
            last_stream: None,
            cache,
            track: Box::default(),
            marks: Marks::default(),
            stats: Stats::default(),
        };
        Self { follower, summaries: Summaries::default(), exact: Exact::default() }
    }

    /// Looks code up in `image` from the next trace on. Each version of an image is learnt by
    /// itself, so keep a clone of one that comes again.
    pub fn set_image(&mut self, image: Image) {
        self.follower.image = image;
    }

    /// Whether each trace goes on where the last one ended, and so needs no PSB at its start; off
    /// at first. Set it for the consecutive parts of one buffer that perf has filled.
    pub fn join_traces(&mut self, joins: bool) {
        self.follower.joins_traces = joins;
        self.follower.last_stream = None;
    }

    /// Adds one to the [counter](Edge::index_in) of each edge that `trace` takes. Counters stop at
    /// 255. The `map` may have any length, of which 256 MiB are used, and is not cleared first.
    pub fn fill_map(&mut self, trace: &[u8], map: &mut [u8]) -> EdgeReport {
        let mut sink = MapSink { summaries: &mut self.summaries, map };
        self.follower.follow(trace, &mut sink)
    }

    /// The edges that `trace` takes, in order of their addresses, and how often it takes each.
    pub fn edges(&mut self, trace: &[u8]) -> (Vec<(Edge, u64)>, EdgeReport) {
        self.exact.clear();
        let report = self.follower.follow(trace, &mut self.exact);
        (self.exact.sorted(), report)
    }

    /// What the decoder has done so far.
    pub fn stats(&self) -> Stats {
        self.follower.cache.complete(self.follower.stats)
    }
}

impl fmt::Debug for EdgeDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EdgeDecoder").field("stats", &self.stats()).finish_non_exhaustive()
    }
}

/// Takes the edges of a trace.
trait Sink {
    /// Takes an edge that has passed the filters.
    fn edge(&mut self, edge: Edge);

    /// Takes the edges between the blocks of these consecutive `transitions`.
    fn transitions(&mut self, transitions: &[Transition], code: Learnt<'_>);

    /// The trace has ended, or the cache is about to forget its transitions.
    fn settle(&mut self, _code: Learnt<'_>) {}
}

/// The transitions that a decoder knows. No code is shared, so each has its own addresses.
#[derive(Clone, Copy)]
struct Learnt<'a> {
    cache: &'a Cache,
    config: &'a Config,
}

impl Learnt<'_> {
    fn blocks(self, transition: Transition) -> impl DoubleEndedIterator<Item = Block> {
        let hops = self.cache.paths().hops(transition).iter();
        hops.map(|hop| self.cache.graph().block(ContextId::default(), hop.node(), None))
    }

    fn last_block(self, transition: Transition) -> Option<Block> {
        self.blocks(transition).next_back()
    }

    /// The address at which `transition` starts.
    fn start(self, transition: Transition) -> u64 {
        self.blocks(transition).next().map_or(0, |block| block.ip)
    }

    /// The source of the edge that leaves `block`, if there is one and it counts.
    fn source(self, block: Block) -> Option<u64> {
        Some(block.last_ip).filter(|&ip| block.last_class.needs_trace() && self.config.traces(ip))
    }

    /// The edges that count within `transition`.
    fn inner_edges(self, transition: Transition) -> impl Iterator<Item = Edge> {
        let pairs = self.blocks(transition).zip(self.blocks(transition).skip(1));
        pairs.filter_map(move |(from, to)| Some(Edge { from: self.source(from)?, to: to.ip }))
    }

    fn give(self, edge: Option<Edge>, sink: &mut impl Sink) {
        if let Some(edge) = edge.filter(|edge| self.config.traces(edge.from)) {
            sink.edge(edge);
        }
    }
}

/// Follows traces, and gives their edges to a sink.
struct Follower {
    image: Image,
    config: Config,
    joins_traces: bool,
    /// The stream that the next trace continues. It holds no trace.
    last_stream: Option<Stream>,
    cache: Cache,
    track: Box<Track>,
    marks: Marks,
    stats: Stats,
}

impl Follower {
    #[allow(unsafe_code)]
    fn follow(&mut self, bytes: &[u8], sink: &mut impl Sink) -> EdgeReport {
        // SAFETY: only `stream` holds the trace. It is a local, and lets go of the trace before it is
        // kept for the next call.
        let trace = Trace::from(unsafe { Bytes::from_borrowed(bytes) });
        let is_joined = self.last_stream.is_some();
        let mut stream = self.open(trace);
        if self.cache.has_abandoned_over(MOST_ABANDONED) {
            self.clear_cache(sink);
        }

        let mut report = EdgeReport::default();
        while self.step(&mut stream, sink, &mut report) {}
        sink.settle(self.learnt());

        let Coverage { first_psb, skipped_bytes, cut_off_at } = stream.coverage();
        let size = bytes.len() as u64;
        let before = if is_joined { 0 } else { first_psb.unwrap_or(size) };
        report.lost_bytes = before + skipped_bytes + cut_off_at.map_or(0, |at| size - at);
        self.last_stream = self.joins_traces.then(|| stream.into_appendable()).flatten();
        report
    }

    fn open(&mut self, trace: Trace) -> Stream {
        let Some(mut stream) = self.last_stream.take() else {
            let mut stream = Stream::new(trace, &self.config, self.image.clone());
            stream.adopt(self.cache.options());
            return stream;
        };
        stream.set_image(self.image.clone());
        stream.append(trace);
        stream
    }

    fn learnt(&self) -> Learnt<'_> {
        Learnt { cache: &self.cache, config: &self.config }
    }

    #[cold]
    fn clear_cache(&mut self, sink: &mut impl Sink) {
        sink.settle(self.learnt());
        self.cache.clear();
        self.stats.cache_clears += 1;
    }

    /// Returns false at the end of the trace.
    fn step(&mut self, stream: &mut Stream, sink: &mut impl Sink, report: &mut EdgeReport) -> bool {
        if self.cache.is_full() {
            self.clear_cache(sink);
        }
        match stream.step(&mut self.cache) {
            Turn::Run(start) => {
                let Self { cache, track, marks, .. } = self;
                if fast::run(stream, &start, usize::MAX, cache, track, marks).is_some() {
                    self.stats.runs_replayed += 1;
                    self.give_run(stream.target_of_run(), sink);
                }
            }
            Turn::Step(Ok(Step::Event(event)), _) => {
                stream.count_event(&event);
                report.overflows += u64::from(event.kind == EventKind::Overflow);
            }
            Turn::Step(Ok(_), _) => {}
            Turn::Step(Err(error), _) => {
                report.errors += 1;
                report.first_error.get_or_insert(error);
            }
            Turn::End => return false,
        }
        self.learnt().give(stream.take_edge(), sink);
        true
    }

    /// Gives the edges of the last run, which has led to `end`.
    fn give_run(&self, end: u64, sink: &mut impl Sink) {
        let (code, transitions, mut done) = (self.learnt(), self.track.transitions(), 0);
        for event in self.marks.batch_events() {
            let stretch = &transitions[done..event.passage.transitions.into()];
            done += stretch.len();
            give_stretch(stretch, target_before(event), code, sink);
        }
        give_stretch(&transitions[done..], Some(end), code, sink);
    }
}

/// Where the last instruction before `event` has led, if that was a branch and the trace says.
fn target_before(event: &BatchEvent) -> Option<u64> {
    match event.kind {
        Kind::AsyncBranch | Kind::AsyncDisabled => Some(event.data),
        Kind::Disabled => event.ip(),
        Kind::PtWrite { .. } => None,
    }
}

/// Gives the edges of `transitions`, with no event between them, whose last block leads `to` an address.
#[inline]
fn give_stretch(
    transitions: &[Transition],
    to: Option<u64>,
    code: Learnt<'_>,
    sink: &mut impl Sink,
) {
    sink.transitions(transitions, code);
    let last = to.and(transitions.last()).and_then(|&last| code.last_block(last));
    if let Some((from, to)) = last.and_then(|block| code.source(block)).zip(to) {
        sink.edge(Edge { from, to });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::{CompressedIp::Full, Packet, Tnt};

    #[test]
    fn a_cache_that_keeps_filling_up_loses_no_edge() {
        const JUMPS: u64 = 60_000;
        let mut image = Image::new();
        image.map(0, [0x74, 0x00].repeat(JUMPS as usize));
        let outcomes = (0..JUMPS / 6).map(|index| Packet::Tnt8(Tnt { bits: index % 64, len: 6 }));
        let mut trace = Vec::new();
        for packet in
            [Packet::Psb, Packet::Fup(Full(0)), Packet::PsbEnd].into_iter().chain(outcomes)
        {
            packet.encode(&mut trace).unwrap();
        }
        let mut decoder = EdgeDecoder::new(image, &Config::default());
        let options = Options { cache_size: 1000, ..*decoder.follower.cache.options() };
        decoder.follower.cache = Cache::new(options);

        let edges = (0..JUMPS).map(|index| (Edge { from: 2 * index, to: 2 * index + 2 }, 1));
        assert!(decoder.edges(&trace).0.into_iter().eq(edges.clone()));
        let (mut map, mut expected) = (vec![0; 1 << 20], vec![0; 1 << 20]);
        edges.for_each(|(edge, _)| expected[edge.index_in(1 << 20)] += 1);
        decoder.fill_map(&trace, &mut map);
        assert!(map == expected && decoder.stats().cache_clears > 4);
    }
}
