//! What perf noted about the machine and the command: the "features" of a perf.data.

use super::kernel::bpf::{self, BpfFunction};
use crate::{
    BuildId,
    fields::{Fields, until_nul},
    record::Header,
    text::printable,
};
use libipt::{Cpu, Errata};
use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

/// More arguments, event names or build ids than these are ignored.
const MAX_ENTRIES: usize = 1 << 20;

/// Where and by what command a recording was made. Control characters in the texts are escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Machine {
    /// The host name.
    pub hostname: Option<String>,
    /// The kernel's release, as `uname -r` gives it.
    pub kernel_release: Option<String>,
    /// The version of perf.
    pub perf_version: Option<String>,
    /// The processor's family, model and stepping.
    pub cpu: Option<Cpu>,
    /// The processor's brand name.
    pub cpu_name: Option<String>,
    /// How many CPUs were online.
    pub cpu_count: Option<u32>,
    /// The command line of `perf record`.
    pub command: Vec<String>,
    /// The time of day at the start, which perf notes only with `--clockid`. perf 6.1
    /// refuses that option with Intel PT.
    pub started: Option<SystemTime>,
}

impl Machine {
    pub(crate) fn errata(&self) -> Errata {
        // The CPU is named at the end of the file, so a cut one lacks it. Nearly every processor
        // has BDM70, which spoils the start of a trace, and its workaround harms no other.
        self.cpu.and_then(|cpu| cpu.errata()).unwrap_or(Errata::BDM70)
    }
}

#[derive(Default)]
pub(crate) struct Features {
    pub(super) machine: Machine,
    /// The last two different ids of each name, which is enough to show that there were several.
    pub(super) build_ids: HashMap<Vec<u8>, Vec<BuildId>>,
    /// In the order of the events.
    pub(super) event_names: Vec<String>,
    /// The event type that stood for Intel PT on that machine.
    pub(super) pt_type: Option<u32>,
    pub(super) bpf_functions: Vec<BpfFunction>,
}

impl Features {
    /// Takes what it can from one feature. Decoding depends on none, so damage is no error.
    pub(super) fn read(&mut self, feature: u64, bytes: &[u8]) {
        let _ = self.try_read(feature, &mut Fields(bytes));
    }

    fn try_read(&mut self, feature: u64, fields: &mut Fields<'_>) -> Option<()> {
        let text = |fields: &mut Fields<'_>| fields.string().map(printable);
        let name = |fields: &mut Fields<'_>| text(fields).filter(|name| !name.is_empty());
        let count = |fields: &mut Fields<'_>| Some((0..fields.u32()?).take(MAX_ENTRIES));
        let machine = &mut self.machine;
        match feature {
            2 => loop {
                let size = Header::read(&mut { *fields })?.size;
                self.read_build_id(fields.bytes(size.into())?)?;
            },
            3 => machine.hostname = name(fields),
            4 => machine.kernel_release = name(fields),
            5 => machine.perf_version = name(fields),
            // The number of available CPUs comes first.
            7 => machine.cpu_count = fields.u32().and(fields.u32()),
            8 => machine.cpu_name = name(fields),
            9 => machine.cpu = parse_cpu(&text(fields)?),
            11 => machine.command = count(fields)?.map_while(|_| text(fields)).collect(),
            12 => {
                let (events, attribute_size) = (count(fields)?, fields.u32()?);
                self.event_names.clear();
                for _ in events {
                    fields.bytes(attribute_size.into())?;
                    let ids = fields.u32()?;
                    self.event_names.push(text(fields)?);
                    fields.skip_words(ids.into())?;
                }
            }
            16 => {
                for _ in count(fields)? {
                    if let (kind, b"intel_pt") = (fields.u32()?, fields.string()?) {
                        self.pt_type = Some(kind);
                    }
                }
            }
            25 => bpf::read(fields, &mut self.bpf_functions)?,
            29 => {
                fields.skip_words(1)?; // a version and the clock's id
                let since_epoch = Duration::from_nanos(fields.u64()?);
                machine.started = SystemTime::UNIX_EPOCH.checked_add(since_epoch);
            }
            _ => {}
        }
        Some(())
    }

    /// Reads a build-id record, which may also stand among the other records.
    pub(super) fn read_build_id(&mut self, record: &[u8]) -> Option<()> {
        const HAS_SIZE: u16 = 0x8000;
        let mut fields = Fields(record);
        let (header, _pid) = (Header::read(&mut fields)?, fields.u32()?);
        let (id, extra) = fields.bytes(24)?.split_at(BuildId::MAX_SIZE);
        let size = if header.misc & HAS_SIZE == 0 { id.len() } else { extra[0].into() };
        let wanted = !header.is_from_guest() && self.build_ids.len() < MAX_ENTRIES;
        if let Some(id) = BuildId::new(id.get(..size)?).filter(|_| wanted) {
            let ids = self.build_ids.entry(until_nul(fields.0).to_vec()).or_default();
            let other = ids.iter().rfind(|other| !other.matches(&id)).copied();
            *ids = other.into_iter().chain([id]).collect();
        }
        Some(())
    }
}

/// Parses `GenuineIntel,6,78,3`.
fn parse_cpu(text: &str) -> Option<Cpu> {
    text.strip_prefix("GenuineIntel,")?.replace(',', "/").parse().ok()
}
