//! Features: what a recording says about itself and its machine.

use std::collections::BTreeMap;

use super::{
    PerfData,
    events::{ATTR_SIZE, INTEL_PT_PMU},
    fields::Fields,
};

pub(super) const BUILD_ID: u8 = 2;
const ARCH: u8 = 6;
const NRCPUS: u8 = 7;
const CPUDESC: u8 = 8;
const CPUID: u8 = 9;
const CMDLINE: u8 = 11;
const EVENT_DESC: u8 = 12;
const PMU_MAPPINGS: u8 = 16;
const GROUP_DESC: u8 = 17;
pub(super) const AUXTRACE: u8 = 18;
const CLOCKID: u8 = 23;
const COMPRESSED: u8 = 27;
const CLOCK_DATA: u8 = 29;
/// Ends the features in a pipe.
pub(super) const LAST: u8 = 32;

impl PerfData {
    /// The features that files and pipes have in common, by number.
    pub(super) fn features(&self) -> BTreeMap<u8, Fields> {
        const CLOCK_MONOTONIC: u32 = 1;

        let (setup, new) = (&self.setup, Fields::new);
        let cpu = setup.cpu;
        let cpuid = format!("GenuineIntel,{},{},{}", cpu.family, cpu.model, cpu.stepping);
        let words = new().u32(setup.command.len() as u32);
        let pmus = new().u32(2).u32(1).string("software").u32(INTEL_PT_PMU).string("intel_pt");
        let mut features = BTreeMap::from([
            (ARCH, new().string("x86_64")),
            (NRCPUS, new().u32(setup.cpus).u32(setup.cpus)),
            (CPUDESC, new().string("Simulated processor")),
            (CPUID, new().string(&cpuid)),
            (CMDLINE, setup.command.iter().fold(words, |fields, word| fields.string(word))),
            (EVENT_DESC, self.event_descriptions()),
            (PMU_MAPPINGS, pmus),
        ]);
        if setup.sampling.is_some_and(|sampling| sampling.trace_size != 0) {
            // A sample takes its trace from the leader of its group.
            let (groups, leader, members) = (1, 0, 2);
            let group = new().u32(groups).string("{anon_group}").u32(leader).u32(members);
            features.insert(GROUP_DESC, group);
        }
        if let Some(boot_time) = setup.boot_time {
            // Any one moment, read from both clocks, relates them.
            let (version, resolution, moment) = (1, 1, 1_000_000_000);
            let clocks = [boot_time.as_nanos() as u64 + moment, moment];
            features.insert(CLOCKID, new().u64(resolution));
            features.insert(CLOCK_DATA, new().u32(version).u32(CLOCK_MONOTONIC).u64s(clocks));
        }
        if self.compression.is_some() {
            let (version, zstd, level, ratio, buffer_size) = (0, 1, 1, 1, 528_384);
            let fields = [version, zstd, level, ratio, buffer_size];
            features.insert(COMPRESSED, fields.into_iter().fold(new(), Fields::u32));
        }
        features
    }

    fn event_descriptions(&self) -> Fields {
        let events = self.events();
        let start = Fields::new().u32(events.len() as u32).u32(ATTR_SIZE);
        events.into_iter().fold(start, |fields, event| {
            fields
                .bytes(&event.attr(&self.setup))
                .u32(self.buffer_count() as u32)
                .string(&event.name(&self.setup))
                .u64s(self.ids(event))
        })
    }
}
