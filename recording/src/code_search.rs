//! Where the files of a recording are looked for.

use crate::CodeSpace;
use std::{env, path::PathBuf};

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
    /// The kernel's ELF file. It is moved to where the kernel ran.
    pub vmlinux: Option<PathBuf>,
    /// A copy of `/proc/kcore`. By default it is the one in the recording's `kcore_dir`.
    pub kcore: Option<PathBuf>,
    /// Code to lay over every process, such as a dump of what a JIT compiler made.
    pub extra: CodeSpace,
}

impl Default for CodeSearch {
    fn default() -> Self {
        let cache = env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        Self {
            sysroot: None,
            build_id_cache: cache.or_else(|| Some(env::home_dir()?.join(".debug"))),
            vmlinux: None,
            kcore: None,
            extra: CodeSpace::new(),
        }
    }
}
