//! Droplets: their creation, their power and their description.

use std::{net::Ipv4Addr, time::Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Team, catalogue,
    errors::{not_found, unprocessable},
};
use crate::sim::{
    Host,
    error::Reply,
    region::{Power, Shared},
};

#[derive(Clone, Debug)]
pub struct Droplet {
    pub id: u64,
    pub name: String,
    /// `new`, `active` or `off`.
    pub status: &'static str,
    pub tags: Vec<String>,
    pub public_ip: Ipv4Addr,
    pub private_ip: Ipv4Addr,
    /// The body of the create that made it.
    pub request: Value,
    created: Timestamp,
    active_from: Instant,
    tagged_from: Instant,
}

impl Droplet {
    pub fn host(&self) -> Host {
        let addresses = vec![self.public_ip.into(), self.private_ip.into()];
        Host {
            id: self.id.to_string(),
            size: self.size().into(),
            image: self.request["image"].to_string(),
            addresses,
        }
    }

    pub(super) fn size(&self) -> &str {
        self.request["size"].as_str().unwrap_or_default()
    }

    pub(super) fn json(&self) -> Value {
        let request = &self.request;
        let address = |ip: String, kind| json!({"ip_address": ip, "type": kind});
        let v4 =
            [address(self.private_ip.to_string(), "private"), address(self.public_ip.to_string(), "public")];
        let v6 =
            (request["ipv6"] == true).then(|| address(format!("2001:db8::{:x}", self.id % 0xffff), "public"));
        let networks = match self.status {
            "new" => json!({"v4": [], "v6": []}),
            _ => json!({"v4": v4, "v6": v6.as_slice()}),
        };
        json!({
            "id": self.id, "name": self.name, "status": self.status, "locked": self.status == "new",
            "created_at": self.created.strftime("%FT%TZ").to_string(), "networks": networks,
            "tags": if self.tagged_from <= Instant::now() { &self.tags[..] } else { &[] },
            "image": catalogue::find(catalogue::images(), &request["image"]).unwrap_or_else(|| json!({"id": request["image"]})),
            "region": catalogue::find(catalogue::regions(), &request["region"]),
            "size": catalogue::find(catalogue::sizes(), &request["size"]), "size_slug": self.size(),
            "vpc_uuid": request["vpc_uuid"], "memory": 1024, "vcpus": 1, "disk": 25, "features": [],
            "backup_ids": [], "snapshot_ids": [], "volume_ids": [], "next_backup_window": null,
        })
    }
}

pub(super) fn check_tag(tag: &str) -> Reply<()> {
    let is_valid = tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":_-".contains(&byte));
    require(
        is_valid && (1..=255).contains(&tag.len()),
        "A tag has letters, digits, colons, dashes and underscores.",
    )
}

fn require(holds: bool, complaint: &str) -> Reply<()> {
    if holds { Ok(()) } else { Err(unprocessable(complaint)) }
}

fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from).collect()
}

impl Team {
    pub(in crate::sim) fn advance(&mut self, shared: &mut Shared) {
        let now = Instant::now();
        for droplet in self.droplets.values_mut().filter(|it| it.status == "new" && it.active_from <= now) {
            droplet.status = "active";
            shared.power_changes.push(Power::On(droplet.host()));
        }
    }

    pub(super) fn droplet(&mut self, id: &str) -> Reply<&mut Droplet> {
        id.parse().ok().and_then(|id: u64| self.droplets.get_mut(&id)).ok_or_else(not_found)
    }

    pub(super) fn create(&mut self, request: &Value, shared: &mut Shared) -> Reply<Value> {
        let names =
            request["name"].as_str().map_or_else(|| texts(&request["names"]), |name| vec![name.into()]);
        self.check(&names, request, shared)?;
        let mut made = Vec::new();
        for name in names {
            let id = self.create_one(&name, request, shared)?;
            made.push(self.droplet(&id.to_string())?.json());
        }
        Ok(match request.get("name") {
            Some(_) => json!({"droplet": made.pop(), "links": {"actions": []}}),
            None => json!({"droplets": made, "links": {"actions": []}}),
        })
    }

    fn check(&self, names: &[String], request: &Value, shared: &Shared) -> Reply<()> {
        let is_host_name =
            |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
        require((1..=10).contains(&names.len()), "Give a name, or up to ten names.")?;
        require(names.iter().all(is_host_name), "Only valid hostname characters are allowed.")?;
        for (key, shelf) in [
            ("image", [catalogue::images(), self.snapshots.clone()].concat()),
            ("size", catalogue::sizes()),
            ("region", catalogue::regions()),
        ] {
            require(catalogue::find(shelf, &request[key]).is_some(), &format!("The {key} is invalid."))?;
        }
        let is_known = |wanted: &Value| {
            self.keys.iter().any(|key| key["id"] == *wanted || key["fingerprint"] == *wanted)
        };
        require(
            request["ssh_keys"].as_array().into_iter().flatten().all(is_known),
            "An SSH key is unknown.",
        )?;
        texts(&request["tags"]).iter().try_for_each(|tag| check_tag(tag))?;
        let has_room = shared.quota.is_none_or(|quota| self.droplets.len() + names.len() <= quota);
        require(has_room, "Creating these droplets would exceed your droplet limit.")
    }

    pub(super) fn create_one(&mut self, name: &str, request: &Value, shared: &mut Shared) -> Reply<u64> {
        let (id, now) = (self.new_id(), Instant::now());
        let droplet = Droplet {
            id,
            name: name.into(),
            status: "new",
            tags: texts(&request["tags"]),
            public_ip: shared.loopback.issue()?,
            private_ip: shared.loopback.issue()?,
            request: request.clone(),
            created: Timestamp::now() - shared.behaviour.launch_age,
            active_from: now + shared.behaviour.boot_time,
            tagged_from: now + shared.behaviour.consistency_lag,
        };
        self.tags.extend(droplet.tags.clone());
        self.droplets.insert(id, droplet);
        Ok(id)
    }

    pub(super) fn delete(&mut self, id: &str, shared: &mut Shared) -> Reply<()> {
        let droplet = self.droplet(id)?;
        require(droplet.status != "new", "The droplet already has a pending event.")?;
        self.remove(id, shared);
        Ok(())
    }

    pub(in crate::sim) fn remove(&mut self, id: &str, shared: &mut Shared) {
        let removed = id.parse().ok().and_then(|id: u64| self.droplets.remove(&id));
        shared.power_changes.extend(removed.map(|droplet| Power::Off(droplet.host())));
    }

    pub(super) fn switch(&mut self, id: &str, kind: &str, shared: &mut Shared) -> Reply<()> {
        let droplet = self.droplet(id)?;
        let (status, change) = match (droplet.status, kind) {
            ("off", "power_on") | ("active", "reboot") => ("active", Power::On(droplet.host())),
            ("active", "shutdown" | "power_off") => ("off", Power::Off(droplet.host())),
            (status, _) => return Err(unprocessable(&format!("A droplet that is {status} cannot {kind}."))),
        };
        droplet.status = status;
        shared.power_changes.push(change);
        Ok(())
    }
}
