//! Lists the instructions that an Intel PT trace recorded.
