//! What surrounds an Intel PT trace: perf.data, sideband, ELF files and symbols.
