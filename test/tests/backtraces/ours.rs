//! ptstat's stacks, read from its timeline.

use std::{collections::HashMap, path::Path};

use libipt_tests::tool;
use prost::Message;

/// A frame of ptstat's.
#[derive(Clone)]
pub(crate) struct Frame {
    pub(crate) name: String,
    /// The step at which the frame began.
    pub(crate) began: usize,
    /// The first step of its function in the whole run, which stands for the function.
    pub(crate) first_step: usize,
}

/// The stack at each of `steps`, outermost first. Those number the instructions of the only
/// thread, and are in order.
pub(crate) fn stacks(folder: &Path, steps: &[usize]) -> Vec<Vec<Frame>> {
    const BEGIN: u32 = 1;
    const END: u32 = 2;

    let mut ptstat = tool("ptstat");
    ptstat.args(["export", "--strict", "--format", "perfetto", "--measure", "instructions"]);
    let timeline = crate::run(ptstat.arg("perf.data").current_dir(folder).env("HOME", folder));
    let packets = Trace::decode(&timeline[..]).unwrap().packets;

    let (mut first_steps, mut stack, mut stacks) = (HashMap::new(), Vec::new(), Vec::new());
    let names = packets.iter().flat_map(|packet| &packet.names).flat_map(|names| &names.all);
    let names: HashMap<_, _> = names.map(|name| (name.id, &name.text)).collect();
    for packet in &packets {
        let Some(event) = &packet.event else { continue };
        let now = packet.timestamp as usize;
        stacks.resize(steps.partition_point(|&step| step < now), stack.clone());
        match event.kind {
            BEGIN => {
                let first_step = *first_steps.entry(event.name).or_insert(now);
                stack.push(Frame { name: names[&event.name].clone(), began: now, first_step });
            }
            END => _ = stack.pop(),
            _ => panic!("the timeline has a gap at instruction {now}"),
        }
    }
    assert_eq!(stacks.len(), steps.len(), "the timeline ends early");
    stacks
}

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = 1)]
    packets: Vec<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, tag = 8)]
    timestamp: u64,
    #[prost(message, tag = 11)]
    event: Option<Event>,
    #[prost(message, tag = 12)]
    names: Option<Names>,
}

#[derive(Message)]
struct Event {
    #[prost(uint32, tag = 9)]
    kind: u32,
    #[prost(uint64, tag = 10)]
    name: u64,
}

#[derive(Message)]
struct Names {
    #[prost(message, repeated, tag = 2)]
    all: Vec<Name>,
}

#[derive(Message)]
struct Name {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(string, tag = 2)]
    text: String,
}
