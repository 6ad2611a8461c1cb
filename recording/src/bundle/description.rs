//! The JSON file that describes a bundle.

use crate::{BuildId, Error, text::printable};
use serde::{
    Deserialize, Deserializer,
    de::{self, Unexpected},
};
use std::{borrow::Cow, collections::HashSet, fmt};

/// lldb writes about 300 bytes for each module and thread.
const MAX_SIZE: u64 = 32 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub(super) struct Description {
    #[serde(rename = "type")]
    kind: String,
    pub(super) cpu_info: CpuInfo,
    processes: Option<Vec<Process>>,
    cpus: Option<Vec<Cpu>>,
    pub(super) tsc_perf_zero_conversion: Option<Conversion>,
    pub(super) kernel: Option<Kernel>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
pub(super) struct CpuInfo {
    pub(super) vendor: String,
    pub(super) family: Number<u16>,
    pub(super) model: Number<u8>,
    pub(super) stepping: Number<u8>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
pub(super) struct Process {
    pub(super) pid: Number<u32>,
    #[serde(default)]
    pub(super) threads: Vec<Thread>,
    #[serde(default)]
    pub(super) modules: Vec<Module>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub(super) struct Thread {
    pub(super) tid: Number<u32>,
    pub(super) ipt_trace: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub(super) struct Module {
    pub(super) system_path: String,
    pub(super) file: Option<String>,
    pub(super) load_address: Number<u64>,
    #[serde(default, deserialize_with = "uuid")]
    pub(super) uuid: Option<BuildId>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub(super) struct Cpu {
    pub(super) id: Number<u32>,
    pub(super) ipt_trace: String,
    pub(super) context_switch_trace: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub(super) struct Conversion {
    pub(super) time_mult: Number<u32>,
    pub(super) time_shift: Number<u16>,
    pub(super) time_zero: Number<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub(super) struct Kernel {
    pub(super) file: String,
    pub(super) load_address: Option<Number<u64>>,
}

impl Description {
    pub(super) fn parse(file: &[u8]) -> Result<Self, Error> {
        Error::check_limit(file.len() as u64, MAX_SIZE, "bytes in a bundle's description")?;
        let text = as_utf8(file);
        let mut json = serde_json::Deserializer::from_slice(&text);
        let description: Self = serde_path_to_error::deserialize(&mut json).map_err(|error| {
            let path = error.path().to_string();
            wrong(path.trim_end_matches(['.', '?']), error.inner())
        })?;
        json.end().map_err(|error| wrong("", error))?;
        description.check()?;
        Ok(description)
    }

    pub(super) fn processes(&self) -> &[Process] {
        self.processes.as_deref().unwrap_or_default()
    }

    pub(super) fn cpus(&self) -> &[Cpu] {
        self.cpus.as_deref().unwrap_or_default()
    }

    /// The rules that span several members.
    fn check(&self) -> Result<(), Error> {
        if self.kind != "intel-pt" {
            return Err(wrong("type", format_args!("expected \"intel-pt\", not {:?}", self.kind)));
        }
        let is_per_cpu = !self.cpus().is_empty();
        match &self.tsc_perf_zero_conversion {
            None if is_per_cpu => {
                return Err(wrong("tscPerfZeroConversion", "it must come with `cpus`"));
            }
            Some(Conversion { time_mult: Number(0), .. }) => {
                return Err(wrong("tscPerfZeroConversion.timeMult", "it cannot be 0"));
            }
            Some(Conversion { time_shift: Number(64..), .. }) => {
                return Err(wrong("tscPerfZeroConversion.timeShift", "it must be below 64"));
            }
            _ => {}
        }
        if self.kernel.is_some() && (!is_per_cpu || !self.processes().is_empty()) {
            return Err(wrong("kernel", "it must come with `cpus` and without `processes`"));
        }
        const TWICE: &str = "an earlier one has the same id";
        let (mut cpus, mut pids, mut tids) = (HashSet::new(), HashSet::new(), HashSet::new());
        if let Some(number) = self.cpus().iter().position(|cpu| !cpus.insert(cpu.id.0)) {
            return Err(wrong(&format!("cpus[{number}].id"), TWICE));
        }
        let mut has_trace = is_per_cpu;
        for (number, process) in self.processes().iter().enumerate() {
            if !pids.insert(process.pid.0) {
                return Err(wrong(&format!("processes[{number}].pid"), TWICE));
            }
            for (index, thread) in process.threads.iter().enumerate() {
                let member = |name| format!("processes[{number}].threads[{index}].{name}");
                if !tids.insert(thread.tid.0) {
                    return Err(wrong(&member("tid"), TWICE));
                }
                if is_per_cpu && thread.ipt_trace.is_some() {
                    return Err(wrong(&member("iptTrace"), "it cannot come with `cpus`"));
                }
                has_trace |= thread.ipt_trace.is_some();
            }
        }
        if !has_trace {
            return Err(wrong(
                "",
                "it has no `cpus`, and none of `processes` has a thread with an `iptTrace`",
            ));
        }
        Ok(())
    }
}

/// The error for a `member`, or for the whole description if that is empty.
fn wrong(member: &str, reason: impl fmt::Display) -> Error {
    let (member, reason) = (printable(member.as_bytes()), printable(reason.to_string().as_bytes()));
    Error::BadBundle { member, reason }
}

/// Editors on Windows put a byte order mark in front, and PowerShell writes UTF-16.
pub(super) fn as_utf8(file: &[u8]) -> Cow<'_, [u8]> {
    let from_utf16 = |text: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = text.as_chunks().0.iter().copied().map(unit).collect();
        Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
    };
    match file {
        [0xef, 0xbb, 0xbf, text @ ..] => text.into(),
        [0xff, 0xfe, text @ ..] => from_utf16(text, u16::from_le_bytes),
        [0xfe, 0xff, text @ ..] => from_utf16(text, u16::from_be_bytes),
        _ => file.into(),
    }
}

/// A number, which may be written as a decimal or hexadecimal string.
#[derive(Clone, Copy)]
pub(super) struct Number<T>(pub(super) T);

impl<'de, T: TryFrom<u64>> Deserialize<'de> for Number<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let visitor = NumberVisitor { bits: 8 * size_of::<T>() };
        let value = deserializer.deserialize_any(visitor)?;
        let too_large = |_| de::Error::invalid_value(Unexpected::Unsigned(value), &visitor);
        T::try_from(value).map(Self).map_err(too_large)
    }
}

#[derive(Clone, Copy)]
struct NumberVisitor {
    bits: usize,
}

impl de::Visitor<'_> for NumberVisitor {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "an unsigned {}-bit number, in decimal or as a string such as \"0x1f\"",
            self.bits
        )
    }

    fn visit_u64<E>(self, value: u64) -> Result<u64, E> {
        Ok(value)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<u64, E> {
        let hex = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
        let value = hex.map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
        value.map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
    }
}

/// Reads a build id, which lldb writes in hexadecimal with dashes.
fn uuid<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<BuildId>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?.unwrap_or_default();
    let digits: Option<Vec<u32>> =
        text.chars().filter(|&it| it != '-').map(|it| it.to_digit(16)).collect();
    let Some((pairs, [])) = digits.as_deref().map(<[u32]>::as_chunks) else {
        return Err(de::Error::invalid_value(
            Unexpected::Str(&text),
            &"pairs of hexadecimal digits",
        ));
    };
    let bytes: Vec<u8> = pairs.iter().map(|[high, low]| (high << 4 | low) as u8).collect();
    Ok(BuildId::new(&bytes))
}
