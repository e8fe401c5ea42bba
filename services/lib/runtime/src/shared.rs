//! Answers that are costly to get, and that many want at once.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use natron_bus::lock;

/// Whoever holds its lock is fetching, and the others wait for that answer.
type Latest<V> = Arc<tokio::sync::Mutex<Option<(Instant, V)>>>;

/// The latest answer for each key. Its clones share them.
#[derive(Clone)]
pub struct Shared<K, V>(Arc<Mutex<HashMap<K, Latest<V>>>>);

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Eq + Hash, V: Clone> Shared<K, V> {
    /// An answer whose fetch began at most `age` before this call. With no age, all who wait for one fetch share the next.
    pub async fn get<E>(
        &self,
        key: K,
        age: Duration,
        fetch: impl Future<Output = Result<V, E>>,
    ) -> Result<V, E> {
        let asked = Instant::now();
        let latest = lock(&self.0).entry(key).or_default().clone();
        let mut latest = latest.lock().await;
        if let Some((_, answer)) = latest.as_ref().filter(|(began, _)| *began + age >= asked) {
            return Ok(answer.clone());
        }
        let began = Instant::now();
        Ok(latest.insert((began, fetch.await?)).1.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn those_who_ask_during_a_fetch_share_the_next_one() {
        let (shared, fetches) = (Shared::default(), Cell::new(0));
        let fetch = async || {
            tokio::time::sleep(Duration::from_millis(5)).await;
            fetches.set(fetches.get() + 1);
            Ok::<_, ()>(fetches.get())
        };
        let ask = async |age| shared.get("key", age, fetch()).await.unwrap();
        let answers = tokio::join!(ask(Duration::ZERO), ask(Duration::ZERO), ask(Duration::ZERO));
        assert_eq!(answers, (1, 2, 2));
        assert_eq!((ask(Duration::from_secs(600)).await, ask(Duration::ZERO).await), (2, 3));
    }
}
