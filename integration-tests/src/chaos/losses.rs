//! Makes the bus lose messages that it has acknowledged, by taking them from their queues before a service can.

use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::{self, consumer::PullConsumer};
use futures::{StreamExt, TryStreamExt};
use natron_bus::{Bus, Stream};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::Options;

/// Never returns. The losses are spread over about the time in which the three rounds' jobs begin.
pub async fn lose_messages(bus: &Bus, options: Options, lost: &mut usize) -> Result<()> {
    let mut random = StdRng::seed_from_u64(options.seed);
    let jetstream = jetstream::new(bus.core().clone());
    while *lost < options.losses {
        let stream = if random.random() { Stream::Commands } else { Stream::Facts };
        // A cluster that is being harmed may not answer.
        if lose_one(&jetstream, stream, &mut random).await.unwrap_or(false) {
            *lost += 1;
            tokio::time::sleep(Duration::from_secs(options.spread).div_f64(options.losses as f64)).await;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    std::future::pending().await
}

async fn lose_one(
    jetstream: &jetstream::Context,
    stream: Stream,
    random: &mut StdRng,
) -> Result<bool, async_nats::Error> {
    let stream = jetstream.get_stream(stream.name()).await?;
    let queues: Vec<_> = stream.consumer_names().try_collect().await?;
    let queue: PullConsumer = stream.get_consumer(queues.choose(random).ok_or("no queue yet")?).await?;
    let mut taken = queue.batch().max_messages(1).expires(Duration::from_secs(1)).messages().await?;
    let Some(message) = tokio::time::timeout(Duration::from_secs(3), taken.next()).await? else {
        return Ok(false);
    };
    message?.double_ack().await.map(|()| true)
}
