//! The recorded events, whose attributes give the layout of their records.

use super::features::Features;
use crate::{
    Error,
    fields::Fields,
    record::{Task, sample_type as bit},
};
use foldhash::HashMap;
use std::collections::HashSet;

const MAX_EVENTS: u64 = 1 << 16;
/// Each event has an id for every CPU or thread.
const MAX_IDS: u64 = 1 << 22;

/// An event that was recorded, such as Intel PT itself or a counter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Its name, as perf gives it.
    pub name: String,
    /// What makes it write samples.
    pub trigger: Trigger,
    /// How many samples it wrote.
    pub samples: u64,
    /// Whether it is the Intel PT event.
    pub is_intel_pt: bool,
}

/// What makes an [`Event`] write samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trigger {
    /// Nothing: it traces, counts or only carries sideband.
    None,
    /// A timer.
    Time {
        /// Its period.
        nanoseconds: u64,
    },
    /// The overflow of a counter.
    Overflow {
        /// The count between samples.
        period: u64,
    },
    /// The overflow of a counter whose period the kernel keeps adjusting.
    Frequency {
        /// The samples per second that it aims for.
        hertz: u64,
    },
}

/// The parts of a `perf_event_attr` that matter here.
#[derive(Clone, Copy, Default)]
pub(super) struct Attribute {
    pub(super) kind: u32,
    pub(super) config: u64,
    period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    branch_sample_type: u64,
    user_registers: u64,
    interrupt_registers: u64,
    samples: u64,
}

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;

impl Attribute {
    /// Older kernels have shorter attributes; what they lack is zero.
    fn read(bytes: &[u8]) -> Self {
        let word = |offset| Fields::at(bytes, offset).u64().unwrap_or(0);
        Self {
            kind: word(0) as u32,
            config: word(8),
            period: word(16),
            sample_type: word(24),
            read_format: word(32),
            flags: word(40),
            branch_sample_type: word(72),
            user_registers: word(80),
            interrupt_registers: word(96),
            samples: 0,
        }
    }

    fn flag(&self, bit: u32) -> bool {
        self.flags >> bit & 1 != 0
    }

    pub(super) fn excludes_user(&self) -> bool {
        self.flag(4)
    }

    pub(super) fn excludes_kernel(&self) -> bool {
        self.flag(5)
    }

    fn trailer(&self) -> u64 {
        const SAMPLE_ID_ALL: u32 = 18;
        if self.flag(SAMPLE_ID_ALL) { self.sample_type & bit::TRAILER } else { 0 }
    }

    fn trigger(&self) -> Trigger {
        const FREQUENCY: u32 = 10;
        match (self.kind, self.config, self.period, self.flag(FREQUENCY)) {
            (_, _, 0, _) | (SOFTWARE, 9 | 10, ..) => Trigger::None,
            (SOFTWARE, 0 | 1, hertz, true) => Trigger::Time { nanoseconds: 1_000_000_000 / hertz },
            (SOFTWARE, 0 | 1, nanoseconds, false) => Trigger::Time { nanoseconds },
            (_, _, hertz, true) => Trigger::Frequency { hertz },
            (_, _, period, false) => Trigger::Overflow { period },
        }
    }

    /// For a file that ends before its names.
    fn generic_name(&self) -> String {
        let names = match self.kind {
            HARDWARE => "cycles instructions cache-references cache-misses branches branch-misses",
            SOFTWARE => {
                "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults \
                 major-faults alignment-faults emulation-faults dummy"
            }
            _ => "",
        };
        let name = names.split_whitespace().nth(crate::fields::index(self.config));
        name.map_or_else(|| format!("type {} config {:#x}", self.kind, self.config), String::from)
    }

    /// Reads a sample as far as its CPU, which leaves `fields` at the period.
    fn read_origin(&self, fields: &mut Fields<'_>) -> Option<Sample> {
        let mut word = |bit| fields.u64_if(self.sample_type & bit != 0);
        let (identifier, _) = (word(bit::IDENTIFIER)?, word(bit::IP)?);
        let (task, time, _) = (word(bit::TID)?, word(bit::TIME)?, word(bit::ADDR)?);
        let (id, _, cpu) = (word(bit::ID)?, word(bit::STREAM_ID)?, word(bit::CPU)?);
        let (task, cpu) = (task.map(Task::from_word), cpu.map(|cpu| cpu as u32));
        Some(Sample { id: identifier.or(id), task, time, cpu, trace: 0..0 })
    }

    /// Passes everything between a sample's CPU and its trace.
    fn skip_to_trace(&self, fields: &mut Fields<'_>) -> Option<()> {
        let has = |bit| self.sample_type & bit != 0;
        let words = |bits: u64| u64::from((self.sample_type & bits).count_ones());
        let registers = |fields: &mut Fields<'_>, mask: u64| match fields.u64()? {
            0 => Some(()),
            _abi => fields.skip_words(mask.count_ones().into()),
        };
        fields.skip_words(words(bit::PERIOD))?;
        if has(bit::READ) {
            self.skip_counts(fields)?;
        }
        if let Some(depth) = fields.u64_if(has(bit::CALLCHAIN))? {
            fields.skip_words(depth)?;
        }
        if has(bit::RAW) {
            let size = fields.u32()?;
            fields.bytes(size.into())?;
        }
        if let Some(branches) = fields.u64_if(has(bit::BRANCH_STACK))? {
            let (index, counter) = (self.branch_sample_type >> 17, self.branch_sample_type >> 19);
            fields.skip_words(index & 1)?;
            fields.skip_words(branches.checked_mul(3 + (counter & 1))?)?;
        }
        if has(bit::REGS_USER) {
            registers(fields, self.user_registers)?;
        }
        if let Some(size @ 1..) = fields.u64_if(has(bit::STACK_USER))? {
            fields.bytes(size.checked_add(8)?)?;
        }
        let weight = u64::from(has(bit::WEIGHT | bit::WEIGHT_STRUCT));
        fields.skip_words(weight + words(bit::DATA_SRC | bit::TRANSACTION))?;
        if has(bit::REGS_INTR) {
            registers(fields, self.interrupt_registers)?;
        }
        // The kernel writes the trace last, although perf_event.h lists the page sizes after it.
        let page_sizes = bit::DATA_PAGE_SIZE | bit::CODE_PAGE_SIZE;
        fields.skip_words(words(bit::PHYS_ADDR | bit::CGROUP | page_sizes))
    }

    fn skip_counts(&self, fields: &mut Fields<'_>) -> Option<()> {
        const TIMES: u64 = 0b11;
        const GROUP: u64 = 1 << 3;
        const ID_AND_LOST: u64 = 0b1_0100;
        let words = |bits: u64| u64::from((self.read_format & bits).count_ones());
        let counters = fields.u64_if(self.read_format & GROUP != 0)?.unwrap_or(1);
        fields.skip_words(words(TIMES))?;
        fields.skip_words(counters.checked_mul(1 + words(ID_AND_LOST))?)
    }
}

pub(super) struct Sample {
    pub(super) id: Option<u64>,
    pub(super) task: Option<Task>,
    pub(super) time: Option<u64>,
    pub(super) cpu: Option<u32>,
    /// Where in the record its trace is, if it has any.
    pub(super) trace: std::ops::Range<usize>,
}

#[derive(Default)]
pub(super) struct Events {
    pub(super) attributes: Vec<Attribute>,
    by_id: HashMap<u64, usize>,
    ids_read: u64,
    /// Whether the events differ in their trailers.
    mixed_trailers: bool,
    /// The CPU of each id, or `None` if it follows a thread.
    pub(super) cpu_of_id: HashMap<u64, Option<u32>>,
    /// The type of the Intel PT event, once the trace's own description has given it.
    pub(super) pt_type: Option<u32>,
}

impl Events {
    pub(super) fn add(&mut self, attribute: &[u8], ids: &[u8]) -> Result<(), Error> {
        self.ids_read += ids.len() as u64 / 8;
        Error::check_limit(self.attributes.len() as u64 + 1, MAX_EVENTS, "events")?;
        Error::check_limit(self.ids_read, MAX_IDS, "event ids")?;
        let (attribute, mut ids) = (Attribute::read(attribute), Fields(ids));
        while let Some(id) = ids.u64() {
            self.by_id.insert(id, self.attributes.len());
        }
        self.attributes.push(attribute);
        self.mixed_trailers |= attribute.trailer() != self.attributes[0].trailer();
        Ok(())
    }

    /// Reads an ID_INDEX record.
    pub(super) fn read_index(&mut self, mut fields: Fields<'_>) -> Option<()> {
        for _ in 0..fields.u64()? {
            let (id, _buffer, cpu, _tid) =
                (fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?);
            if self.by_id.contains_key(&id) {
                self.cpu_of_id.insert(id, super::scan::known(cpu as u32));
            }
        }
        Some(())
    }

    /// The event with that id. What perf makes up itself has id 0 and the first event's layout.
    fn number(&self, id: Option<u64>) -> usize {
        id.and_then(|id| self.by_id.get(&id).copied()).unwrap_or(0)
    }

    /// The sample type that shapes the trailer of `record`. Where events differ in that, perf
    /// has each record end in its id.
    pub(super) fn trailer_of(&self, record: &[u8]) -> u64 {
        let id = record.last_chunk().filter(|_| self.mixed_trailers);
        let number = self.number(id.map(|id| u64::from_le_bytes(*id)));
        self.attributes.get(number).map_or(0, Attribute::trailer)
    }

    /// Reads and counts a sample record.
    pub(super) fn read_sample(&mut self, record: &[u8]) -> Option<Sample> {
        let mut fields = Fields::at(record, 8);
        // perf sees to it that the id is in the same place for all events.
        let first = self.attributes.first()?;
        let id = match first.sample_type & bit::IDENTIFIER {
            0 => first.read_origin(&mut { fields })?.id,
            _ => { fields }.u64(),
        };
        let number = self.number(id);
        let attribute = &mut self.attributes[number];
        attribute.samples += 1;
        let mut sample = attribute.read_origin(&mut fields)?;
        if attribute.sample_type & bit::AUX != 0 {
            attribute.skip_to_trace(&mut fields)?;
            let size = fields.u64()?;
            let start = record.len() - fields.0.len();
            sample.trace = start..start + fields.bytes(size)?.len();
        }
        Some(sample)
    }

    pub(super) fn intel_pt(&self, features: &Features) -> Option<&Attribute> {
        let kind = self.pt_type.or(features.pt_type)?;
        self.attributes.iter().find(|attribute| attribute.kind == kind)
    }

    /// The CPUs that the index gives for the Intel PT event.
    pub(super) fn traced_cpus(&self, features: &Features) -> HashSet<u32> {
        let kind = self.intel_pt(features).map(|attribute| attribute.kind);
        let is_pt = |id: u64| self.attributes.get(self.number(Some(id))).map(|it| it.kind) == kind;
        self.cpu_of_id.iter().filter_map(|(&id, &cpu)| cpu.filter(|_| is_pt(id))).collect()
    }

    pub(super) fn described(&self, features: &Features) -> Vec<Event> {
        let pt_type = self.intel_pt(features).map(|attribute| attribute.kind);
        let describe = |(number, attribute): (usize, &Attribute)| {
            let is_intel_pt = Some(attribute.kind) == pt_type;
            let name = features.event_names.get(number).filter(|name| !name.is_empty()).cloned();
            let name = name.or_else(|| is_intel_pt.then(|| "intel_pt".into()));
            Event {
                name: name.unwrap_or_else(|| attribute.generic_name()),
                trigger: if is_intel_pt { Trigger::None } else { attribute.trigger() },
                samples: attribute.samples,
                is_intel_pt,
            }
        };
        self.attributes.iter().enumerate().map(describe).collect()
    }
}
