//! Looking into a work queue without taking from it.

use async_nats::jetstream::stream::RawMessageErrorKind;
use futures::TryStreamExt;
use natron_schemas::Failure;

use crate::{Bus, Item, Stream, unavailable};

impl Bus {
    /// The first message from this position on whose subject matches.
    pub async fn next_queued(
        &self,
        stream: Stream,
        filter: &str,
        from: u64,
    ) -> Result<Option<Item>, Failure> {
        match self.handle(stream).await?.get_first_raw_message_by_subject(filter, from).await {
            Ok(message) => Ok(Some(Item {
                subject: message.subject.to_string(),
                body: message.payload,
                sequence: message.sequence,
                stored: std::time::SystemTime::from(message.time).into(),
                hint: None,
                trace: None,
            })),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(unavailable(format!("read {}", stream.name()), error)),
        }
    }

    /// How many messages a stream holds on each subject that matches.
    pub async fn count_by_subject(
        &self,
        stream: Stream,
        filter: &str,
    ) -> Result<Vec<(String, usize)>, Failure> {
        let failed = |error: &dyn std::fmt::Display| unavailable(format!("read {}", stream.name()), error);
        let handle = self.handle(stream).await?;
        let subjects = handle.info_with_subjects(filter).await.map_err(|error| failed(&error))?;
        subjects.try_collect().await.map_err(|error| failed(&error))
    }

    /// The subjects that have commands waiting, if that can be told.
    pub async fn subjects_with_work(&self, filter: &str) -> Option<Vec<String>> {
        let counts = self.count_by_subject(Stream::Commands, filter).await.ok()?;
        Some(counts.into_iter().map(|(subject, _)| subject).collect())
    }
}
