//! Single-steps a program's threads in turn, and reports what they do.
//!
//! Only one thread runs at a time. Those that wait in a system call go on waiting meanwhile.

use std::{
    collections::{HashMap, VecDeque},
    fs::File,
    io,
    num::NonZeroU32,
    os::unix::{fs::FileExt, process::ExitStatusExt},
    process::{Command, ExitStatus},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use libc::c_int;

use super::{
    instruction::{self, Instruction, Kind},
    procfs, ptrace,
    start::Start,
};
use crate::perf::{Mapping, Task};

/// What a thread does. The last three end its slice.
pub(super) enum Event {
    /// `next` means nothing if the instruction enters the kernel.
    Ran {
        instruction: Instruction,
        next: u64,
        /// Before the instruction.
        stack_pointer: u64,
    },
    /// The kernel serves a system call or a signal.
    InKernel,
    /// The system call that has just ended was a sleep of so many nanoseconds.
    Slept(u64),
    /// The instruction at this address faults.
    Faulted(u64),
    Exec(String),
    Renamed(String),
    Mapped(Mapping),
    Forked(Task),
    Preempted,
    Blocked,
    Exited,
}

/// Why a thread stopped.
#[derive(Clone, Copy)]
enum Stop {
    /// A signal is about to be delivered. The end of a step comes as SIGTRAP.
    Signal(c_int),
    Forked(u32),
    Exec,
    /// The thread has ended, with its instruction pointer here if that is known.
    Exited(Option<u64>),
}

struct Thread {
    task: Task,
    /// It has been resumed, and its next stop is yet to be handled.
    running: bool,
    /// It is past the start of a system call, and its next step finishes that.
    in_system_call: bool,
    /// The SIGSTOP with which a new thread starts is yet to come.
    is_new: bool,
    /// The signal to deliver with the next step, or zero.
    signal: c_int,
    /// Where it goes on, unless a signal handler comes first.
    ip: u64,
    stack_pointer: u64,
}

impl Thread {
    fn new(task: Task) -> Self {
        Self {
            task,
            running: true,
            in_system_call: true,
            is_new: true,
            signal: 0,
            ip: 0,
            stack_pointer: 0,
        }
    }
}

struct Process {
    memory: File,
    code: Vec<Mapping>,
}

/// What became of a thread in one step.
#[derive(PartialEq)]
enum Outcome {
    Ran,
    /// It stopped without having finished an instruction.
    Stopped,
    Blocked,
    Exited,
}

struct Tracer<F> {
    report: F,
    /// In the order of their turns, without the one whose turn it is.
    threads: VecDeque<Thread>,
    processes: HashMap<u32, Process>,
    /// Stops that await their thread's turn.
    stops: HashMap<u32, VecDeque<Stop>>,
    root: u32,
    root_status: Option<ExitStatus>,
}

/// Runs `command` to its end and that of all its descendants, `slice` instructions a turn.
pub(super) fn trace(
    start: Start,
    command: Command,
    slice: NonZeroU32,
    report: impl FnMut(Task, Event) -> Result<()>,
) -> Result<ExitStatus> {
    ptrace::stay_on_this_cpu();
    let program = command.get_program().to_string_lossy().into_owned();
    let root = start.launch(command).with_context(|| format!("cannot run and trace {program}"))?;
    ptrace::follow_descendants(root)?;

    let (threads, processes, stops) = Default::default();
    let mut tracer = Tracer { report, threads, processes, stops, root, root_status: None };
    let mut thread = Thread::new(Task::process(root));
    (thread.running, thread.in_system_call, thread.is_new) = (false, false, false);
    let registers = ptrace::registers(root)?;
    (thread.ip, thread.stack_pointer) = (registers.rip, registers.rsp);
    tracer.start_program(thread.task)?;
    tracer.threads.push_back(thread);

    while !tracer.threads.is_empty() {
        tracer.take_turn(slice.get())?;
    }
    // Every thread has reached its exit, but some are yet to be reaped.
    while tracer.collect(true).is_ok() {}
    tracer.root_status.context("the program's exit status got lost")
}

impl<F: FnMut(Task, Event) -> Result<()>> Tracer<F> {
    /// Gives a slice to the next thread that can use it, or waits until there is one.
    fn take_turn(&mut self, slice: u32) -> Result<()> {
        while self.collect(false)? {}
        let can_go_on = |thread: &Thread| !thread.running || self.has_stop(thread.task.tid);
        let next = self.threads.iter().position(can_go_on);
        let Some(mut thread) = next.and_then(|index| self.threads.remove(index)) else {
            self.collect(true)?;
            return Ok(());
        };
        let mut left = slice;
        let end = loop {
            match self.step(&mut thread) {
                Ok(Outcome::Ran) if left == 1 => break Event::Preempted,
                Ok(Outcome::Ran) => left -= 1,
                Ok(Outcome::Stopped) => {}
                Ok(Outcome::Blocked) => break Event::Blocked,
                Ok(Outcome::Exited) => return (self.report)(thread.task, Event::Exited),
                // It was killed while stopped, as by another thread's exit. Its exit is next.
                Err(error) if is_gone(&error) => thread.running = true,
                Err(error) => return Err(error),
            }
        };
        (self.report)(thread.task, end)?;
        self.threads.push_back(thread);
        Ok(())
    }

    fn step(&mut self, thread: &mut Thread) -> Result<Outcome> {
        let tid = thread.task.tid;
        let mut instruction = None;
        if !thread.running && !self.has_stop(tid) {
            if !thread.in_system_call {
                instruction = self.fetch(thread);
            }
            ptrace::step(tid, std::mem::take(&mut thread.signal))?;
        }
        thread.running = true;
        let system_call = instruction.filter(|one| one.kind == Kind::EntersKernel);
        let stop = self.next_stop(tid, thread.in_system_call || system_call.is_some())?;
        thread.running = stop.is_none();

        let entered_kernel = match stop {
            Some(Stop::Signal(signal)) => return self.on_signal(thread, signal, instruction),
            Some(Stop::Exited(ip)) => system_call.filter(|call| Some(call.end) == ip),
            _ => system_call,
        };
        if let Some(instruction) = entered_kernel {
            thread.in_system_call = true;
            let (next, stack_pointer) = (instruction.end, thread.stack_pointer);
            (self.report)(thread.task, Event::Ran { instruction, next, stack_pointer })?;
        }
        match stop {
            Some(Stop::Forked(child)) => self.on_fork(thread.task, child)?,
            Some(Stop::Exec) => self.on_exec(thread)?,
            Some(_) => return Ok(Outcome::Exited),
            None => return Ok(Outcome::Blocked),
        }
        Ok(Outcome::Stopped)
    }

    /// Handles a stop for `signal`, after a step that was to run `instruction`.
    fn on_signal(
        &mut self,
        thread: &mut Thread,
        signal: c_int,
        instruction: Option<Instruction>,
    ) -> Result<Outcome> {
        /// The `si_code` of the stop at the first instruction of a signal handler.
        const HANDLER_ENTERED: c_int = libc::SIGTRAP;
        const USER_CODE_64_BIT: u64 = 0x33;

        let (task, tid) = (thread.task, thread.task.tid);
        let registers = ptrace::registers(tid)?;
        ensure!(registers.cs == USER_CODE_64_BIT, "only 64-bit code can be recorded");
        let code = match ptrace::signal_code(tid) {
            // A stop signal has taken effect. Job control is not simulated: the thread goes on.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                return Ok(Outcome::Stopped);
            }
            code => code?,
        };
        thread.ip = resume_address(&registers);
        let stack_pointer = std::mem::replace(&mut thread.stack_pointer, registers.rsp);
        let was_in_system_call = std::mem::take(&mut thread.in_system_call);

        let is_trap = signal == libc::SIGTRAP;
        let step_ended = is_trap && matches!(code, libc::TRAP_TRACE | libc::TRAP_BRKPT);
        let is_ours = step_ended
            || is_trap && code == HANDLER_ENTERED
            || signal == libc::SIGSTOP && std::mem::take(&mut thread.is_new);
        thread.signal = if is_ours { 0 } else { signal };

        // Unlike a fault or a signal from elsewhere, that of INT3 comes after its instruction.
        let hit_breakpoint = is_trap && code == libc::SI_KERNEL;
        let finished = (step_ended || hit_breakpoint) && !was_in_system_call;
        if !finished {
            // A code above zero means that the kernel sent the signal, and no other program.
            if [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE].contains(&signal)
                && code > 0
            {
                (self.report)(task, Event::Faulted(thread.ip))?;
            }
            (self.report)(task, Event::InKernel)?;
            if step_ended {
                self.after_system_call(task, registers.orig_rax)?;
            }
            return Ok(Outcome::Stopped);
        }
        let instruction = instruction.with_context(|| {
            format!("thread {tid} ran an unknown instruction before {:#x}", thread.ip)
        })?;
        if instruction.kind == Kind::String && thread.ip == instruction.ip {
            return Ok(Outcome::Stopped);
        }
        (self.report)(task, Event::Ran { instruction, next: thread.ip, stack_pointer })?;
        if instruction.kind == Kind::EntersKernel {
            (self.report)(task, Event::InKernel)?;
            self.after_system_call(task, registers.orig_rax)?;
        }
        Ok(Outcome::Ran)
    }

    fn after_system_call(&mut self, task: Task, number: u64) -> Result<()> {
        use libc::{SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_prctl};

        let number = number as libc::c_long;
        if [SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap].contains(&number) {
            self.report_new_code(task)?;
        } else if number == SYS_prctl
            && ptrace::registers(task.tid)?.rdi == libc::PR_SET_NAME as u64
        {
            (self.report)(task, Event::Renamed(procfs::name(task.tid)?))?;
        } else if [libc::SYS_nanosleep, libc::SYS_clock_nanosleep].contains(&number) {
            self.report_sleep(task)?;
        }
        Ok(())
    }

    /// A sleep that was cut short, or that lasts until a time on a real clock, is not reported.
    fn report_sleep(&mut self, task: Task) -> Result<()> {
        let registers = ptrace::registers(task.tid)?;
        let has_clock = registers.orig_rax == libc::SYS_clock_nanosleep as u64;
        if registers.rax != 0 || has_clock && registers.rsi & libc::TIMER_ABSTIME as u64 != 0 {
            return Ok(());
        }
        let request = if has_clock { registers.rdx } else { registers.rdi };
        let field = |offset| {
            let (memory, mut bytes) = (&self.processes[&task.pid].memory, [0; 8]);
            memory.read_exact_at(&mut bytes, request + offset).map(|()| u64::from_le_bytes(bytes))
        };
        let time = field(0)? * 1_000_000_000 + field(8)?;
        (self.report)(task, Event::Slept(time))
    }

    fn on_fork(&mut self, parent: Task, child: u32) -> Result<()> {
        let child = procfs::task(child)?;
        if child.pid != parent.pid {
            let code = self.processes[&parent.pid].code.clone();
            self.processes.insert(child.pid, Process { memory: procfs::memory(child.tid)?, code });
        }
        self.stops.entry(child.tid).or_default().retain(|stop| matches!(stop, Stop::Signal(_)));
        self.threads.push_back(Thread::new(child));
        (self.report)(parent, Event::Forked(child))
    }

    fn on_exec(&mut self, thread: &mut Thread) -> Result<()> {
        let main = Task::process(thread.task.pid);
        if thread.task != main {
            // The main thread is gone, and this one takes its id.
            (self.report)(thread.task, Event::Blocked)?;
            if let Some(index) = self.threads.iter().position(|other| other.task == main) {
                self.threads.remove(index);
                (self.report)(main, Event::Exited)?;
            }
            self.stops.remove(&main.tid);
            thread.task = main;
        }
        self.start_program(main)
    }

    fn start_program(&mut self, task: Task) -> Result<()> {
        let process = Process { memory: procfs::memory(task.tid)?, code: Vec::new() };
        self.processes.insert(task.pid, process);
        (self.report)(task, Event::Exec(procfs::name(task.tid)?))?;
        self.report_new_code(task)
    }

    fn report_new_code(&mut self, task: Task) -> Result<()> {
        let code = procfs::code(task.tid)?;
        let process = self.processes.get_mut(&task.pid).expect("every thread has its process");
        for mapping in code.iter().filter(|mapping| !process.code.contains(mapping)) {
            (self.report)(task, Event::Mapped(mapping.clone()))?;
        }
        process.code = code;
        Ok(())
    }

    /// The thread's next instruction. Without one, its step will fault.
    fn fetch(&self, thread: &Thread) -> Option<Instruction> {
        let mut bytes = [0; instruction::MAX_SIZE];
        let size = self.processes[&thread.task.pid].memory.read_at(&mut bytes, thread.ip).ok()?;
        Instruction::decode(thread.ip, &bytes[..size])
    }

    fn has_stop(&self, tid: u32) -> bool {
        self.stops.get(&tid).is_some_and(|stops| !stops.is_empty())
    }

    /// Waits for the thread's next stop or, if it `may_block`, until it sleeps.
    fn next_stop(&mut self, tid: u32, may_block: bool) -> io::Result<Option<Stop>> {
        loop {
            if let Some(stop) = self.stops.get_mut(&tid).and_then(VecDeque::pop_front) {
                return Ok(Some(stop));
            }
            if !self.collect(!may_block)? {
                if procfs::is_asleep(tid) {
                    return Ok(None);
                }
                std::thread::sleep(Duration::from_micros(20));
            }
        }
    }

    /// Files the next stop of any thread, and says whether there was one.
    fn collect(&mut self, block: bool) -> io::Result<bool> {
        let Some((mut tid, status)) = ptrace::wait(block)? else { return Ok(false) };
        let stop = match status >> 16 {
            _ if !libc::WIFSTOPPED(status) => {
                if tid == self.root {
                    self.root_status = Some(ExitStatus::from_raw(status));
                }
                Stop::Exited(None)
            }
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                Stop::Forked(ptrace::event_thread(tid)?)
            }
            libc::PTRACE_EVENT_EXEC => {
                tid = ptrace::event_thread(tid)?;
                Stop::Exec
            }
            libc::PTRACE_EVENT_EXIT => {
                let ip = ptrace::registers(tid).ok().map(|registers| registers.rip);
                // Others may be waiting for it to go. This fails only if it has gone already.
                _ = ptrace::resume(tid);
                Stop::Exited(ip)
            }
            _ => Stop::Signal(libc::WSTOPSIG(status)),
        };
        self.stops.entry(tid).or_default().push_back(stop);
        Ok(true)
    }
}

/// Where a thread goes on: the kernel repeats a system call that a signal has interrupted.
fn resume_address(registers: &libc::user_regs_struct) -> u64 {
    /// ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND and ERESTART_RESTARTBLOCK.
    const RESTART: [i64; 4] = [-512, -513, -514, -516];
    const SYSCALL_SIZE: u64 = 2;

    let restarts = registers.orig_rax as i64 >= 0 && RESTART.contains(&(registers.rax as i64));
    registers.rip - if restarts { SYSCALL_SIZE } else { 0 }
}

fn is_gone(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(io::Error::raw_os_error) == Some(libc::ESRCH)
}
