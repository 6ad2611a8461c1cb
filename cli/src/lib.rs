//! Internal: command-line code that the Intel PT tools share.
