//! The only service that resolves a secret.
