//! EC2's token buckets, which are per account, region and action.

use std::collections::HashMap;
use std::time::Instant;

use super::Params;

#[derive(Default)]
pub(super) struct Buckets {
    requests: HashMap<String, Bucket>,
    instances: HashMap<String, Bucket>,
}

struct Bucket {
    size: f64,
    per_second: f64,
    tokens: f64,
    refilled: Instant,
}

impl Bucket {
    fn full((size, per_second): (f64, f64)) -> Self {
        Self { size, per_second, tokens: size, refilled: Instant::now() }
    }

    fn take(&mut self, tokens: f64) -> bool {
        let now = Instant::now();
        self.tokens = self.size.min(self.tokens + (now - self.refilled).as_secs_f64() * self.per_second);
        self.refilled = now;
        let enough = self.tokens >= tokens;
        if enough {
            self.tokens -= tokens;
        }
        enough
    }
}

impl Buckets {
    pub fn admit(&mut self, action: &str, params: &Params) -> bool {
        let is_narrowed = params.0.keys().any(|key| {
            ["Filter.", "InstanceId", "MaxResults", "NextToken"].iter().any(|prefix| key.starts_with(prefix))
        });
        let (name, rate) = match action {
            "RunInstances" | "StartInstances" => (action, (5.0, 2.0)),
            "TerminateInstances" => (action, (100.0, 5.0)),
            "CreateTags" | "DeleteTags" => (action, (100.0, 10.0)),
            "DescribeInstances" if !is_narrowed => ("unfiltered", (50.0, 10.0)),
            _ if action.starts_with("Describe") || action.starts_with("Get") => (action, (100.0, 20.0)),
            _ => (action, (50.0, 5.0)),
        };
        if !self.requests.entry(name.into()).or_insert_with(|| Bucket::full(rate)).take(1.0) {
            return false;
        }
        let named = || params.list("InstanceId").len() as f64;
        let (instances, per_second) = match action {
            "RunInstances" => (params.parsed("MaxCount").ok().flatten().unwrap_or(1.0), 2.0),
            "StartInstances" => (named(), 2.0),
            "TerminateInstances" | "StopInstances" => (named(), 20.0),
            _ => return true,
        };
        self.instances
            .entry(action.into())
            .or_insert_with(|| Bucket::full((1000.0, per_second)))
            .take(instances)
    }
}
