//! What following the call stacks yields: call trees, with their functions and threads.

use crate::analysis::file_names::file_name;

/// A function, or code without a symbol. It is a place in a file, so several may have one name.
///
/// Its texts come from untrusted files, and may hold any character.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function {
    pub(crate) name: String,
    pub(crate) file: String,
    pub(crate) address: Option<u64>,
    pub(crate) source: Option<String>,
}

impl Function {
    /// The demangled name. Code without a symbol is named after its address.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The path of the program or library that holds it; empty if there is none.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The address that it was linked for. Stubs, generated code and code of unknown bounds have
    /// none.
    pub fn address(&self) -> Option<u64> {
        self.address
    }

    /// The name of its source file, if the symbol table tells, as it does for a static function.
    pub fn source(&self) -> Option<&str> {
        self.source.as_deref()
    }

    /// The last part of [`file`](Self::file).
    pub(crate) fn file_name(&self) -> &str {
        file_name(&self.file)
    }

    /// What may tell it from another function of its name, the most readable first.
    pub(crate) fn qualifiers(&self) -> Vec<String> {
        let address = self.address.map(|address| format!("{address:#x}"));
        let in_full = address.as_ref().map(|address| format!("{}+{address}", self.file));
        let all = [self.source.clone(), Some(self.file_name().into()), address, in_full];
        all.into_iter().flatten().collect()
    }
}

/// A thread, or all the code of a trace that does not tell threads apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    pub(crate) pid: Option<u32>,
    pub(crate) tid: Option<u32>,
    /// Empty only in the default one.
    pub(crate) name: String,
}

impl Thread {
    /// The id of its process, if the recording tells.
    pub fn pid(&self) -> Option<u32> {
        self.pid
    }

    /// Its id, if the recording tells.
    pub fn tid(&self) -> Option<u32> {
        self.tid
    }

    /// Its last command name, which may hold any character, or else that of its stream.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// What times are counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeUnit {
    /// Nanoseconds; in a perf.data, on perf's clock.
    Nanoseconds,
    /// Ticks of the time-stamp counter, whose frequency is not known.
    Ticks,
}

/// The call trees of a recording, from [`Analyzer::profile`](crate::Analyzer::profile). Its
/// content and order depend on nothing but the recording.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// No two are equal, except in a tree of all threads: there, two without a symbol may have had
    /// the same address in different processes.
    pub(crate) functions: Vec<Function>,
    pub(crate) trees: Vec<CallTree>,
    /// `None` if the trace has no timing; all times are zero then.
    pub(crate) time_unit: Option<TimeUnit>,
}

/// Every call stack that one thread had, or all threads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CallTree {
    /// The default one in a tree of all threads.
    pub(crate) thread: Thread,
    /// A parent comes before its children, which all have different functions. There may be
    /// several roots, and the tree may be thousands of nodes deep.
    pub(crate) nodes: Vec<Node>,
}

impl Profile {
    pub(crate) fn is_by_thread(&self) -> bool {
        self.trees.iter().any(|tree| tree.thread().is_some())
    }
}

impl CallTree {
    /// `None` in a tree of all threads.
    pub(crate) fn thread(&self) -> Option<&Thread> {
        (!self.thread.name.is_empty()).then_some(&self.thread)
    }
}

/// One call stack: `function`, called from the stack `parent`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Node {
    /// An index into [`CallTree::nodes`].
    pub(crate) parent: Option<usize>,
    /// An index into [`Profile::functions`].
    pub(crate) function: usize,
    /// The instructions that ran with exactly this stack, so without callees.
    pub(crate) instructions: u64,
    /// The time spent with exactly this stack.
    pub(crate) time: u64,
    /// The further time for which the thread had this stack, and was not traced.
    pub(crate) untraced: u64,
    /// How often the trace saw it entered. Zero if it was running when the trace began.
    pub(crate) calls: u64,
}
