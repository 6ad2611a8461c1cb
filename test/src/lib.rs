//! Golden, property and command-line tests of the toolkit.
