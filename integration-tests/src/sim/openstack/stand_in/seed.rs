//! What `integration-tests/openstack/inside/seed.py` makes.

use serde_json::json;

use super::{PROJECT, StandIn};

impl Default for StandIn {
    fn default() -> Self {
        let mut cloud = Self { items: Default::default(), max_instances: None };
        for (name, vcpus, ram, disk) in
            [("m1.small", 1, 512, 10), ("m1.large", 4, 2048, 40), ("m1.impossible", 2000, 512, 10)]
        {
            let flavor = json!({
                "name": name, "vcpus": vcpus, "ram": ram, "disk": disk, "swap": 0, "rxtx_factor": 1.0,
                "OS-FLV-DISABLED:disabled": false, "OS-FLV-EXT-DATA:ephemeral": 0, "os-flavor-access:is_public": true,
                "extra_specs": {},
            });
            cloud.add("flavors", flavor);
        }
        for name in ["debian-12", "twin", "twin"] {
            let image = json!({
                "name": name, "status": "active", "visibility": "public", "min_disk": 0, "min_ram": 0, "tags": [],
                "os_hash_algo": null, "os_hash_value": null, "os_hidden": false, "protected": false, "stores": "file",
                "schema": "/v2/schemas/image", "self": null, "updated_at": null,
            });
            cloud.add("images", image);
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
