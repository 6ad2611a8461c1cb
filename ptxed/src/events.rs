//! The text of event lines.

use crate::{flags::Layout, time::TimeFormat};
use libipt::{
    code::Mode,
    event::{Event, EventKind},
    packet::WakeReason,
};
use libipt_cli::{Line, Text, c_state};

/// Prints the line of `event`, which came at `offset`.
pub(crate) fn print(
    event: &Event,
    offset: u64,
    layout: &Layout,
    times: TimeFormat,
    text: &mut Text,
) {
    text.line(|line| {
        line.str("[");
        if layout.offset {
            line.hex16(offset).str("  ");
        }
        if let Some(time) = event.time().filter(|_| layout.event_time) {
            times.write(time, line);
        }
        describe(event, layout.event_ip, line);
        line.str("]\n");
    });
}

fn describe(event: &Event, show_ip: bool, line: &mut Line<'_>) {
    use EventKind as K;
    let address = |ip: u64| show_ip.then_some(ip);
    let ip = event.ip().and_then(address);
    match event.kind() {
        K::Enabled { resumed } => line.str(if resumed { "resumed" } else { "enabled" }),
        K::Disabled => line.str("disabled"),
        K::AsyncDisabled { at } => field(line.str("disabled"), "at", address(at)),
        K::AsyncBranch { from } => field(line.str("interrupt"), "from", address(from)),
        K::Paging { cr3, non_root, .. } => {
            line.str("paging, cr3: ").hex16(cr3).str_if(non_root, ", nr")
        }
        K::Vmcs { base, .. } => line.str("vmcs, base: ").hex16(base),
        K::Overflow => line.str("overflow"),
        K::Stop => line.str("stopped"),
        K::ExecMode(mode) => line.str("exec mode: ").str(match mode {
            Mode::Bits16 => "16-bit",
            Mode::Bits32 => "32-bit",
            Mode::Bits64 => "64-bit",
            Mode::Unknown => "<unknown>",
        }),
        K::InterruptFlag(true) => line.str("interrupts enabled"),
        K::InterruptFlag(false) => line.str("interrupts disabled"),
        K::Transaction { aborted: true, .. } => line.str("aborted"),
        K::Transaction { speculative: true, .. } => line.str("begin transaction"),
        K::Transaction { .. } => line.str("committed"),
        K::ExStop => line.str("exstop"),
        K::Mwait { hints, extensions } => {
            line.str("mwait ").hex(hints.into()).str(" ").hex(extensions.into())
        }
        K::PowerEntry { state, sub_state, hardware } => {
            line.str("pwre c").decimal(c_state(state)).str(".").decimal(c_state(sub_state));
            line.str_if(hardware, " hw")
        }
        K::PowerExit { last, deepest, reason } => {
            line.str("pwrx ").str_if(reason.contains(WakeReason::INTERRUPT), "int: ");
            line.str_if(reason.contains(WakeReason::STORE), "st: ");
            line.str_if(reason.contains(WakeReason::AUTONOMOUS), "hw: ");
            line.str("c").decimal(c_state(last)).str(" (c").decimal(c_state(deepest)).str(")")
        }
        K::PtWrite { payload, .. } => line.str("ptwrite: ").hex(payload),
        K::Tick => line.str("tick"),
        K::CoreBusRatio(ratio) => line.str("cbr: ").hex(ratio.into()),
        K::Maintenance(payload) => line.str("mnt: ").hex(payload),
        K::Interrupt { vector, cr2 } => field(line.str("interrupt ").decimal(vector), "cr2", cr2),
        K::UserInterrupt(vector) => line.str("uintr ").decimal(vector),
        K::SoftwareInterrupt(vector) => line.str("swintr ").decimal(vector),
        K::Sipi(vector) => line.str("sipi: ").hex(vector.into()),
        K::VmExit { vector, reason, qualification } => {
            line.str("vmexit");
            if let Some(vector) = vector {
                line.str(", intr: ").decimal(vector);
            }
            field(field(line, "vmxr", reason), "vmxq", qualification)
        }
        K::Iret => line.str("iret"),
        K::Smi => line.str("smi"),
        K::Rsm => line.str("rsm"),
        K::Init => line.str("init"),
        K::VmEntry => line.str("vmentry"),
        K::Shutdown => line.str("shutdown"),
        K::Uiret => line.str("uiret"),
        K::Syscall => line.str("syscall"),
        K::Trigger { triggers, multiple, .. } => {
            line.str("trig ").hex_padded(triggers.into(), 2).str_if(multiple, ", mult")
        }
        _ => line.str("unknown event"),
    };

    match event.kind() {
        K::AsyncBranch { .. } => field(line, "to", ip),
        K::Paging { asynchronous, .. } | K::Vmcs { asynchronous, .. } => {
            field(line, "ip", address(event.ip().unwrap_or(0)).filter(|_| asynchronous))
        }
        K::Stop | K::PowerEntry { .. } | K::PowerExit { .. } => line,
        K::CoreBusRatio(_) | K::Maintenance(_) | K::Sipi(_) => line,
        // Once the count has placed the trigger, the address stands for it.
        K::Trigger { instruction_count: Some(count @ 1..), .. } if event.ip().is_none() => {
            line.str(", icnt: ").decimal(count)
        }
        _ => field(line, "ip", ip),
    };
}

fn field<'a, 'b>(line: &'a mut Line<'b>, name: &str, value: Option<u64>) -> &'a mut Line<'b> {
    match value {
        Some(value) => line.str(", ").str(name).str(": ").hex16(value),
        None => line,
    }
}
