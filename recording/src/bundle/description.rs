//! The JSON file that describes a bundle.

use crate::{BuildId, Error, text::printable};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, Unexpected},
};
use std::{borrow::Cow, collections::HashSet, fmt, marker::PhantomData};

/// lldb writes about 300 bytes for each module and thread.
const MAX_SIZE: u64 = 32 << 20;
/// lldb's own members lie five levels deep.
const MAX_DEPTH: usize = 32;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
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
pub(super) struct CpuInfo {
    pub(super) vendor: String,
    pub(super) family: Number<u16>,
    pub(super) model: Number<u8>,
    pub(super) stepping: Number<u8>,
}

#[derive(Deserialize)]
pub(super) struct Process {
    pub(super) pid: Number<u32>,
    #[serde(default)]
    pub(super) threads: Vec<Thread>,
    #[serde(default)]
    pub(super) modules: Vec<Module>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Thread {
    pub(super) tid: Number<u32>,
    pub(super) ipt_trace: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Module {
    pub(super) system_path: String,
    pub(super) file: Option<String>,
    pub(super) load_address: Number<u64>,
    #[serde(default, deserialize_with = "uuid")]
    pub(super) uuid: Option<BuildId>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Cpu {
    pub(super) id: Number<u32>,
    pub(super) ipt_trace: String,
    pub(super) context_switch_trace: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Conversion {
    pub(super) time_mult: Number<u32>,
    pub(super) time_shift: Number<u16>,
    pub(super) time_zero: Number<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Kernel {
    pub(super) file: String,
    pub(super) load_address: Option<Number<u64>>,
}

impl Description {
    pub(super) fn parse(file: &[u8]) -> Result<Self, Error> {
        Error::check_limit(file.len() as u64, MAX_SIZE, "bytes in a bundle's description")?;
        let text = decode(file);
        // This pass also finds errors of syntax, and text after the end.
        json5::from_str::<Shallow>(&text).map_err(|error| wrong("", error))?;
        let mut json = json5::Deserializer::from_str(&text);
        let description: Self = serde_path_to_error::deserialize(&mut json).map_err(|error| {
            let path = error.path().to_string();
            wrong(path.trim_end_matches(['.', '?']), error.inner())
        })?;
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
fn decode(file: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(file).0
}

pub(super) fn as_utf8(file: &[u8]) -> Vec<u8> {
    decode(file).into_owned().into_bytes()
}

/// Any value that nests no deeper than [`MAX_DEPTH`]. json5 has no such limit, and would overflow
/// the stack in skipping a member that we do not know.
struct Shallow;

impl<'de> Deserialize<'de> for Shallow {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Depth(0).deserialize(deserializer).map(|()| Self)
    }
}

/// Skips a value that lies inside so many arrays and objects.
#[derive(Clone, Copy)]
struct Depth(usize);

impl<'de> DeserializeSeed<'de> for Depth {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.0 > MAX_DEPTH {
            return Err(de::Error::custom(format_args!("more than {MAX_DEPTH} levels of nesting")));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for Depth {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while array.next_element_seed(Self(self.0 + 1))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        while object.next_entry_seed(PhantomData::<IgnoredAny>, Self(self.0 + 1))?.is_some() {}
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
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
