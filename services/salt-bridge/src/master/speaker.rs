//! Firing events on the master's bus. It acknowledges nothing, so an event counts only once it is heard back.

use std::time::Duration;

use natron_bus::unique_id;
use natron_schemas::{Digest, Failure, code};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, net::UnixStream, time::timeout};

use super::{
    Master,
    frame::{self, Framing},
};

const ECHO_LIMIT: Duration = Duration::from_secs(20);
const PROBE_LIMIT: Duration = Duration::from_secs(4);

pub(super) struct Speaker {
    socket: UnixStream,
    framing: Framing,
}

impl Master {
    /// Does nothing if this very event has just been heard, as when another bridge fired it and died.
    pub async fn fire(&self, tag: &str, data: &Value) -> Result<(), Failure> {
        let body = frame::body(tag, data);
        let mut slot = self.speaker.lock().await;
        if self.audience.has_heard(&Digest::of_bytes(&body)) {
            return Ok(());
        }
        let mut speaker = match slot.take() {
            Some(speaker) => speaker,
            None => self.find_framing().await?,
        };
        self.say(&mut speaker, tag, &body, ECHO_LIMIT).await?;
        *slot = Some(speaker);
        Ok(())
    }

    /// A frame of the wrong form is lost without a word, so each form is tried with a probe.
    async fn find_framing(&self) -> Result<Speaker, Failure> {
        // The sockets open seconds before the master's reactor listens. Its workers are the last to start.
        match self.request(json!({"cmd": "ping"})).await {
            Err(failure) if failure.is(code::UNAVAILABLE) => return Err(failure),
            _ => {}
        }
        let config = self.config().await?;
        let path = config.sockets.join("master_event_pull.ipc");
        for framing in [Framing::Prefixed, Framing::Bare] {
            let socket = UnixStream::connect(&path).await;
            let socket = socket.map_err(|error| config.explain("write events to", &path, &error))?;
            let mut speaker = Speaker { socket, framing };
            let tag = format!("natron/probe/{}", unique_id());
            let probe = frame::body(&tag, &json!({"_stamp": super::stamp(natron_schemas::Time::now())}));
            if self.say(&mut speaker, &tag, &probe, PROBE_LIMIT).await.is_ok() {
                return Ok(speaker);
            }
        }
        Err(Failure::new(code::UNAVAILABLE, format!("events written to {} do not come back", path.display())))
    }

    async fn say(
        &self,
        speaker: &mut Speaker,
        tag: &str,
        body: &[u8],
        limit: Duration,
    ) -> Result<(), Failure> {
        let mut echoes = self.subscribe(tag);
        let digest = Digest::of_bytes(body);
        let round_trip = async {
            speaker.socket.write_all(&frame::encode(body, speaker.framing)).await?;
            while echoes.recv().await.is_some_and(|echo| echo.digest() != digest) {}
            Ok::<_, std::io::Error>(())
        };
        let outcome = timeout(limit, round_trip).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        outcome.map_err(|error| Failure::new(code::UNAVAILABLE, format!("could not fire {tag}: {error}")))
    }
}
