//! Rendering pieces of a trace on other threads.
//!
//! The trace is divided into cells of a fixed size. A cell's piece runs from its first PSB to that
//! of the next cell. A worker renders it from a guess of the state there. The piece counts only
//! if the main dumper arrives in just that state, so the output never depends on the workers.

use crate::dumper::{Dumper, State};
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

pub(crate) const CELL: u64 = 128 << 10;
/// Holds at least one whole segment at perf's default PSB period of 16 KiB.
const WARM_UP: u64 = 36 << 10;
/// A worker leaves the rest of a piece to the main dumper once it has this much text.
const MOST_TEXT: usize = 6 << 20;
/// Writing the text is serial, and cannot keep up with more workers.
const MOST_WORKERS: usize = 8;
/// After this time a worker is taken to wait for a pipe, with lines that should be printed.
const PATIENCE: Duration = Duration::from_millis(100);

struct Job {
    cell: u64,
    scout: Dumper,
    text: Text,
    reply: Sender<Option<Piece>>,
}

/// The rendered part of a trace.
pub(crate) struct Piece {
    /// The offset of its first PSB.
    pub(crate) start: u64,
    /// The state in which it was begun.
    pub(crate) assumed: State,
    pub(crate) text: Text,
    /// The dumper at its end.
    pub(crate) scout: Dumper,
}

/// The threads and the pieces that they are working on.
pub(crate) struct Workers {
    jobs: Sender<Job>,
    most_pending: usize,
    pending: VecDeque<(u64, Receiver<Option<Piece>>)>,
    spare_texts: Vec<Text>,
}

impl Workers {
    /// `None` if no thread can be started.
    pub(crate) fn start(threads: usize) -> Option<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        // They are never joined, since one may wait for a pipe long after the output has closed.
        let spawn = |_: &usize| {
            let queue = Arc::clone(&queue);
            let next = move || queue.lock().ok()?.recv().ok();
            thread::Builder::new().spawn(|| std::iter::from_fn(next).for_each(Job::run)).is_ok()
        };
        let count = (0..threads.min(MOST_WORKERS)).filter(spawn).count();
        let (pending, spare_texts) = Default::default();
        (count > 0).then_some(Self { jobs, most_pending: count + 2, pending, spare_texts })
    }

    /// Orders the cells after `cell`, and returns the piece of `cell` if there is one.
    pub(crate) fn piece(&mut self, cell: u64, dumper: &Dumper) -> Option<Piece> {
        self.pending.retain(|&(ordered, _)| ordered >= cell);
        while self.pending.len() < self.most_pending {
            let cell = self.pending.back().map_or(cell, |&(last, _)| last + 1);
            let (reply, piece) = mpsc::channel();
            let text = self.spare_texts.pop().unwrap_or_default();
            self.jobs.send(Job { cell, scout: dumper.scout(), text, reply }).ok()?;
            self.pending.push_back((cell, piece));
        }
        let (_, piece) = self.pending.pop_front()?;
        let is_arriving = dumper.trace().size().is_none();
        if is_arriving { piece.recv_timeout(PATIENCE).ok()? } else { piece.recv().ok()? }
    }

    /// Takes back the memory of a piece.
    pub(crate) fn recycle(&mut self, mut text: Text) {
        text.clear();
        self.spare_texts.push(text);
    }
}

impl Job {
    fn run(self) {
        let Self { cell, mut scout, mut text, reply } = self;
        let first_psb = |cell| scout.find_psb(cell * CELL..(cell + 1) * CELL);
        let bounds = first_psb(cell).map(|start| (start, first_psb(cell + 1)));
        let piece = bounds.map(|(start, end)| {
            let end = end.unwrap_or((cell + 1) * CELL);
            scout.warm_up(start, WARM_UP);
            let assumed = scout.state();
            while scout.is_before(end) && text.len() < MOST_TEXT {
                scout.step(end, &mut text);
            }
            Piece { start, assumed, text, scout }
        });
        // The main dumper may have gone on without it.
        let _ = reply.send(piece);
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
            let (tsc, tma) = (Packet::Tsc(segment << 20), Packet::Tma { ctc: 0, fast_counter: 0 });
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
        (config.clock.cpuid_0x15_eax, config.clock.cpuid_0x15_ebx) = (2, 100);
        let printer = Printer::new(layout, config, 0..=u64::MAX, None);
        let mut dumper = Dumper::new(trace.into(), printer, Arc::new(Templates::new(layout)));
        let go_to = |dumper: &mut Dumper, offset| {
            while dumper.is_before(offset) {
                dumper.step(offset, &mut Text::default());
            }
        };

        go_to(&mut dumper, CELL);
        let mut workers = Workers::start(2).unwrap();
        for cell in 1..4 {
            let piece = workers.piece(cell, &dumper).unwrap();
            go_to(&mut dumper, piece.start);
            assert_eq!(dumper.state(), piece.assumed);
        }
    }
}
