//! Configuration as users meet it: Salt's own loader as the judge of our YAML, `natron check` and `natron explain`.

mod yaml;
