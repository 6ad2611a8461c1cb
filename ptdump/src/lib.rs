//! Lists the packets of an Intel PT trace.
