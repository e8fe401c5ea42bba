//! The one way in which a test may leave its work undone.

use std::io::Write;

/// Returns `is_there`. If that is false the test should return, and this has said so.
///
/// # Panics
/// In that case under `CI=true`, which accepts no skipped test.
#[must_use]
#[track_caller]
pub fn can_run(is_there: bool, needs: &str) -> bool {
    if !is_there {
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{test} cannot run: it needs {needs}");
        // Past the harness, which shows nothing of a test that passes.
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: it needs {needs}");
    }
    is_there
}
