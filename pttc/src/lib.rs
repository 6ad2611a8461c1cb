//! Compiles and runs .ptt Intel PT trace tests.
