//! Ending cleanly on a signal: no draft file stays, and a truncated input gets a message.
//!
//! A handler may interrupt any code, even the allocator. So all that runs in one uses only system
//! calls, atomics and the stack.

use libc::{SIGBUS, SIGHUP, SIGINT, SIGQUIT, SIGTERM, c_int, c_void, siginfo_t};
use rustix::fs::{Mode, OFlags};
use signal_hook::low_level::{emulate_default_handler, exit};
use std::{
    ffi::CString,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

static TOOL: OnceLock<String> = OnceLock::new();
static DRAFT: OnceLock<CString> = OnceLock::new();

/// Room for a line of `/proc/self/maps`, whose path has at most 4,096 bytes.
const LINE_SIZE: usize = 4096 + 128;

/// Makes the tool end with a message and status 1 if a file that it has mapped shrinks.
pub(crate) fn explain_truncation(tool: &str) {
    TOOL.get_or_init(|| tool.into());
    install(SIGBUS);
}

/// Has the file at `path` removed if a signal ends the tool. Call it before the file is made, with
/// a name that nothing else will ever have. A tool has one such file at most.
pub fn remove_on_signal(path: &Path) {
    if let Ok(path) = CString::new(path.as_os_str().as_bytes()) {
        DRAFT.get_or_init(|| path);
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().for_each(install);
    }
}

/// signal-hook's own `register` would also catch a signal that `nohup` has set to be ignored. And
/// it would first call the standard library's handler of SIGBUS, which restores the default, so
/// that a second thread that reads the same file would kill the tool before it has spoken.
#[allow(unsafe_code)]
fn install(signal: c_int) {
    // SAFETY: all zeros is a valid `sigaction`, and both pointers are to one or null. `handle` has
    // the signature that SA_SIGINFO asks for, and does only what is allowed in a handler.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        // A fault cannot be ignored.
        if action.sa_sigaction != libc::SIG_IGN || signal == SIGBUS {
            action.sa_sigaction = handle as *const () as libc::sighandler_t;
            action.sa_flags = libc::SA_SIGINFO;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

#[allow(unsafe_code)]
extern "C" fn handle(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    if let Some(draft) = DRAFT.get() {
        let _ = rustix::fs::unlink(draft.as_c_str());
    }
    // SAFETY: the kernel passes a valid `siginfo_t`, which for BUS_ADRERR holds an address.
    let missing_page = unsafe {
        (signal == SIGBUS && (*info).si_code == libc::BUS_ADRERR).then(|| (*info).si_addr().addr())
    };
    match missing_page {
        Some(address) => report_truncation(address),
        None => drop(emulate_default_handler(signal)),
    }
}

fn report_truncation(address: usize) -> ! {
    static IS_REPORTING: AtomicBool = AtomicBool::new(false);
    // Several threads may read the file. The first speaks, and ends them all.
    while IS_REPORTING.swap(true, Ordering::Relaxed) {
        std::thread::sleep(Duration::from_secs(1));
    }
    let mut line = [0; LINE_SIZE];
    let parts: [&[u8]; 4] = [
        TOOL.get().map_or(&[], |tool| tool.as_bytes()),
        b": ",
        file_at(address, &mut line).unwrap_or(b"an input file"),
        b": truncated while it was being read, or its disk failed; the output is incomplete\n",
    ];
    for part in parts {
        let _ = rustix::io::write(rustix::stdio::stderr(), part);
    }
    exit(crate::run::FAILED.into())
}

/// The name of the file that is mapped at `address`, where the system tells. It is kept in `line`.
fn file_at(address: usize, line: &mut [u8; LINE_SIZE]) -> Option<&[u8]> {
    let maps = rustix::fs::open(c"/proc/self/maps", OFlags::RDONLY, Mode::empty()).ok()?;
    let mut buffer = [0; 1024];
    let mut size = 0;
    while let Ok(read @ 1..) = rustix::io::read(&maps, &mut buffer) {
        for &byte in &buffer[..read] {
            if byte != b'\n' {
                // A name must not control the terminal.
                line[size] = if byte.is_ascii_control() { b'?' } else { byte };
                size = (size + 1).min(LINE_SIZE - 1);
            } else if covers(&line[..size], address) == Some(true) {
                let path = line[..size].iter().position(|&byte| byte == b'/')?;
                return Some(&line[path..size]);
            } else {
                size = 0;
            }
        }
    }
    None
}

/// Whether a line that starts like `7f00-7f80 r--s` is about `address`.
fn covers(line: &[u8], address: usize) -> Option<bool> {
    let range = line.split(|&byte| byte == b' ').next()?;
    let (start, end) = str::from_utf8(range).ok()?.split_once('-')?;
    let number = |text| usize::from_str_radix(text, 16).ok();
    Some((number(start)?..number(end)?).contains(&address))
}
