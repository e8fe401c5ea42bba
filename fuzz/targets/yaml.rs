//! Any file is refused with a place, or gives a tree that reads back the same from both written forms.

#![no_main]

use natron_salt_config::{file, yaml};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = file::decode(bytes) else { return };
    match yaml::parse("fuzz", text) {
        Ok(node) => {
            for written in [yaml::to_string(&node), yaml::to_line(&node)] {
                match yaml::parse("written", written.clone()) {
                    Ok(again) => assert_eq!(again.to_json(), node.to_json(), "{written}"),
                    Err(problem) => panic!("{problem}\n{written}"),
                }
            }
        }
        Err(problem) => {
            assert!(problem.to_string().contains("fuzz"), "{problem}");
            let _ = problem.origin.expect("a problem has a place").excerpt();
        }
    }
});
