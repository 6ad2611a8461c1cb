//! What a perf.data or a bundle says about itself.

use crate::{
    analysis::profile::TimeUnit,
    cli::{
        answer::Answer,
        table::{Cell, Table},
    },
    export::numbers::instant,
};
use libipt_recording::perf::{Event, PerfData, Settings, Stream, Trigger};
use serde_json::Value;
use std::{
    fmt::Write,
    time::{SystemTime, UNIX_EPOCH},
};

pub(super) fn describe(data: &PerfData, answer: &mut Answer) {
    let machine = data.machine();
    let span = data.time_span();
    let text = |text: &Option<String>| text.as_deref().into();
    let seconds = |time| instant(time, TimeUnit::Nanoseconds) + "s";
    let duration = span.as_ref().map(|span| span.end().saturating_sub(*span.start()));
    let command = Some(machine.command.join(" ")).filter(|command| !command.is_empty());
    answer.fields(&[
        (
            "format",
            "Format",
            if data.is_bundle() { "lldb trace bundle" } else { "perf.data" }.into(),
        ),
        ("started", "Started", machine.started.and_then(date).into()),
        ("first_record", "First record", span.map(|span| seconds(*span.start())).into()),
        (
            "duration",
            "Duration",
            duration.map(|it| Cell::Duration(it, TimeUnit::Nanoseconds)).into(),
        ),
        ("command", "Command", command.into()),
        ("host", "Host", text(&machine.hostname)),
        ("kernel", "Kernel", text(&machine.kernel_release)),
        ("perf_version", "perf", text(&machine.perf_version)),
        ("cpu_name", "CPU", text(&machine.cpu_name)),
        ("cpu", "Family/model/stepping", machine.cpu.map(|cpu| cpu.to_string()).into()),
        ("cpu_count", "CPUs online", machine.cpu_count.map(|it| Cell::Count(it.into())).into()),
        ("size", "Bytes of trace", Cell::Count(data.streams().iter().map(Stream::size).sum())),
    ]);
    answer.time_unit(Some(TimeUnit::Nanoseconds));

    let mut settings = settings(data.settings());
    if data.is_bundle() {
        // A bundle has no settings, and only these show in its description and its packets.
        settings.retain(|(key, ..)| ["user", "kernel", "tsc", "mtc", "cyc"].contains(key));
    }
    let member = |(key, _, cell): &(&str, &str, Cell)| (key.to_string(), cell.json());
    answer.json("settings", || Value::Object(settings.iter().map(member).collect()));
    answer.text_fields(&settings);

    let streams = Table::new(["bytes", "gaps", "stream"]);
    let streams = streams.with_rows(data.streams(), usize::MAX, |stream| {
        let gaps = stream.pieces().iter().filter(|piece| piece.gap_after().is_some()).count();
        [Cell::Count(stream.size()), Cell::Count(gaps as u64), stream.source().to_string().into()]
    });
    answer.table("streams", Some("Streams"), &streams);

    let threads = Table::new(["pid", "tid", "name"]).with_rows(data.threads(), usize::MAX, |it| {
        [Cell::Id(it.pid.into()), Cell::Id(it.tid.into()), (*it.name).into()]
    });
    answer.table("processes", Some("Processes and threads"), &threads);

    let others = data.events().iter().filter(|event| !event.is_intel_pt);
    let events = Table::new(["samples", "trigger", "period", "unit", "event"]);
    answer.table("events", Some("Other events"), &events.with_rows(others, usize::MAX, event_row));
}

fn settings(settings: &Settings) -> Vec<(&'static str, &'static str, Cell)> {
    let number = |value: Option<u8>| value.map(|value| Cell::Id(value.into())).into();
    vec![
        ("config", "Intel PT configuration", Cell::Address(settings.config)),
        ("user", "User code", Cell::Flag(settings.user)),
        ("kernel", "Kernel code", Cell::Flag(settings.kernel)),
        ("branch", "Branches", Cell::Flag(settings.branches)),
        ("tnt", "TNT packets", Cell::Flag(settings.tnt)),
        ("return_compression", "Return compression", Cell::Flag(settings.return_compression)),
        ("tsc", "TSC packets", Cell::Flag(settings.tsc)),
        ("mtc", "MTC packets", Cell::Flag(settings.mtc_period.is_some())),
        ("mtc_period", "mtc_period", number(settings.mtc_period)),
        ("cyc", "CYC packets", Cell::Flag(settings.cyc_threshold.is_some())),
        ("cyc_thresh", "cyc_thresh", number(settings.cyc_threshold)),
        ("psb_period", "psb_period", number(Some(settings.psb_period))),
        ("ptw", "PTWRITE", Cell::Flag(settings.ptwrite)),
        ("pwr_evt", "Power events", Cell::Flag(settings.power_events)),
        ("snapshots", "Snapshots", Cell::Flag(settings.snapshots)),
        ("filter", "Address filter", settings.filter.as_deref().into()),
    ]
}

fn event_row(event: &Event) -> [Cell; 5] {
    let (trigger, period) = match event.trigger {
        Trigger::Time { nanoseconds } => ("time", Some((nanoseconds, "ns"))),
        Trigger::Overflow { period } => ("counter overflow", Some((period, "events"))),
        Trigger::Frequency { hertz } => ("counter overflow", Some((hertz, "Hz"))),
        _ => ("none", None),
    };
    let (period, unit) = period.unzip();
    let samples = Cell::Count(event.samples);
    let period = period.map(Cell::Count).into();
    [samples, trigger.into(), period, unit.into(), event.name.as_str().into()]
}

/// The time in UTC, as RFC 3339 writes it. `None` outside the years 1970 to 9999.
fn date(time: SystemTime) -> Option<String> {
    // The formatter panics on an earlier time, and fails on a later one.
    time.duration_since(UNIX_EPOCH).ok()?;
    let mut text = String::new();
    write!(text, "{}", humantime::format_rfc3339_seconds(time)).ok()?;
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn dates_follow_the_calendar() {
        let at = |seconds| date(UNIX_EPOCH + Duration::from_secs(seconds));
        assert_eq!(at(0).unwrap(), "1970-01-01T00:00:00Z");
        assert_eq!(at(1_709_251_199).unwrap(), "2024-02-29T23:59:59Z");
        assert_eq!(at(1 << 40), None);
    }
}
