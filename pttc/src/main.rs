//! The `pttc` tool.

fn main() -> std::process::ExitCode {
    pttc::main()
}
