//! Nova. A server keeps what it was asked for under `asked`, and its volumes under `attachments`.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Answer, Outcome, PROJECT, Request, StandIn, answer, each, page, refusal, text, unknown};

const MAX_LIMIT: usize = 20;
const HOST_VCPUS: u64 = 1000;

fn microversion(request: &Request) -> u32 {
    let asked = request.header("openstack-api-version").and_then(|all| all.strip_prefix("compute 2."));
    asked.and_then(|rest| rest.split(',').next()?.parse().ok()).unwrap_or(1)
}

impl StandIn {
    pub(super) fn compute(&mut self, request: &Request) -> Outcome {
        Ok(match (request.method.as_str(), &request.segments()[..]) {
            ("GET", []) => {
                answer(200, json!({"version": {"id": "v2.1", "version": "2.93", "min_version": "2.1"}}))
            }
            ("GET", ["flavors", "detail"]) => self.list("flavors", request),
            ("GET", ["os-keypairs"]) => self.list("keypairs", request),
            ("GET", ["os-server-groups"]) => self.list("server_groups", request),
            ("GET", ["os-availability-zone"]) => self.list("availabilityZoneInfo", request),
            ("PUT", ["os-quota-sets", PROJECT]) => {
                self.max_instances =
                    request.body["quota_set"]["instances"].as_u64().map(|most| most as usize);
                answer(200, request.body.clone())
            }
            ("GET", ["servers", "detail"]) => {
                let pattern = regex::Regex::new(request.parameter("name").unwrap_or_default())
                    .map_err(|_| unknown(request))?;
                let mut servers = self.all("servers").clone();
                if request.parameter("changes-since").is_some() {
                    servers.extend(self.all("deleted").clone());
                }
                // With any parameter, a cell that is down is skipped.
                servers.retain(|server| request.query.is_empty() || server["cell"] != "down");
                servers.retain(|server| pattern.is_match(text(&server["name"])));
                let shown = servers.into_iter().rev().map(|server| self.shown(server, request)).collect();
                page("servers", shown, request, MAX_LIMIT)
            }
            ("GET", ["servers", id]) => {
                let server = self.find("servers", id)?.clone();
                answer(200, json!({"server": self.shown(server, request)}))
            }
            ("GET", ["servers", id, "os-volume_attachments"]) => {
                answer(200, json!({"volumeAttachments": self.find("servers", id)?["attachments"]}))
            }
            (method @ ("POST" | "PUT"), ["servers", id, "metadata"]) => {
                let metadata = &mut self.find("servers", id)?["metadata"];
                let mut all = metadata.as_object().cloned().filter(|_| method == "POST").unwrap_or_default();
                all.extend(request.body["metadata"].as_object().cloned().unwrap_or_default());
                *metadata = all.into();
                answer(200, json!({"metadata": metadata}))
            }
            ("POST", ["servers"]) => answer(202, json!({"server": {"id": self.create(request)?["id"]}})),
            ("POST", ["servers", id, "action"]) if let Some(asked) = request.body.get("createImage") => {
                self.find("servers", id)?;
                let image = json!({"name": asked["name"], "status": "active", "visibility": "private"});
                answer(202, json!({"image_id": self.add("images", image)["id"]}))
            }
            ("POST", ["servers", id, "action"]) => {
                let (server, asks) = (self.find("servers", id)?, |action| request.body.get(action).is_some());
                if asks("os-getConsoleOutput") {
                    let usual = json!("Cloud-init v. 22.4.2 finished at boot\n");
                    return Ok(answer(200, json!({"output": server.get("console").unwrap_or(&usual)})));
                }
                server["status"] = match text(&server["status"]) {
                    "ACTIVE" | "ERROR" if asks("os-stop") => "SHUTOFF",
                    "ACTIVE" if asks("pause") => "PAUSED",
                    "ACTIVE" if asks("reboot") => "ACTIVE",
                    "SHUTOFF" if asks("os-start") => "ACTIVE",
                    "PAUSED" if asks("unpause") => "ACTIVE",
                    _ => return Err(refusal(409, "Conflict", "Cannot do that while it is in this vm_state")),
                }
                .into();
                answer(202, Value::Null)
            }
            ("DELETE", ["servers", id]) => self.delete(id).map(|()| answer(204, Value::Null))?,
            _ => return Err(unknown(request)),
        })
    }

    pub fn set_on_server(&mut self, id: &str, key: &str, value: Value) {
        if let Ok(server) = self.find("servers", id) {
            server[key] = value;
        }
    }

    fn create(&mut self, request: &Request) -> Result<Value, Answer> {
        let asked = &request.body["server"];
        if self.max_instances.is_some_and(|most| self.all("servers").len() >= most) {
            return Err(refusal(
                403,
                "Forbidden",
                "Quota exceeded for instances: Requested 1, but already used all",
            ));
        }
        let must_name_networks = microversion(request) >= 37;
        if !asked["networks"].is_array() && asked["networks"].is_string() != must_name_networks {
            return Err(refusal(400, "BadRequest", "Invalid input for field/attribute networks."));
        }
        if !asked["networks"].is_array() {
            return Err(refusal(
                409,
                "Conflict",
                "Multiple possible networks found, use a Network ID to be more specific.",
            ));
        }
        let flavor = self.find("flavors", text(&asked["flavorRef"]))?.clone();
        let group = request.body["os:scheduler_hints"].get("group");
        let server = json!({
            "name": asked["name"], "status": "BUILD", "flavor": flavor, "asked": asked, "attachments": [],
            "image": if asked["imageRef"] == "" { json!("") } else { json!({"id": asked["imageRef"]}) },
            "metadata": asked.get("metadata").unwrap_or(&json!({})), "key_name": asked["key_name"],
            "config_drive": if asked["config_drive"] == true { "True" } else { "" },
            "created": Timestamp::now().to_string(), "tenant_id": PROJECT, "server_groups": Vec::from_iter(group),
            "OS-EXT-AZ:availability_zone": "nova", "OS-EXT-STS:task_state": null, "OS-SRV-USG:launched_at": null,
            "OS-EXT-STS:power_state": 1, "OS-EXT-STS:vm_state": "active", "OS-SRV-USG:terminated_at": null,
            "OS-DCF:diskConfig": "MANUAL", "hostId": "", "OS-EXT-SRV-ATTR:user_data": asked["user_data"], "OS-EXT-SRV-ATTR:root_device_name": "/dev/vda",
        });
        Ok(self.add("servers", server))
    }

    pub(super) fn finish_builds(&mut self, boot_time: Duration) {
        let is_due = |server: &&Value| {
            let created = text(&server["created"]).parse::<Timestamp>();
            server["status"] == "BUILD"
                && created.is_ok_and(|created| created + boot_time <= Timestamp::now())
        };
        for mut server in Vec::from_iter(self.all("servers").iter().filter(is_due).cloned()) {
            match self.build(&mut server) {
                Ok(()) => {
                    (server["status"], server["OS-SRV-USG:launched_at"]) =
                        ("ACTIVE".into(), server["created"].clone())
                }
                Err(fault) => {
                    (server["status"], server["fault"]) = ("ERROR".into(), fault.body["error"].clone())
                }
            }
            if let Ok(stored) = self.find("servers", text(&server["id"])) {
                *stored = server.clone();
            }
        }
    }

    fn build(&mut self, server: &mut Value) -> Result<(), Answer> {
        if server["flavor"]["vcpus"].as_u64() > Some(HOST_VCPUS) {
            return Err(refusal(500, "Fault", "No valid host was found. "));
        }
        let asked = server["asked"].clone();
        let is_asked = |group: &&Value| {
            each(&asked["security_groups"]).any(|it| it["name"] == group["name"] || it["name"] == group["id"])
        };
        let groups =
            Vec::from_iter(self.all("security_groups").iter().filter(is_asked).map(|it| it["id"].clone()));
        for nic in each(&asked["networks"]) {
            let id = match nic.get("port") {
                Some(given) => given.clone(),
                None => self.add_port("", &nic["uuid"], &nic["fixed_ip"])?["id"].take(),
            };
            let port = self.find("ports", text(&id))?;
            port["device_id"] = server["id"].clone();
            if nic.get("port").is_none() && !groups.is_empty() {
                port["security_groups"] = json!(groups);
            }
        }
        let mut attachments = Vec::new();
        for device in each(&asked["block_device_mapping_v2"]).filter(|it| it["destination_type"] == "volume")
        {
            let id = match text(&device["source_type"]) {
                "volume" => device["uuid"].clone(),
                "blank" => self.add_volume(
                    &format!("{}-blank-vol", text(&server["id"])),
                    &device["volume_size"],
                    &Value::Null,
                )["id"]
                    .take(),
                _ => self.add_volume("", &device["volume_size"], &device["uuid"])["id"].take(),
            };
            let (name, is_deleted) = (
                if device["boot_index"] == 0 { "/dev/vda" } else { "/dev/vdb" },
                device["delete_on_termination"] == true,
            );
            attachments
                .push(json!({"id": id, "volumeId": id, "device": name, "delete_on_termination": is_deleted}));
        }
        server["attachments"] = attachments.into();
        Ok(())
    }

    fn delete(&mut self, id: &str) -> Result<(), Answer> {
        let mut server = self.remove("servers", id)?;
        for port in self.ports_of(&server) {
            if each(&server["asked"]["networks"]).any(|nic| nic["port"] == port["id"]) {
                self.find("ports", text(&port["id"]))?["device_id"] = "".into()
            } else {
                self.remove_port(text(&port["id"]))?
            }
        }
        for attachment in each(&server["attachments"]).filter(|it| it["delete_on_termination"] == true) {
            self.remove("volumes", text(&attachment["id"]))?;
        }
        server["status"] = "DELETED".into();
        self.all("deleted").push(server);
        Ok(())
    }

    fn ports_of(&mut self, server: &Value) -> Vec<Value> {
        self.all("ports").iter().filter(|port| port["device_id"] == server["id"]).cloned().collect()
    }

    fn shown(&mut self, mut server: Value, request: &Request) -> Value {
        if server["cell"] == "down" {
            return json!({"id": server["id"], "status": "UNKNOWN", "tenant_id": PROJECT, "created": server["created"]});
        }
        let (mut addresses, mut groups) = (json!({}), Vec::new());
        for port in self.ports_of(&server) {
            let entry =
                |address: &Value, kind| json!({"addr": address, "OS-EXT-IPS:type": kind, "version": 4});
            let mut all = vec![entry(&port["fixed_ips"][0]["ip_address"], "fixed")];
            let floating = self.all("floatingips").iter().filter(|it| it["port_id"] == port["id"]);
            all.extend(floating.map(|it| entry(&it["floating_ip_address"], "floating")));
            if let Ok(network) = self.find("networks", text(&port["network_id"])) {
                addresses[text(&network["name"])] = all.into();
            }
            let own = self
                .all("security_groups")
                .iter()
                .filter(|it| each(&port["security_groups"]).any(|id| *id == it["id"]));
            groups.extend(own.map(|group| json!({"name": group["name"]})));
        }
        (server["addresses"], server["security_groups"]) = (addresses, groups.into());
        server["os-extended-volumes:volumes_attached"] = server["attachments"].clone();
        server["flavor"] = match microversion(request) {
            47.. => json!({"original_name": server["flavor"]["name"], "vcpus": server["flavor"]["vcpus"]}),
            _ => json!({"id": server["flavor"]["id"]}),
        };
        server
            .as_object_mut()
            .into_iter()
            .for_each(|all| all.retain(|key, _| key != "asked" && key != "attachments"));
        server
    }
}
