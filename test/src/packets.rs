//! Traces written by hand.

use libipt::packet::Packet;

/// The bytes of `packets`, which must be valid.
pub fn encode(packets: &[Packet]) -> Vec<u8> {
    let mut trace = Vec::new();
    packets.iter().for_each(|packet| packet.encode(&mut trace).expect("the packets are valid"));
    trace
}
