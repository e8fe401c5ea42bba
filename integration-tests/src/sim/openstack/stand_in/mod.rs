//! One project of a small OpenStack, in memory. It knows only what the suite asks of it.

mod compute;
mod identity;
mod network;
mod seed;

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use super::{Answer, Request};

const PROJECT: &str = "cd41f2efd36c4e11ad95b1624cbfc831";

pub(super) struct StandIn {
    /// By the name that their list has in a reply. Oldest first.
    items: BTreeMap<String, Vec<Value>>,
    max_instances: Option<usize>,
}

type Outcome = Result<Answer, Answer>;

fn answer(status: u16, body: Value) -> Answer {
    Answer { status, token: None, body }
}

fn refusal(status: u16, kind: &str, message: impl Into<String>) -> Answer {
    answer(status, json!({"error": {"code": status, "type": kind, "message": message.into()}}))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn each(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl StandIn {
    pub fn perform(&mut self, request: &Request, boot_time: Duration) -> Answer {
        self.finish_builds(boot_time);
        let outcome = match request.service.as_str() {
            "identity" => self.identity(request),
            _ if !self.has_token(request.header("x-auth-token")) => Err(identity::unauthorized()),
            "compute" => self.compute(request),
            "network" => self.network(request),
            _ => self.images_and_volumes(request),
        };
        outcome.unwrap_or_else(|refusal| refusal)
    }

    fn images_and_volumes(&mut self, request: &Request) -> Outcome {
        Ok(match (request.method.as_str(), &request.segments()[..]) {
            ("GET", ["images"]) => self.list("images", request),
            ("GET", ["images", id]) => answer(200, self.find("images", id)?.clone()),
            ("DELETE", ["images", id]) => self.remove("images", id).map(|_| answer(204, Value::Null))?,
            ("GET", ["volumes"] | ["volumes", "detail"]) => self.list("volumes", request),
            ("GET", ["volumes", id]) => answer(200, json!({"volume": self.find("volumes", id)?})),
            ("POST", ["volumes"]) => {
                let asked = &request.body["volume"];
                answer(
                    202,
                    json!({"volume": self.add_volume(text(&asked["name"]), &asked["size"], &asked["imageRef"])}),
                )
            }
            ("DELETE", ["volumes", id]) => self.remove("volumes", id).map(|_| answer(202, Value::Null))?,
            _ => return Err(unknown(request)),
        })
    }

    fn add_volume(&mut self, name: &str, size: &Value, image: &Value) -> Value {
        let mut volume = json!({"name": name, "size": size, "status": "available"});
        if let Ok(image) = self.find("images", text(image)) {
            volume["volume_image_metadata"] = json!({"image_name": image["name"]});
        }
        self.add("volumes", volume)
    }

    /// Gives it an id, and returns it.
    fn add(&mut self, kind: &str, mut item: Value) -> Value {
        let digits = format!("{:032x}", rand::random::<u128>());
        item["id"] = [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-").into();
        item["created_at"] = format!("{:.0}", jiff::Timestamp::now()).into();
        self.all(kind).push(item.clone());
        item
    }

    fn all(&mut self, kind: &str) -> &mut Vec<Value> {
        self.items.entry(kind.into()).or_default()
    }

    fn find(&mut self, kind: &str, id: &str) -> Result<&mut Value, Answer> {
        let found = self.all(kind).iter_mut().find(|item| item["id"] == id);
        found.ok_or_else(|| refusal(404, "NotFound", format!("{id} could not be found.")))
    }

    fn remove(&mut self, kind: &str, id: &str) -> Result<Value, Answer> {
        let removed = self.find(kind, id)?.clone();
        self.all(kind).retain(|item| item["id"] != id);
        Ok(removed)
    }

    /// A parameter that is a field of the items filters them, by any of its values.
    fn list(&mut self, kind: &str, request: &Request) -> Answer {
        let allows = |item: &Value, name: &String| {
            item.get(name)
                .is_none_or(|own| request.query.iter().any(|(other, value)| other == name && own == value))
        };
        let items =
            self.all(kind).iter().filter(|item| request.query.iter().all(|(name, _)| allows(item, name)));
        page(kind, items.cloned().collect(), request, 1000)
    }
}

fn page(kind: &str, mut items: Vec<Value>, request: &Request, most: usize) -> Answer {
    if let Some(marker) = request.parameter("marker") {
        let Some(at) = items.iter().position(|item| item["id"] == marker) else {
            return refusal(400, "BadRequest", format!("marker [{marker}] not found"));
        };
        items.drain(..=at);
    }
    let limit = request.parameter("limit").and_then(|limit| limit.parse().ok()).unwrap_or(most).min(most);
    items.truncate(limit);
    let mut body = json!({kind: items});
    if let Some(last) = items.last().filter(|_| items.len() == limit) {
        let next = format!("{}?limit={limit}&marker={}", request.path, text(&last["id"]));
        match kind {
            "images" => body["next"] = next.into(),
            _ => {
                body[format!("{kind}_links")] =
                    json!([{"rel": "next", "href": format!("http://controller.test{next}")}])
            }
        }
    }
    answer(200, body)
}

fn unknown(request: &Request) -> Answer {
    refusal(400, "BadRequest", format!("the stand-in lacks {} {}", request.method, request.path))
}
