//! Where the files of a recording are looked for.

use crate::{CodeFile, CodeSpace, Problem};
use std::{collections::HashSet, env, path::PathBuf, sync::Arc};

/// Where to look for the code of a perf.data.
///
/// By default, files are read from their recorded paths and from perf's build-id cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CodeSearch {
    /// A copy of the traced machine's file system. No recorded name leads outside it.
    pub sysroot: Option<PathBuf>,
    /// perf's build-id cache: by default `$PERF_BUILDID_DIR`, or `.debug` in the home directory.
    pub build_id_cache: Option<PathBuf>,
    /// Where debuginfod's clients, such as gdb, keep the debug files that they have fetched: by
    /// default `$DEBUGINFOD_CACHE_PATH`, or `debuginfod_client` in the user's cache. It is only read.
    pub debuginfod_cache: Option<PathBuf>,
    /// The kernel's ELF file. It is moved to where the kernel ran.
    pub vmlinux: Option<PathBuf>,
    /// A copy of `/proc/kcore`. By default it is the one in the recording's `kcore_dir` or in the
    /// build-id cache.
    pub kcore: Option<PathBuf>,
    /// Jitdumps, in place of those that the processes mapped under the same name or process id, or
    /// for a process that mapped none.
    pub jitdumps: Vec<PathBuf>,
    /// Code to lay over every process, such as a copy of what a JIT compiler made. In anonymous
    /// memory, the process's `/tmp/perf-PID.map` names it.
    pub extra: CodeSpace,
}

impl CodeSearch {
    /// Opens the [`jitdumps`](Self::jitdumps), each once. One that cannot be read has that problem.
    pub(crate) fn given_jitdumps(&self) -> impl Iterator<Item = Arc<CodeFile>> {
        let mut seen = HashSet::new();
        self.jitdumps.iter().filter(move |&path| seen.insert(path)).map(|path| {
            Arc::new(CodeFile::open(path).unwrap_or_else(|error| {
                let problem = Problem::Unreadable(error.to_string());
                CodeFile::new(path.as_os_str().as_encoded_bytes(), Err(problem))
            }))
        })
    }
}

impl Default for CodeSearch {
    fn default() -> Self {
        let cache = env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        Self {
            sysroot: None,
            build_id_cache: cache.or_else(|| Some(env::home_dir()?.join(".debug"))),
            debuginfod_cache: debuginfod_cache(),
            vmlinux: None,
            kcore: None,
            jitdumps: Vec::new(),
            extra: CodeSpace::new(),
        }
    }
}

/// As elfutils finds it, which prefers the folder of its first versions if that exists.
fn debuginfod_cache() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |name| env::home_dir().map(|home| home.join(name));
    let user_cache = || variable("XDG_CACHE_HOME").or_else(|| in_home(".cache"));
    variable("DEBUGINFOD_CACHE_PATH")
        .or_else(|| in_home(".debuginfod_client_cache").filter(|old| old.is_dir()))
        .or_else(|| Some(user_cache()?.join("debuginfod_client")))
}
