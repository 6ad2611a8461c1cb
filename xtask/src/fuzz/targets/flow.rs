//! The first part is a trace. Each other is an address and the code there.

use super::{Parts, Verdict, packets, ptt, split_number, stepping, with_number};
use crate::mutate::{self, few, one_in, pick};
use fastrand::Rng;
use libipt::flow::Detail;
use libipt_tests::{
    agreement::{Case, Variant, compare},
    generate::{Generated, Knobs, Section, damage_code, damage_trace, generate, image_of},
};

pub(super) fn any_run(rng: &mut Rng, length: usize) -> Generated {
    let knobs = Knobs::random(rng, length);
    generate(rng.u64(..), &knobs)
}

pub(super) fn make(rng: &mut Rng) -> Parts {
    let is_long = one_in(rng, 60);
    let (mut trace, mut sections) = if is_long {
        let knobs = Knobs { longest_block: 10, ..Knobs::random(rng, 100_000) };
        let run = generate(rng.u64(..), &knobs);
        (run.trace, run.sections)
    } else if rng.bool() {
        let length = pick(rng, &[500, 3000, 10_000]);
        let run = any_run(rng, length);
        (run.trace, run.sections)
    } else {
        let test = &ptt::any_test(rng).output;
        let code = Section { address: test.origin(), bytes: test.code().bytes().to_vec() };
        // The fast loop needs some length, and to see code again.
        (test.trace().bytes().repeat(pick(rng, &[1, 3, 20])), vec![code])
    };
    packets::damage(rng, &mut trace);
    if is_long {
        // Several of the pieces in which threads work ahead.
        let copies = rng.usize(300 << 10..1200 << 10).div_ceil(trace.len().max(1));
        trace = trace.repeat(copies);
        (0..3 * few(rng)).for_each(|_| _ = damage_trace(rng, &mut trace));
    }
    for _ in 0..few(rng) / 2 {
        damage_code(rng, &mut sections);
    }
    if let Some(section) = rng.choice(&mut sections) {
        match rng.u8(..20) {
            0 => rng.fill(&mut section.bytes),
            1 => mutate::anything(rng, &mut section.bytes),
            2 => section.address = mutate::number(rng, section.address),
            _ => {}
        }
    }
    let code = sections.iter().map(|section| with_number(section.address, &section.bytes));
    [trace].into_iter().chain(code).collect()
}

pub(super) fn check(rng: &mut Rng, trace: &[u8], code: &[Vec<u8>]) -> Verdict {
    let variants = [
        Variant { marks: rng.bool(), ..Variant::plain(Detail::Transitions) },
        Variant { threads: rng.usize(1..4), marks: rng.bool(), ..Variant::plain(Detail::Counts) },
        Variant::random(rng),
    ];
    let section = |(address, bytes): (u64, &[u8])| Section { address, bytes: bytes.to_vec() };
    let mut sections: Vec<_> = code.iter().map(|part| section(split_number(part))).collect();
    let config = packets::any_config(rng);
    let mut case = Case::new(trace.to_vec(), config, image_of(&sections)).varied(&mut rng.fork());
    damage_code(rng, &mut sections);
    case.images.push(image_of(&sections));
    match rng.u8(..4) {
        0 => return stepping::check_stepper(rng, &case),
        1 => return stepping::check_edge_decoder(rng, &case),
        2 => stepping::check_iterator(&case)?,
        _ => {}
    }
    let difference = |text| format!("decoders differ\n{text}\n{:?}", case.options);
    compare(&case, &variants).map(drop).map_err(difference)
}
