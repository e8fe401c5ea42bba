//! Jobs, launches and machines as pure state machines.
