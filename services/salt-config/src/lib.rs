//! Salt's configuration files, with the origin of every value.
