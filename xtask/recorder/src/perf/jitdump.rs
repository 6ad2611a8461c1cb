//! The file in which a JIT runtime tells perf of its code.

use super::fields::Fields;

/// A jitdump under construction.
#[derive(Clone, Debug)]
pub struct Jitdump {
    pid: u32,
    loads: u64,
    bytes: Vec<u8>,
}

impl Jitdump {
    /// The dump of process `pid`. Its times are values of the TSC if it `has_tsc`, and otherwise
    /// nanoseconds of CLOCK_MONOTONIC.
    pub fn new(pid: u32, has_tsc: bool) -> Self {
        const X86_64: u32 = 62;
        let (version, size, unused, time) = (1, 40, 0, 0);
        let header = Fields::new().u32(0x4a69_5444).u32(version).u32(size).u32(X86_64).u32(unused);
        Self { pid, loads: 0, bytes: header.u32(pid).u64s([time, has_tsc.into()]).0 }
    }

    /// Makes the next records those of process `pid`, a child of the first.
    pub fn go_on_as(&mut self, pid: u32) -> &mut Self {
        self.pid = pid;
        self
    }

    /// The function `name` appears at `address`. Loads are numbered from 0.
    pub fn load(&mut self, time: u64, address: u64, name: &str, code: &[u8]) -> &mut Self {
        let body = self.thread().u64s([address, address, code.len() as u64, self.loads]);
        self.loads += 1;
        self.raw(0, time, &body.bytes(name.as_bytes()).bytes(&[0]).bytes(code).0)
    }

    /// The `size` bytes of the load with this `number` appear at `address` too.
    pub fn move_code(&mut self, time: u64, number: u64, address: u64, size: u64) -> &mut Self {
        let old_address = 0;
        self.raw(1, time, &self.thread().u64s([address, old_address, address, size, number]).0)
    }

    /// The lines of the next load at `address`: each from an address on, with its file.
    pub fn lines(&mut self, time: u64, address: u64, lines: &[(u64, u32, &[u8])]) -> &mut Self {
        let (start, column) = (Fields::new().u64s([address, lines.len() as u64]), 0);
        let body = lines.iter().fold(start, |body, &(address, line, file)| {
            body.u64(address).u32(line).u32(column).bytes(file).bytes(&[0])
        });
        self.raw(2, time, &body.0)
    }

    /// Any record.
    pub fn raw(&mut self, kind: u32, time: u64, body: &[u8]) -> &mut Self {
        self.bytes.extend(Fields::new().u32(kind).u32(16 + body.len() as u32).u64(time).0);
        self.bytes.extend(body);
        self
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn thread(&self) -> Fields {
        Fields::new().u32(self.pid).u32(self.pid)
    }
}
