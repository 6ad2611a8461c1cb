//! Finds the PSB segment around an offset in an Intel PT trace.

fn main() -> std::process::ExitCode {
    ptdump::ptseg::main()
}
