//! Rendering chunks of a trace on other threads.
//!
//! Chunk `n` runs from the first PSB at or after `n * CHUNK_SIZE` to the start of the next chunk. A
//! worker renders it from a guess of the state there. Its text counts only if the main dumper
//! arrives in just that state, so the output never depends on the workers.

use crate::dumper::{Dumper, DumperState};
use libipt_cli::Text;
use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::Duration,
};

pub(crate) const CHUNK_SIZE: u64 = 128 << 10;
/// Holds at least one whole segment at perf's default PSB period of 16 KiB.
const WARM_UP: u64 = 36 << 10;
/// A worker leaves the rest of a chunk to the main dumper once it has this much text.
const MOST_TEXT: usize = 6 << 20;
/// Writing the text is serial, and cannot keep up with more workers.
const MOST_WORKERS: usize = 8;
/// After this time a worker is taken to wait for a pipe, with lines that should be printed.
const PATIENCE: Duration = Duration::from_millis(100);

/// A chunk to render.
struct ChunkJob {
    number: u64,
    dumper: Dumper,
    text: Text,
    reply: Sender<Option<RenderedChunk>>,
}

/// A worker's result.
pub(crate) struct RenderedChunk {
    /// The offset of its first PSB.
    pub(crate) start: u64,
    /// The state in which it was begun.
    pub(crate) assumed: DumperState,
    pub(crate) text: Text,
    /// The dumper at its end.
    pub(crate) dumper: Dumper,
}

/// The threads and the chunks that they are working on.
pub(crate) struct Workers {
    jobs: Sender<ChunkJob>,
    most_pending: usize,
    pending: VecDeque<(u64, Receiver<Option<RenderedChunk>>)>,
    spare_texts: Vec<Text>,
}

impl Workers {
    /// `None` if no thread can be started.
    pub(crate) fn start(threads: usize) -> Option<Self> {
        let (jobs, queue) = mpsc::channel::<ChunkJob>();
        let queue = Arc::new(Mutex::new(queue));
        // They are never joined, since one may wait for a pipe long after the output has closed.
        let spawn = |_: &usize| {
            let queue = Arc::clone(&queue);
            let next = move || queue.lock().ok()?.recv().ok();
            thread::Builder::new()
                .spawn(|| std::iter::from_fn(next).for_each(ChunkJob::run))
                .is_ok()
        };
        let count = (0..threads.min(MOST_WORKERS)).filter(spawn).count();
        (count > 0).then_some(Self {
            jobs,
            most_pending: count + 2,
            pending: VecDeque::new(),
            spare_texts: Vec::new(),
        })
    }

    /// Orders the chunks after chunk `number`, and returns that one if it was rendered.
    pub(crate) fn rendered(&mut self, number: u64, dumper: &Dumper) -> Option<RenderedChunk> {
        self.pending.retain(|&(ordered, _)| ordered >= number);
        while self.pending.len() < self.most_pending {
            let number = self.pending.back().map_or(number, |&(last, _)| last + 1);
            let (reply, chunk) = mpsc::channel();
            let text = self.spare_texts.pop().unwrap_or_default();
            self.jobs.send(ChunkJob { number, dumper: dumper.fork(), text, reply }).ok()?;
            self.pending.push_back((number, chunk));
        }
        let (_, chunk) = self.pending.pop_front()?;
        let is_arriving = dumper.trace().size().is_none();
        if is_arriving { chunk.recv_timeout(PATIENCE).ok()? } else { chunk.recv().ok()? }
    }

    /// Takes back the memory of a chunk.
    pub(crate) fn recycle(&mut self, mut text: Text) {
        text.clear();
        self.spare_texts.push(text);
    }
}

impl ChunkJob {
    fn run(self) {
        let Self { number, mut dumper, mut text, reply } = self;
        let first_psb = |number| dumper.find_psb(number * CHUNK_SIZE..(number + 1) * CHUNK_SIZE);
        let bounds = first_psb(number).map(|start| (start, first_psb(number + 1)));
        let chunk = bounds.map(|(start, end)| {
            let end = end.unwrap_or((number + 1) * CHUNK_SIZE);
            dumper.warm_up(start, WARM_UP);
            let assumed = dumper.state();
            while dumper.is_before(end) && text.len() < MOST_TEXT {
                dumper.step(end, &mut text);
            }
            RenderedChunk { start, assumed, text, dumper }
        });
        // The main dumper may have gone on without it.
        let _ = reply.send(chunk);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{flags::Flags, printer::Printer, templates::Templates};
    use clap::Parser;
    use libipt::{
        Config,
        packet::{CompressedIp, Packet},
    };

    /// A wrong guess only costs time, so no test of the output would notice.
    #[test]
    fn workers_guess_the_state_of_an_undamaged_trace() {
        let mut trace = Vec::new();
        for segment in 1..=40 {
            let tsc = Packet::Tsc(segment << 20);
            let tma = Packet::Tma { ctc: 0, fast_counter: 0 };
            let fup = Packet::Fup(CompressedIp::Update32(0x40_0000));
            let body = (0..3000).flat_map(|count: u16| {
                [Packet::Mtc(count as u8), Packet::Tip(CompressedIp::Update16(count))]
            });
            for packet in [Packet::Psb, tsc, tma, fup, Packet::PsbEnd].into_iter().chain(body) {
                packet.encode(&mut trace).unwrap();
            }
        }
        let layout =
            Flags::parse_from(["ptdump", "--time", "--time-delta", "--lastip", "-"]).layout;
        let mut config = Config::default();
        config.clock.cpuid_0x15_eax = 2;
        config.clock.cpuid_0x15_ebx = 100;
        let printer = Printer::new(layout, config, 0..=u64::MAX, None);
        let mut dumper = Dumper::new(trace.into(), printer, Arc::new(Templates::new(layout)));
        let go_to = |dumper: &mut Dumper, offset| {
            while dumper.is_before(offset) {
                dumper.step(offset, &mut Text::default());
            }
        };

        go_to(&mut dumper, CHUNK_SIZE);
        let mut workers = Workers::start(2).unwrap();
        for number in 1..4 {
            let chunk = workers.rendered(number, &dumper).unwrap();
            go_to(&mut dumper, chunk.start);
            assert_eq!(dumper.state(), chunk.assumed);
        }
    }
}
