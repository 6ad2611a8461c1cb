//! What `--last` says on standard error: whose instructions these are, and which one faulted.

use libipt::flow::Step;
use libipt_cli::{Report, disassembly::Disassembler};
use libipt_recording::{CodeSpace, Context, Ending, Exits, Item, Reader, symbols::Symbolizer};
use std::collections::BTreeMap;

/// Follows the threads of the listing to their ends.
#[derive(Default)]
pub(crate) struct Tail {
    /// That of the first instruction, which no label precedes.
    first: Option<Context>,
    /// By thread id.
    threads: BTreeMap<Option<u32>, Thread>,
    /// The thread of the last instruction.
    last: Option<u32>,
}

#[derive(Default)]
struct Thread {
    ending: Ending,
    context: Context,
    space: CodeSpace,
}

fn tid(context: &Context) -> Option<u32> {
    context.thread.as_ref().map(|thread| thread.tid)
}

impl Tail {
    /// Takes note of `item`, the last of `reader`.
    pub(crate) fn item(&mut self, item: &Item, reader: &Reader) {
        let (context, decoder) = (reader.context(), reader.decoder());
        let thread = self.threads.entry(tid(context)).or_default();
        let is_own = match item {
            Item::Step(Step::Block(block)) => thread.ending.block(block),
            Item::Step(Step::Run(_)) => thread.ending.run(decoder.transitions(), decoder),
            Item::Step(Step::Event(event)) => thread.ending.event(event, reader.space()),
            Item::Error(_) | Item::Gap(_) => return thread.ending.lose(),
            _ => return,
        };
        let is_code = matches!(item, Item::Step(step) if step.instruction_count() != 0);
        if is_own {
            thread.space.clone_from(reader.space());
        }
        if is_own || is_code {
            thread.context.clone_from(context);
        }
        if is_code {
            self.first.get_or_insert_with(|| context.clone());
            self.last = tid(context);
        }
    }

    /// `reader` has yielded its last item.
    pub(crate) fn finish(&mut self, reader: &Reader) {
        for (tid, thread) in &mut self.threads {
            thread.ending.is_cut_off |= tid.is_some_and(|tid| reader.lacks_end_of(tid));
        }
    }

    /// Instructions are written in AT&T syntax if `att`.
    pub(crate) fn explain(
        &self,
        exits: &Exits,
        symbolizer: &Symbolizer,
        att: bool,
        to: &mut Report,
    ) {
        if let Some((first, last)) = self.first.as_ref().zip(self.threads.get(&self.last))
            && last.context != Context::default()
        {
            let last = &last.context;
            to.note(match tid(first) == tid(last) {
                true => format!("the listing ends in [{last}]"),
                false => format!("the listing starts in [{first}] and ends in [{last}]"),
            });
        }
        let endings = Vec::from_iter(self.threads.iter().map(|(&tid, it)| (tid, it.ending)));
        let faults = exits.faults(&endings);
        for ((&tid, thread), &has_faulted) in self.threads.iter().zip(&faults) {
            let Some(at) = thread.ending.pending() else { continue };
            let who = tid.map_or("the code".into(), |tid| format!("tid {}", tid.cast_signed()));
            let place = || thread.describe(at, symbolizer, att);
            let first_to_end = tid.and_then(|tid| exits.first_after(tid, &thread.ending));
            to.note(match first_to_end.filter(|&it| Some(it) != tid) {
                _ if has_faulted => format!("{who} faulted or was killed at {}", place()),
                _ if tid != self.last || thread.ending.is_cut_off || faults.contains(&true) => continue,
                Some(other) => format!(
                    "{who} was ended after tid {other}, whose last instructions `--tid {other}` lists"
                ),
                None => format!("a fault or an interrupt stopped {who} at {}", place()),
            });
        }
    }
}

impl Thread {
    /// The instruction at `ip`, with its function and line.
    fn describe(&self, ip: u64, symbolizer: &Symbolizer, att: bool) -> String {
        let Some(location) = self.space.locate(ip) else {
            return format!("{ip:#x}, where no code is mapped");
        };
        let mut words = format!("{ip:#x}");
        words.extend(symbolizer.symbol(location).map(|it| format!(" in {it}")));
        words.extend(symbolizer.source_line(location).map(|it| format!(" ({it})")));
        if let Some(instruction) = self.ending.instruction(ip, &self.space) {
            words += ": ";
            words +=
                Disassembler::new(att).text(instruction.bytes(), ip, instruction.mode()).trim_end();
        }
        words
    }
}
