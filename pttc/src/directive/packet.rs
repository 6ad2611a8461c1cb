//! `@pt` directives: one packet each.

use libipt::packet::{CompressedIp, Packet, Tnt, WakeReason};
use nom::{
    Parser,
    branch::alt,
    bytes::complete::{take_while, take_while1},
    character::complete::{char, u8 as decimal},
    combinator::{opt, success, value, verify},
    multi::many0,
    sequence::preceded,
};

use super::{
    Directive,
    args::{after_colon, after_comma, flag, keyword, number, raw_bytes},
    labels::{Label, Labels},
};
use crate::{
    error::Fault,
    syntax::{Grammar, Parsed, excerpt, expect, parse_all, sign, stop, token},
};

/// Physical addresses have at most 52 bits.
const PHYSICAL: u64 = (1 << 52) - 1;

/// Appends the directive's bytes to `trace` and returns their offset.
pub(super) fn append<'a>(
    directive: &Directive<'a>,
    labels: &Labels,
    trace: &mut Vec<u8>,
) -> Result<usize, Fault<'a>> {
    let (offset, &Directive { name, arguments, .. }) = (trace.len(), directive);
    match raw_bytes(name, arguments)? {
        Some(bytes) => trace.extend(bytes),
        None => parse_all(|input| packet(name, input, labels), arguments)?
            .encode(trace)
            .map_err(|_| Fault::new(arguments, "the value does not fit in the packet"))?,
    }
    Ok(offset)
}

fn packet<'a>(name: &'a str, input: &'a str, labels: &Labels) -> Parsed<'a, Packet> {
    let ip = |input| compressed_ip(input, labels);
    match name {
        "psb" => Ok((input, Packet::Psb)),
        "psbend" => Ok((input, Packet::PsbEnd)),
        "pad" => Ok((input, Packet::Pad)),
        "ovf" => Ok((input, Packet::Ovf)),
        "stop" => Ok((input, Packet::Stop)),
        "tnt" => outcomes(6).map(Packet::Tnt8).parse(input),
        "tnt64" => outcomes(47).map(Packet::Tnt64).parse(input),
        "tip" => ip.map(Packet::Tip).parse(input),
        "tip.pge" => ip.map(Packet::TipPge).parse(input),
        "tip.pgd" => ip.map(Packet::TipPgd).parse(input),
        "fup" => ip.map(Packet::Fup).parse(input),
        "mode.exec" => mode_exec(input),
        "mode.tsx" => mode_tsx(input),
        // The low bits of CR3 are flags, and the packet's field ends at bit 51.
        "pip" => (number(64), flag("nr"))
            .map(|(cr3, non_root)| Packet::Pip { cr3: cr3 & PHYSICAL & !0x1f, non_root })
            .parse(input),
        "vmcs" => number(64).map(|base| Packet::Vmcs(base & PHYSICAL & !0xfff)).parse(input),
        "tsc" => number(64).map(|tsc| Packet::Tsc(tsc & u64::MAX >> 8)).parse(input),
        "cyc" => number(61).map(Packet::Cyc).parse(input),
        "mnt" => number(64).map(Packet::Mnt).parse(input),
        "cbr" => byte(8).map(Packet::Cbr).parse(input),
        "mtc" => byte(8).map(Packet::Mtc).parse(input),
        "tma" => (number(16), after_comma(number(9)))
            .map(|(ctc, fast)| Packet::Tma { ctc: ctc as u16, fast_counter: fast as u16 })
            .parse(input),
        "exstop" => {
            opt(keyword("ip")).map(|ip| Packet::ExStop { has_ip: ip.is_some() }).parse(input)
        }
        "mwait" => (number(32), after_comma(number(32)))
            .map(|(hints, ext)| Packet::Mwait { hints: hints as u32, extensions: ext as u32 })
            .parse(input),
        "pwre" => pwre(input),
        "pwrx" => pwrx(input),
        "ptw" => ptw(input),
        "cfe" => cfe(input),
        "evd" => (byte(5), after_colon(number(64)))
            .map(|(kind, payload)| Packet::Evd { kind, payload })
            .parse(input),
        "trig" => trig(input),
        _ => stop(name, format!("unknown @pt directive `{}`", excerpt(name))),
    }
}

fn byte<'a>(bits: u32) -> impl Grammar<'a, u8> {
    number(bits).map(|value| value as u8)
}

fn outcomes<'a>(most: usize) -> impl Grammar<'a, Tnt> {
    move |input: &'a str| -> Parsed<'a, Tnt> {
        let (rest, text) = take_while(|c| "tn. \t".contains(c))(input)?;
        if !rest.is_empty() {
            return stop(rest, "expected `t` (taken) or `n` (not taken)");
        }
        let outcomes = text.chars().filter(char::is_ascii_alphabetic);
        let len = outcomes.clone().count();
        if !(1..=most).contains(&len) {
            return stop(text, format!("this packet holds 1 to {most} outcomes, not {len}"));
        }
        let bits = outcomes.fold(0, |bits, outcome| bits << 1 | u64::from(outcome == 't'));
        Ok((rest, Tnt { bits, len: len as u8 }))
    }
}

fn compressed_ip<'a>(input: &'a str, labels: &Labels) -> Parsed<'a, CompressedIp> {
    let label = |input| {
        let name = take_while1(|c: char| c.is_ascii_alphanumeric() || "_.".contains(c));
        let (rest, name) = preceded(sign("%"), expect("a label after `%`", name)).parse(input)?;
        match labels.get(name).map_err(nom::Err::Failure)? {
            Label::Code(address) => Ok((rest, address)),
            Label::Offset(_) => stop(name, "the label of a directive is not an address"),
        }
    };
    let (rest, (form, address)) = (byte(8), after_colon(alt((label, number(64))))).parse(input)?;
    match CompressedIp::new(form, address) {
        Some(ip) => Ok((rest, ip)),
        None => stop(input.trim_ascii_start(), "the IP compression is 0, 1, 2, 3, 4 or 6"),
    }
}

fn mode_exec(input: &str) -> Parsed<'_, Packet> {
    let mode = alt((keyword("16bit"), keyword("32bit"), keyword("64bit")));
    (expect("`16bit`, `32bit` or `64bit`", mode), flag("if"))
        .map(|(mode, interrupts)| Packet::ModeExec {
            cs_l: mode == "64bit",
            cs_d: mode == "32bit",
            interrupts,
        })
        .parse(input)
}

fn mode_tsx(input: &str) -> Parsed<'_, Packet> {
    let state = alt((keyword("begin"), keyword("abort"), keyword("commit")));
    expect("`begin`, `abort` or `commit`", state)
        .map(|state| Packet::ModeTsx {
            in_transaction: state == "begin",
            aborted: state == "abort",
        })
        .parse(input)
}

/// The number of a C-state or sub-state, as packets encode it.
fn state_number(input: &str) -> Parsed<'_, u8> {
    expect("a number from 0 to 14", verify(decimal, |&state| state <= 14))
        .map(encode_state)
        .parse(input)
}

fn encode_state(state: u8) -> u8 {
    (state + 15) % 16
}

fn c_state(input: &str) -> Parsed<'_, u8> {
    preceded(expect("a C-state, such as `c6`", token(char('c'))), state_number).parse(input)
}

fn pwre(input: &str) -> Parsed<'_, Packet> {
    let sub_state = alt((preceded(char('.'), state_number), success(encode_state(0))));
    (c_state, sub_state, flag("hw"))
        .map(|(state, sub_state, hardware)| Packet::Pwre { state, sub_state, hardware })
        .parse(input)
}

fn pwrx(input: &str) -> Parsed<'_, Packet> {
    let reason = alt((
        value(WakeReason::INTERRUPT, keyword("int")),
        value(WakeReason::STORE, keyword("st")),
        value(WakeReason::AUTONOMOUS, keyword("hw")),
    ));
    (expect("`int`, `st` or `hw`", reason), after_colon(c_state), after_comma(c_state))
        .map(|(reason, last, deepest)| Packet::Pwrx { last, deepest, reason })
        .parse(input)
}

fn ptw(input: &str) -> Parsed<'_, Packet> {
    let size = expect("the size 0 (4 bytes) or 1 (8 bytes)", verify(number(64), |&size| size <= 1));
    (size, after_colon(number(64)), flag("ip"))
        .map(|(size, payload, has_ip)| {
            let wide = size == 1;
            Packet::Ptw {
                payload: if wide { payload } else { payload & 0xffff_ffff },
                wide,
                has_ip,
            }
        })
        .parse(input)
}

fn cfe(input: &str) -> Parsed<'_, Packet> {
    let (rest, (kind, vector, has_ip)) =
        (byte(5), opt(preceded(sign(":"), byte(8))), flag("ip")).parse(input)?;
    // INTR, SIPI, VMEXIT_INTR, UINTR and SWINTR.
    if vector.is_none() && [1, 5, 9, 12, 14].contains(&kind) {
        return stop(input, format!("this type needs a vector: `cfe({kind}: VECTOR)`"));
    }
    Ok((rest, Packet::Cfe { kind, vector: vector.unwrap_or(0), has_ip }))
}

fn trig(input: &str) -> Parsed<'_, Packet> {
    let option = alt((
        (keyword("icnt"), after_colon(number(16))),
        (alt((keyword("ip"), keyword("mult"))), success(0)),
    ));
    let options = many0(preceded(sign(","), expect("`ip`, `mult` or `icnt: N`", option)));
    (byte(8), options)
        .map(|(triggers, options)| {
            let get = |name| options.iter().rfind(|(option, _)| *option == name);
            Packet::Trig {
                triggers,
                has_ip: get("ip").is_some(),
                multiple: get("mult").is_some(),
                instruction_count: get("icnt").map(|&(_, count)| count as u16),
            }
        })
        .parse(input)
}
