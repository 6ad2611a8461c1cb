//! The functions that change the stack in ways of their own.

/// What a function does to the stack, as far as its name tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary,
    /// A later jump may come back to where it was called from.
    SetJump,
    /// It jumps into a function further up the stack.
    Unwind,
    /// The same, but never into its caller, which has finished cleaning up.
    ResumeUnwind,
    /// It replaces the program.
    Exec,
}

impl Role {
    pub(crate) fn of(name: &str) -> Self {
        match name.trim_end_matches("@plt").trim_start_matches('_') {
            "setjmp" | "sigsetjmp" | "getcontext" | "swapcontext" => Self::SetJump,
            "Unwind_Resume" => Self::ResumeUnwind,
            "execve" | "execveat" | "fexecve" => Self::Exec,
            name if name.starts_with("Unwind_") || name.contains("longjmp") => Self::Unwind,
            _ => Self::Ordinary,
        }
    }
}
