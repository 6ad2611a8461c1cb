//! What to say when the trace lacks the timing that an answer needs.

/// Each text gives the lack and its remedy, which depends on the program that took the trace.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Advice {
    pub(crate) no_time: &'static str,
    pub(crate) coarse_time: &'static str,
    pub(crate) no_frequency: &'static str,
    pub(crate) no_cycles: &'static str,
}

const FOR_PERF: Advice = Advice {
    no_time: "the trace has no timing (TSC packets); record it with \
        `perf record -e intel_pt/tsc=1,mtc=1/`",
    coarse_time: "the trace's clock did not move while the code ran; record finer timing with \
        `perf record -e intel_pt/cyc=1/`",
    no_frequency: "the trace does not say how long a tick of its clock takes; give --nom-freq \
        (the base frequency in units of 100 MHz), or use the perf.data file",
    no_cycles: "PAPI_TOT_CYC cannot be counted: the trace has no CYC packets; record it with \
        `perf record -e intel_pt/cyc=1/`",
};

const FOR_LLDB: Advice = Advice {
    no_time: "the trace has no timing (TSC packets); trace with lldb's `--tsc`",
    coarse_time: "the trace's clock did not move while the code ran, and lldb records no finer \
        timing",
    no_frequency: "the bundle does not say how long a tick of its clock takes; give --nom-freq \
        (the base frequency in units of 100 MHz)",
    no_cycles: "PAPI_TOT_CYC cannot be counted: the trace has no CYC packets, which lldb does not \
        record",
};

impl Advice {
    pub(crate) fn new(is_bundle: bool) -> Self {
        if is_bundle { FOR_LLDB } else { FOR_PERF }
    }
}

impl Default for Advice {
    fn default() -> Self {
        FOR_PERF
    }
}
