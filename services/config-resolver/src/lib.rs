//! Turns a request and the files into machine specs.
