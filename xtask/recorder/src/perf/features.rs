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
const BPF_PROG_INFO: u8 = 25;
const COMPRESSED: u8 = 27;
const CLOCK_DATA: u8 = 29;
/// Ends the features in a pipe.
pub(super) const LAST: u8 = 32;

impl PerfData {
    /// Notes a BPF program: the address, the tag and the machine code of each of its functions.
    pub fn bpf_program(&mut self, name: &str, functions: &[(u64, u64, &[u8])]) -> &mut Self {
        const INFO_SIZE: usize = 232;
        /// The bits of the code, the addresses, the sizes and the tags.
        const ARRAYS: u64 = 1 | 1 << 3 | 1 << 4 | 1 << 8;
        let code: Vec<u8> = functions.iter().flat_map(|it| it.2).copied().collect();
        let tag = |function: &(u64, u64, &[u8])| function.1.swap_bytes();
        let data = Fields::new().u64s(functions.iter().map(|it| it.0));
        let data = data.u64s(functions.iter().map(tag));
        let data = functions.iter().fold(data, |data, it| data.u32(it.2.len() as u32)).bytes(&code);

        // Each pointer is the offset of its array in the data.
        let (count, size) = (functions.len() as u32, code.len() as u32);
        let [addresses, tags, sizes, code] = [0, 8, 16, 20].map(|each| u64::from(each * count));
        let info = Fields::new().u64(0).u64(functions.first().map_or(0, tag)).u32(size).u32(0);
        let info = info.u64(code).fixed(&[], 32).fixed(name.as_bytes(), 40);
        let info = info.u32(count).u32(count).u64s([addresses, sizes]).fixed(&[], 52);
        let info = info.u32(count).u64(tags);
        let entry = Fields::new().u32(INFO_SIZE as u32).u32(data.0.len() as u32).u64(ARRAYS);
        self.bpf_programs.push(entry.fixed(&info.0, INFO_SIZE).bytes(&data.0).0);
        self
    }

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
        if !self.bpf_programs.is_empty() {
            let count = new().u32(self.bpf_programs.len() as u32);
            features.insert(BPF_PROG_INFO, count.bytes(&self.bpf_programs.concat()));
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
