//! One SQS queue, whatever its URL.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::error::{AwsError, Reply};

#[derive(Default)]
pub(super) struct Queue {
    /// Each with its number, and the time until which it is hidden.
    pub messages: Vec<(u64, String, Instant)>,
    sent: u64,
}

impl Queue {
    pub fn send(&mut self, body: &str) {
        self.sent += 1;
        self.messages.push((self.sent, body.into(), Instant::now()));
    }

    pub fn visible(&mut self) -> impl Iterator<Item = &mut (u64, String, Instant)> {
        self.messages.iter_mut().filter(|(.., hidden_until)| *hidden_until <= Instant::now())
    }

    pub fn perform(&mut self, action: &str, request: &Value) -> Reply<Value> {
        let number = |key: &str, usual| request[key].as_u64().unwrap_or(usual);
        match action {
            "ReceiveMessage" => {
                let taken = self.visible().take(number("MaxNumberOfMessages", 1) as usize).map(
                    |(id, body, hidden)| {
                        *hidden = Instant::now() + Duration::from_secs(number("VisibilityTimeout", 30));
                        json!({"MessageId": id.to_string(), "ReceiptHandle": id.to_string(), "Body": body})
                    },
                );
                Ok(json!({"Messages": Vec::from_iter(taken)}))
            }
            "DeleteMessageBatch" => {
                let entries = request["Entries"].as_array().cloned().unwrap_or_default();
                self.messages
                    .retain(|(id, ..)| entries.iter().all(|it| it["ReceiptHandle"] != json!(id.to_string())));
                Ok(
                    json!({"Successful": Vec::from_iter(entries.iter().map(|it| json!({"Id": it["Id"]}))), "Failed": []}),
                )
            }
            "GetQueueAttributes" => Ok(json!({"Attributes": {}})),
            _ => Err(AwsError::new("InvalidAction", action)),
        }
    }
}
