//! Many callers, one call: gathers items by key behind a single-item interface.

use std::{
    collections::HashMap,
    hash::Hash,
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use natron_schemas::{Code, Failure};
use tokio::{sync::oneshot, time::Instant};

use crate::{
    lock,
    trace::{Instrument, Span},
};

/// A batch closes when nothing has come for `quiet`, when it has been open for `longest`, or at `size` items.
#[derive(Debug, Clone, Copy)]
pub struct Window {
    pub quiet: Duration,
    pub longest: Duration,
    pub size: usize,
}

impl Window {
    /// No waiting: only what comes while the batch before is running is gathered.
    pub const fn eager(size: usize) -> Self {
        Self { quiet: Duration::ZERO, longest: Duration::ZERO, size }
    }
}

struct Waiter<I, O> {
    item: I,
    span: Span,
    reply: oneshot::Sender<Result<O, Failure>>,
}

type Run<K, I, O> = dyn Fn(K, Vec<I>) -> BoxFuture<'static, Result<Vec<O>, Failure>> + Send + Sync;

/// For each key one batch runs at a time, in the trace of its first item.
pub struct Batcher<K, I, O>(Arc<Shared<K, I, O>>);

struct Shared<K, I, O> {
    window: Window,
    run: Box<Run<K, I, O>>,
    /// A key is present exactly while a task is draining it.
    waiting: Mutex<HashMap<K, Vec<Waiter<I, O>>>>,
}

impl<K, I, O> Clone for Batcher<K, I, O> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static, I: Send + 'static, O: Send + 'static> Batcher<K, I, O> {
    /// `run` returns an output for each item, in order. Its failure is the failure of each.
    pub fn new<F>(window: Window, run: impl Fn(K, Vec<I>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<O>, Failure>> + Send + 'static,
    {
        let run: Box<Run<K, I, O>> = Box::new(move |key, items| run(key, items).boxed());
        Self(Arc::new(Shared { window, run, waiting: Mutex::default() }))
    }

    pub async fn submit(&self, key: K, item: I) -> Result<O, Failure> {
        let (reply, outcome) = oneshot::channel();
        let waiter = Waiter { item, span: Span::current(), reply };
        lock(&self.0.waiting)
            .entry(key)
            .or_insert_with_key(|key| {
                tokio::spawn(self.0.clone().drain(key.clone()));
                Vec::new()
            })
            .push(waiter);
        outcome.await.unwrap_or_else(|_| Err(Failure::new(Code::Internal, "a batch ended without a result")))
    }
}

impl<K: Clone + Eq + Hash, I, O> Shared<K, I, O> {
    async fn drain(self: Arc<Self>, key: K) {
        loop {
            self.gather(&key).await;
            let batch: Vec<_> = {
                let mut waiting = lock(&self.waiting);
                match waiting.get_mut(&key).filter(|waiters| !waiters.is_empty()) {
                    Some(waiters) => waiters.drain(..waiters.len().min(self.window.size)).collect(),
                    None => return drop(waiting.remove(&key)),
                }
            };
            let span = batch.first().map_or_else(Span::none, |first| first.span.clone());
            let (items, replies): (Vec<_>, Vec<_>) =
                batch.into_iter().map(|waiter| (waiter.item, waiter.reply)).unzip();
            let run = AssertUnwindSafe((self.run)(key.clone(), items).instrument(span));
            // A caller that has stopped waiting needs no reply.
            match run.catch_unwind().await {
                Ok(Ok(outputs)) => {
                    replies.into_iter().zip(outputs).for_each(|(to, output)| drop(to.send(Ok(output))))
                }
                Ok(Err(failure)) => replies.into_iter().for_each(|to| drop(to.send(Err(failure.clone())))),
                Err(_panic) => {}
            }
        }
    }

    async fn gather(&self, key: &K) {
        let closes = Instant::now() + self.window.longest;
        let mut seen = 0;
        loop {
            let count = lock(&self.waiting).get(key).map_or(0, Vec::len);
            if count == seen || count >= self.window.size || Instant::now() >= closes {
                return;
            }
            seen = count;
            tokio::time::sleep_until(closes.min(Instant::now() + self.window.quiet)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    /// Each item comes back with the size of its batch.
    fn counting(size: usize) -> Batcher<u32, u32, (u32, usize)> {
        let window = Window { quiet: Duration::from_millis(50), longest: Duration::from_millis(500), size };
        Batcher::new(window, |key, items: Vec<u32>| async move {
            match key {
                13 => Err(Failure::new(Code::Internal, "no")),
                _ => Ok(items.iter().map(|item| (*item, items.len())).collect()),
            }
        })
    }

    #[tokio::test(start_paused = true)]
    async fn items_are_split_by_key_and_size_and_get_their_own_result() {
        let batcher = counting(3);
        let items = [(1, 10), (2, 20), (1, 11), (1, 12), (1, 13), (13, 0)];
        let results = join_all(items.map(|(key, item)| batcher.submit(key, item))).await;
        let unlucky = Err(Failure::new(Code::Internal, "no"));
        assert_eq!(results, [Ok((10, 3)), Ok((20, 1)), Ok((11, 3)), Ok((12, 3)), Ok((13, 1)), unlucky]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_steady_trickle_cannot_hold_a_batch_open() {
        let batcher = &counting(100);
        let trickle = (0..20).map(|item| async move {
            tokio::time::sleep(Duration::from_millis(40 * u64::from(item))).await;
            batcher.submit(1, item).await.unwrap().1
        });
        assert_eq!(join_all(trickle).await[0], 13);
    }
}
