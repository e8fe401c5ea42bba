//! Any console gives a short, printable remark, or a key that it really holds and that nothing later replaces.

#![no_main]

#[path = "../../services/minion-registrar/src/console_report.rs"]
mod console_report;

use console_report::{Report, read};
use natron_schemas::{Digest, MachineName, internal::deploy::CONSOLE_MARK};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    // No fuzzer finds a digest, so the input is also tried as the key of a line that has the right one.
    let digest = Digest::of_bytes(format!("{text}\n").as_bytes());
    for console in [text.to_string(), format!("{CONSOLE_MARK} i-1 key web1 {digest} {text}")] {
        match read(&console, "i-1") {
            Report::Nothing => {}
            Report::Step(remark) | Report::Failed(remark) => {
                assert!(remark.chars().count() <= 300 && !remark.contains(char::is_control));
            }
            Report::Key { minion, pem } => {
                assert!(MachineName::from(&minion).check_new().is_ok());
                let key = pem::parse(&pem).unwrap();
                assert!(key.tag() == "PUBLIC KEY" && !key.contents().is_empty(), "{pem:?}");
                assert!(
                    pem.chars().all(|letter| letter.is_ascii_alphanumeric() || "+/=- \n".contains(letter)),
                    "{pem:?}"
                );
                let later = format!("{console}\n{CONSOLE_MARK} i-1 failed later\n");
                assert_eq!(read(&later, "i-1"), Report::Key { minion, pem });
            }
        }
    }
});
