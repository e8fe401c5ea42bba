//! What `integration-tests/openstack/inside/seed.py` makes.

use serde_json::json;

use super::{PROJECT, StandIn};

impl Default for StandIn {
    fn default() -> Self {
        let mut cloud = Self { items: Default::default(), max_instances: None };
        for (name, vcpus, ram, disk) in
            [("m1.small", 1, 512, 10), ("m1.large", 4, 2048, 40), ("m1.impossible", 2000, 512, 10)]
        {
            cloud.add("flavors", json!({"name": name, "vcpus": vcpus, "ram": ram, "disk": disk}));
        }
        for name in ["debian-12", "twin", "twin"] {
            cloud.add("images", json!({"name": name, "status": "active", "visibility": "public"}));
        }
        for (name, prefix) in [("public", "127.77"), ("private", "10.10"), ("backend", "10.20")] {
            let network = cloud.add("networks", json!({"name": name, "router:external": name == "public"}));
            let cidr = format!("{prefix}.0.0/22");
            cloud.add(
                "subnets",
                json!({"name": format!("{name}-subnet"), "network_id": network["id"], "cidr": cidr}),
            );
        }
        for name in ["default", "web", "ssh"] {
            cloud.add("security_groups", json!({"name": name, "project_id": PROJECT}));
        }
        cloud.add("keypairs", json!({"keypair": {"name": "ops"}}));
        cloud.add("server_groups", json!({"name": "spread"}));
        cloud.add("availabilityZoneInfo", json!({"zoneName": "nova"}));
        cloud
    }
}
