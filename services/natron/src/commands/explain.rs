//! `natron explain`: each value that a machine would get, and where it comes from.

use std::path::{Path, PathBuf};

use natron_config_resolver::Explanation;
use natron_salt_config::Problem;
use natron_schemas::query::{Explained, Written};
use serde_json::json;

use super::check;
use crate::{
    flags::Common,
    output::{Format, Output},
};

/// Longer values are cut in the table, and whole in the other forms.
const WIDEST_VALUE: usize = 60;

#[derive(Debug, clap::Args)]
pub struct Explain {
    /// The profile
    profile: String,
    /// The machine's name
    name: Option<String>,
    /// Include the machine's entry in this map
    #[arg(short, long, value_name = "MAP")]
    map: Option<PathBuf>,
}

impl Explain {
    pub fn run(self, common: &Common) -> anyhow::Result<bool> {
        let config_dir = std::path::absolute(&common.config_dir)?;
        let Explanation { values, problems } = natron_config_resolver::explain(
            &config_dir,
            &self.profile,
            self.name.as_deref(),
            self.map.as_deref(),
        )?;
        let result =
            json!({"values": values, "problems": problems.iter().map(check::to_json).collect::<Vec<_>>()});
        let rows = values.iter().flat_map(|value| rows(value, &config_dir));
        Output::new(common.out.unwrap_or(Format::Table)).print_with_table(
            &result,
            ["KEY", "VALUE", "FROM"],
            rows,
        )?;
        eprint!("{}", check::render(&problems, console::colors_enabled_stderr())?);
        Ok(!problems.iter().any(Problem::is_error))
    }
}

fn rows(value: &Explained, config_dir: &Path) -> Vec<[String; 3]> {
    let row = |key: &str, Written { value, file, line }: &Written| {
        let mut shown = value.as_str().map_or_else(|| value.to_string(), |text| text.replace('\n', "\\n"));
        if let Some((end, _)) = shown.char_indices().nth(WIDEST_VALUE).filter(|_| !shown.starts_with('/')) {
            shown.replace_range(end.., "...");
        }
        let file = Path::new(file).strip_prefix(config_dir).unwrap_or(Path::new(file)).display();
        [key.to_owned(), shown, line.map_or_else(|| file.to_string(), |line| format!("{file}:{line}"))]
    };
    let overridden = value.overrode.iter().map(|old| row("  overrode", old));
    [row(&value.key, &value.written)].into_iter().chain(overridden).collect()
}
