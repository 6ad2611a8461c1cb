//! Where an export goes. A file appears complete or not at all.

use libipt_cli::Failure;
use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};
use tempfile::TempPath;

pub(crate) struct Destination {
    /// As the user gave it; `None` for standard output.
    name: Option<PathBuf>,
    writer: BufWriter<Box<dyn Write>>,
    draft: Option<Draft>,
}

/// A file beside `target` that takes its place when all is written, and is removed otherwise.
struct Draft {
    file: File,
    path: TempPath,
    target: PathBuf,
}

impl Destination {
    /// Opens the file `name`, or else standard output.
    pub(crate) fn open(name: Option<&Path>) -> Result<Self, Failure> {
        let (writer, draft) = match name {
            Some(name) => open_file(name).map_err(|error| cannot_write(name, &error))?,
            None => (Box::new(io::stdout()) as _, None),
        };
        let writer = BufWriter::with_capacity(1 << 16, writer);
        Ok(Self { name: name.map(Into::into), writer, draft })
    }

    pub(crate) fn writer(&mut self) -> &mut impl Write {
        &mut self.writer
    }

    /// Puts the file in place if `written`, the outcome of writing it, is good.
    pub(crate) fn finish<T>(self, written: io::Result<T>) -> Result<T, Failure> {
        let Self { name, mut writer, draft } = self;
        let finished = written.and_then(|value| {
            writer.flush()?;
            if let Some(Draft { file, path, target }) = draft {
                // Some file systems report a full disk only now.
                file.sync_all()?;
                path.persist(target)?;
            }
            Ok(value)
        });
        finished.map_err(|error| match name {
            Some(name) if error.kind() != io::ErrorKind::BrokenPipe => cannot_write(&name, &error),
            _ => Failure::Output(error),
        })
    }
}

fn cannot_write(name: &Path, error: &io::Error) -> Failure {
    Failure::file(name, format_args!("cannot write: {error}"))
}

fn open_file(name: &Path) -> io::Result<(Box<dyn Write>, Option<Draft>)> {
    // Opening it changes nothing, and refuses a file that the user may not write.
    let (target, permissions) = match File::options().write(true).open(name) {
        // A pipe or a device cannot be replaced.
        Ok(file) if !file.metadata()?.is_file() => return Ok((Box::new(file), None)),
        Ok(file) => (fs::canonicalize(name)?, Some(file.metadata()?.permissions())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => (std::path::absolute(name)?, None),
        Err(error) => return Err(error),
    };
    let directory = target.parent().unwrap_or(&target);
    // Not the usual temporary file, which only its owner could read.
    let create = |path: &Path| {
        #[cfg(unix)]
        libipt_cli::remove_on_signal(path);
        File::create_new(path)
    };
    // The name is long enough that the first one tried is free.
    let mut builder = tempfile::Builder::new();
    let (file, path) =
        builder.prefix(".ptstat").rand_bytes(16).make_in(directory, create)?.into_parts();
    if let Some(permissions) = permissions {
        file.set_permissions(permissions)?;
    }
    Ok((Box::new(file.try_clone()?), Some(Draft { file, path, target })))
}
