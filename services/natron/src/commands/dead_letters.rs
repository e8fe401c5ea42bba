//! `dead-letters`.

use std::collections::BTreeMap;

use anyhow::Context;
use clap::Subcommand;
use natron_bus::{Start, Stream};
use natron_schemas::{event::DeadLetter, subject};
use serde_json::json;

use crate::{client::Client, setup::Setup};

#[derive(Debug, Subcommand)]
pub enum DeadLetters {
    /// List them. Their bodies are not shown, since nobody has checked them for secrets
    #[command(alias = "list")]
    Ls,
    /// Publish them again where they came from, and take them off the list
    Replay {
        /// The numbers that `dead-letters ls` shows
        #[arg(required = true)]
        numbers: Vec<u64>,
    },
}

impl DeadLetters {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let client = Client::connect(setup).await?;
        let mut reader =
            client.bus()?.read(Stream::DeadLetters, format!("{}.>", subject::DEAD_LETTER), Start::Beginning);
        let mut letters: BTreeMap<u64, DeadLetter> = BTreeMap::new();
        while let Some(item) = reader.next_stored().await? {
            letters.insert(item.sequence, item.decode()?);
        }
        match self {
            Self::Ls => list(setup, &letters)?,
            Self::Replay { numbers } => {
                let find = |number| {
                    Ok((
                        number,
                        letters
                            .remove(&number)
                            .with_context(|| format!("there is no dead letter {number}"))?,
                    ))
                };
                for (number, letter) in numbers.into_iter().map(find).collect::<anyhow::Result<Vec<_>>>()? {
                    client.wake().await?;
                    client.bus()?.publish_bytes(letter.subject.clone(), None, letter.body.0).await?;
                    client.bus()?.remove(Stream::DeadLetters, number).await?;
                    eprintln!("Replayed {number} on {}", letter.subject);
                }
            }
        }
        Ok(true)
    }
}

fn list(setup: &Setup, letters: &BTreeMap<u64, DeadLetter>) -> anyhow::Result<()> {
    let entry = |(number, DeadLetter { consumer, subject, body, time, error }): (&u64, &DeadLetter)| json!({"number": number, "time": time, "consumer": consumer, "subject": subject, "bytes": body.0.len(), "error": error});
    let row = |(number, letter): (&u64, &DeadLetter)| {
        [number.to_string(), letter.time.to_string(), letter.subject.clone(), letter.error.to_string()]
    };
    let document = json!({"dead_letters": letters.iter().map(entry).collect::<Vec<_>>()});
    setup.output().print_with_table(
        &document,
        ["NUMBER", "TIME", "SUBJECT", "ERROR"],
        letters.iter().map(row),
    )
}
