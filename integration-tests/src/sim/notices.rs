//! Notices of interruption: in the queue, and as EC2's own API shows them.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Sim;
use super::error::Reply;
use super::region::Ec2;
use super::xml::xml;

pub const QUEUE: &str = "https://sqs.us-east-1.amazonaws.com/123456789012/natron";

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
