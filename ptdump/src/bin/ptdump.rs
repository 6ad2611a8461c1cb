//! Lists the packets of an Intel PT trace.

fn main() -> std::process::ExitCode {
    ptdump::main()
}
