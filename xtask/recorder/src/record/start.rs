//! Bringing a program to the first instruction that is recorded.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::{
    personality::{self, Persona},
    ptrace::{AddressType, read, setregs, write},
};

use super::{procfs, ptrace};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// At the first instruction of the process.
    AtOnce,
    /// At the program's entry point, and with the addresses that it has under a debugger.
    ForDebugger,
}

impl Start {
    /// Returns the id of the new process, which is stopped.
    pub(super) fn launch(self, command: Command) -> Result<u32> {
        if self == Self::ForDebugger {
            // This holds for the calling thread and its children alone.
            personality::set(personality::get()? | Persona::ADDR_NO_RANDOMIZE)
                .context("cannot turn off the randomisation of addresses")?;
        }
        let pid = ptrace::spawn(command)?;
        ptrace::wait(true)?;
        if self == Self::ForDebugger {
            run_to(pid, procfs::entry_point(pid)?)?;
        }
        Ok(pid)
    }
}

/// Lets the process run at full speed until it is about to run the instruction at `ip`.
fn run_to(pid: u32, ip: u64) -> Result<()> {
    const INT3: i64 = 0xcc;

    let (process, address) = (ptrace::id(pid), ip as AddressType);
    let code = read(process, address)?;
    write(process, address, code & !0xff | INT3)?;
    ptrace::resume(pid)?;
    ptrace::wait(true)?;
    let registers = ptrace::registers(pid).context("it ended before its entry point")?;
    ensure!(registers.rip == ip + 1, "it got a signal before its entry point");
    write(process, address, code)?;
    Ok(setregs(process, libc::user_regs_struct { rip: ip, ..registers })?)
}
