//! Lists the instructions that an Intel PT trace recorded.

fn main() -> std::process::ExitCode {
    ptxed::main()
}
