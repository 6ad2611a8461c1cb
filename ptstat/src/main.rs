//! Exact counters, profiles and timelines from an Intel PT trace.

fn main() -> std::process::ExitCode {
    ptstat::main()
}
