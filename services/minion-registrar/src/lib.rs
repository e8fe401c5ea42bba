//! Gives a machine its key and makes it a minion.
