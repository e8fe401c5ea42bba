//! The service on the master's host: keys, events and jobs.
