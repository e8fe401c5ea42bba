//! Rules that turn events into actions.
