//! One SQS queue, whatever its URL, and the interruptions that EC2's own API shows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::cloud::Cloud;
use super::error::{AwsError, Reply};
use super::region::Ec2;
use super::server::answer;
use super::xml::xml;
use super::{Call, Core, Sim};

pub const QUEUE: &str = "https://sqs.us-east-1.amazonaws.com/123456789012/natron";

#[derive(Default)]
pub(super) struct Queue {
    /// Each with its number, and the time until which it is hidden.
    messages: Vec<(u64, String, Instant)>,
    sent: u64,
}

impl Queue {
    pub fn send(&mut self, body: &str) {
        self.sent += 1;
        self.messages.push((self.sent, body.into(), Instant::now()));
    }

    fn visible(&mut self) -> impl Iterator<Item = &mut (u64, String, Instant)> {
        self.messages.iter_mut().filter(|(.., hidden_until)| *hidden_until <= Instant::now())
    }

    fn perform(&mut self, action: &str, request: &Value) -> Reply<Value> {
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

pub(super) async fn serve_queue(core: Arc<Core>, call: Call, request: Value) -> Response {
    let until = Instant::now() + Duration::from_secs(request["WaitTimeSeconds"].as_u64().unwrap_or(0));
    while Instant::now() < until && core.with(|cloud| cloud.shared.queue.visible().next().is_none()) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let perform = move |cloud: &mut Cloud, call: &Call, refusal: Option<AwsError>| {
        refusal.map_or_else(|| cloud.shared.queue.perform(&call.action, &request), Err)
    };
    let respond = |_: &Call, reply: Reply<Value>| match reply {
        Ok(body) => body.to_string().into_response(),
        Err(AwsError { status, code, message }) => {
            let status = StatusCode::from_u16(status).unwrap_or_default();
            (status, json!({"__type": code, "message": message}).to_string()).into_response()
        }
    };
    answer(core, call, perform, respond).await
}

impl Sim {
    pub fn send_message(&self, body: impl ToString) {
        self.core.with(|cloud| cloud.shared.queue.send(&body.to_string()));
    }

    /// As EventBridge writes it. `detail_type` is such as `EC2 Instance Rebalance Recommendation`.
    pub fn notice(detail_type: &str, id: &str) -> Value {
        let time = format!("{:.0}", Timestamp::now());
        json!({"source": "aws.ec2", "detail-type": detail_type, "time": time, "detail": {"instance-id": id}})
    }

    pub fn spot_warning(id: &str) -> Value {
        Self::notice("EC2 Spot Instance Interruption Warning", id)
    }

    pub fn queue_length(&self) -> usize {
        self.core.with(|cloud| cloud.shared.queue.messages.len())
    }

    /// Its spot request says from now on that it is to be taken back. No message is sent.
    pub fn mark_for_termination(&self, id: &str) {
        self.core.with(|cloud| {
            let requests = cloud.regions.values_mut().flat_map(|region| region.spot_requests.values_mut());
            requests.filter(|it| it.instance == id).for_each(|it| it.marked = Some(Timestamp::now()));
        });
    }

    /// No message is sent.
    pub fn schedule_retirement(&self, id: &str, after: Duration) {
        self.core.with(|cloud| cloud.shared.retirements.insert(id.into(), Timestamp::now() + after));
    }
}

impl Ec2<'_> {
    /// Only those that have an event, as under the filter `event.code`.
    pub fn describe_instance_status(&self) -> Reply {
        let is_here = |id: &str| self.here.instances.get(id).is_some_and(|instance| instance.is_live());
        let statuses = self.shared.retirements.iter().filter(|(id, _)| is_here(id)).map(|(id, time)| {
            let event = xml! { "code" => "instance-retirement", "description" => "Degraded hardware", "notBefore" => time };
            xml! { "instanceId" => id, "eventsSet" => vec![event] }
        });
        Ok(xml! { "instanceStatusSet" => Vec::from_iter(statuses) })
    }
}
