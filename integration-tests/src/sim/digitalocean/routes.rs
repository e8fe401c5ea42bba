//! The table of routes.

use axum::http::Method;
use serde_json::{Value, json};

use super::{
    DOMAIN, Team, catalogue,
    droplets::{Droplet, check_tag},
    errors::{not_found, unprocessable},
};
use crate::sim::{
    Params,
    error::Reply,
    region::{Power, Shared},
};

const OK: u16 = 200;
const CREATED: u16 = 201;
const ACCEPTED: u16 = 202;
const DONE: (u16, Value) = (204, Value::Null);

pub struct Request {
    /// The method and the path, with `*` for each of `ids`.
    pub action: String,
    path: String,
    ids: Vec<String>,
    query: Params,
    body: Value,
}

impl Request {
    pub fn new(method: &Method, path: &str, query: Params, body: Value) -> Self {
        let mut segments: Vec<_> = path.split('/').collect();
        let first_id = if path.starts_with("account") { 2 } else { 1 };
        let ids =
            segments.iter_mut().skip(first_id).step_by(2).map(|id| std::mem::replace(id, "*").to_owned());
        let ids = ids.collect();
        Self { action: format!("{method} {}", segments.join("/")), path: path.into(), ids, query, body }
    }

    fn id(&self, position: usize) -> &str {
        self.ids.get(position).map_or("", String::as_str)
    }

    fn text(&self, field: &str) -> Reply<&str> {
        self.body[field].as_str().ok_or_else(|| unprocessable(&format!("{field} is required.")))
    }

    fn page(&self, key: &str, items: Vec<Value>, shared: &Shared) -> Reply<(u16, Value)> {
        let size = self.query.parsed("per_page")?.unwrap_or(20).clamp(1, 200).min(shared.behaviour.page_size);
        let number: usize = self.query.parsed("page")?.unwrap_or(1).max(1);
        let next =
            format!("https://api.digitalocean.invalid/v2/{}?page={}&per_page={size}", self.path, number + 1);
        let links = if number * size < items.len() { json!({"pages": {"next": next}}) } else { json!({}) };
        let shown = items.chunks(size).nth(number - 1).unwrap_or_default();
        Ok((OK, json!({key: shown, "links": links, "meta": {"total": items.len()}})))
    }

    fn covers(&self, droplet: &Droplet) -> bool {
        self.query.get("name").is_none_or(|name| name.eq_ignore_ascii_case(&droplet.name))
            && self.query.get("tag_name").is_none_or(|tag| droplet.tags.iter().any(|own| own == tag))
            && droplet.size().starts_with("gpu") == (self.query.get("type") == Some("gpus"))
    }
}

fn position(items: &[Value], field: &str, id: &str) -> Reply<usize> {
    let is_it =
        |item: &Value| item[field] == id || item[field].as_u64().is_some_and(|own| id.parse() == Ok(own));
    items.iter().position(is_it).ok_or_else(not_found)
}

impl Team {
    pub(super) fn perform(&mut self, request: &Request, shared: &mut Shared) -> Reply<(u16, Value)> {
        let (id, body) = (request.id(0), &request.body);
        let is_omitted = request.path.starts_with("droplets/") && shared.omitted.covers(id);
        if is_omitted || request.path.starts_with("domains/") && id != DOMAIN {
            return Err(not_found());
        }
        match request.action.as_str() {
            "GET account" => {
                let team = json!({"uuid": "simulated-team", "name": "Simulated"});
                Ok((OK, json!({"account": {"uuid": "simulated-user", "status": "active", "team": team}})))
            }
            "GET domains" => request.page("domains", catalogue::domains(), shared),
            "GET images" => request.page("images", catalogue::images(), shared),
            "GET regions" => request.page("regions", catalogue::regions(), shared),
            "GET sizes" => request.page("sizes", catalogue::sizes(), shared),
            "GET vpcs" => request.page("vpcs", catalogue::vpcs(), shared),

            "GET droplets" => {
                let shown = self.droplets.values().filter(|it| !shared.omitted.covers(&it.id.to_string()));
                let covered = shown.filter(|droplet| request.covers(droplet));
                request.page("droplets", covered.map(Droplet::json).collect(), shared)
            }
            "POST droplets" => Ok((ACCEPTED, self.create(body, shared)?)),
            "GET droplets/*" => Ok((OK, json!({"droplet": self.droplet(id)?.json()}))),
            "DELETE droplets/*" => self.delete(id, shared).map(|()| DONE),
            "GET droplets/*/actions" => {
                let status = if self.droplet(id)?.status == "new" { "in-progress" } else { "completed" };
                request.page("actions", vec![json!({"id": 1, "type": "create", "status": status})], shared)
            }
            "POST droplets/*/actions" if body["type"] == "snapshot" => {
                let (host, snapshot) = (self.droplet(id)?.host(), self.new_id());
                self.snapshots
                    .push(json!({"id": snapshot, "name": request.text("name")?, "resource_id": id}));
                shared.power_changes.push(Power::Capture(host, snapshot.to_string()));
                Ok(self.action(body))
            }
            "GET snapshots" => {
                // Here alone an id is text.
                let shown = |it: &Value| json!({"id": it["id"].to_string(), "name": it["name"]});
                request.page("snapshots", self.snapshots.iter().map(shown).collect(), shared)
            }
            "DELETE snapshots/*" => {
                self.snapshots.remove(position(&self.snapshots, "id", id)?);
                Ok(DONE)
            }
            "POST droplets/*/actions" => {
                self.switch(id, request.text("type")?, shared)?;
                Ok(self.action(body))
            }

            "GET tags" => {
                let shown = self.tags.iter().filter(|tag| !shared.omitted.covers(tag));
                request.page("tags", shown.map(|tag| json!({"name": tag})).collect(), shared)
            }
            "POST tags" => {
                check_tag(request.text("name")?)?;
                self.tags.insert(request.text("name")?.into());
                Ok((CREATED, json!({"tag": {"name": body["name"]}})))
            }
            "DELETE tags/*" => {
                self.droplets.values_mut().for_each(|droplet| droplet.tags.retain(|tag| tag != id));
                self.tags.remove(id).then_some(DONE).ok_or_else(not_found)
            }
            "POST tags/*/resources" if self.tags.contains(id) => {
                for resource in body["resources"].as_array().into_iter().flatten() {
                    let tags = &mut self.droplet(resource["resource_id"].as_str().unwrap_or_default())?.tags;
                    tags.retain(|tag| tag != id);
                    tags.push(id.into());
                }
                Ok(DONE)
            }

            "DELETE tags/*/resources" => {
                for resource in body["resources"].as_array().into_iter().flatten() {
                    self.droplet(resource["resource_id"].as_str().unwrap_or_default())?
                        .tags
                        .retain(|tag| tag != id);
                }
                Ok(DONE)
            }
            "GET account/keys" => request.page("ssh_keys", self.keys.clone(), shared),
            "POST account/keys" => Ok((
                CREATED,
                json!({"ssh_key": self.add_key(request.text("name")?, request.text("public_key")?)}),
            )),
            "DELETE account/keys/*" => {
                self.keys.remove(
                    position(&self.keys, "id", id).or_else(|_| position(&self.keys, "fingerprint", id))?,
                );
                Ok(DONE)
            }

            "GET domains/*/records" => {
                let is_wanted = |record: &&Value| {
                    let name = format!("{}.{DOMAIN}", record["name"].as_str().unwrap_or_default());
                    !shared.omitted.covers(&record["id"].to_string())
                        && request
                            .query
                            .get("name")
                            .is_none_or(|wanted| name.trim_start_matches("@.") == wanted)
                        && request.query.get("type").is_none_or(|wanted| record["type"] == wanted)
                };
                request.page(
                    "domain_records",
                    self.records.iter().filter(is_wanted).cloned().collect(),
                    shared,
                )
            }
            "POST domains/*/records" => {
                let (kind, name, data) =
                    (request.text("type")?, request.text("name")?, request.text("data")?);
                let record =
                    json!({"id": self.new_id(), "type": kind, "name": name, "data": data, "ttl": 1800});
                self.records.push(record.clone());
                Ok((CREATED, json!({"domain_record": record})))
            }
            "DELETE domains/*/records/*" => {
                self.records.remove(position(&self.records, "id", request.id(1))?);
                Ok(DONE)
            }

            "GET reserved_ips" => request.page("reserved_ips", self.reserved_ips.clone(), shared),
            "POST reserved_ips" => {
                let droplet = self.holder(body)?;
                let region = catalogue::find(catalogue::regions(), &body["region"]);
                let region = region.or_else(|| droplet.get("region").cloned());
                let region = region.ok_or_else(|| unprocessable("Give a region or a droplet_id."))?;
                let reserved = json!({"ip": shared.loopback.issue()?, "region": region, "droplet": droplet});
                self.reserved_ips.push(reserved.clone());
                Ok((ACCEPTED, json!({"reserved_ip": reserved, "links": {}})))
            }
            "GET reserved_ips/*" => {
                Ok((OK, json!({"reserved_ip": self.reserved_ips[position(&self.reserved_ips, "ip", id)?]})))
            }
            "DELETE reserved_ips/*" => {
                self.reserved_ips.remove(position(&self.reserved_ips, "ip", id)?);
                Ok(DONE)
            }
            "POST reserved_ips/*/actions" => {
                let at = position(&self.reserved_ips, "ip", id)?;
                self.reserved_ips[at]["droplet"] = self.holder(body)?;
                Ok(self.action(body))
            }
            _ => Err(not_found()),
        }
    }

    pub(super) fn add_key(&mut self, name: &str, public_key: &str) -> Value {
        let id = self.new_id();
        let fingerprint = u128::from(id).to_be_bytes().map(|byte| format!("{byte:02x}")).join(":");
        let key = json!({"id": id, "name": name, "public_key": public_key, "fingerprint": fingerprint});
        self.keys.push(key.clone());
        key
    }

    /// The droplet that a request gives an address to, or null.
    fn holder(&mut self, body: &Value) -> Reply<Value> {
        body.get("droplet_id").map_or(Ok(Value::Null), |id| Ok(self.droplet(&id.to_string())?.json()))
    }

    fn action(&mut self, body: &Value) -> (u16, Value) {
        (CREATED, json!({"action": {"id": self.new_id(), "type": body["type"], "status": "in-progress"}}))
    }
}
