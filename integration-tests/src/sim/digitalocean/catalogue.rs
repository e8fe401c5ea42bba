//! What the team can choose from. It never changes.

use serde_json::{Value, json};

pub const DOMAIN: &str = "example.com";
/// The last of many images, so that finding it takes every page.
pub const IMAGE_SLUG: &str = "debian-12-x64";
/// The id of the VPC `backend`, in ams3.
pub const VPC: &str = "5a4981aa-9653-4bd1-bef5-d6bff52042e4";

const REGIONS: [(&str, &str); 2] = [("ams3", "Amsterdam 3"), ("nyc3", "New York 3")];
const SIZES: [(&str, f64); 2] = [("s-1vcpu-1gb", 0.01), ("gpu-h100x1-80gb", 3.39)];

fn slugs<T: Copy>(pairs: [(&'static str, T); 2]) -> [&'static str; 2] {
    pairs.map(|(slug, _)| slug)
}

pub fn regions() -> Vec<Value> {
    let region = |(slug, name)| json!({"slug": slug, "name": name, "available": true, "features": ["ipv6"], "sizes": slugs(SIZES)});
    REGIONS.map(region).into()
}

pub fn sizes() -> Vec<Value> {
    let size = |(slug, hourly): (&str, f64)| {
        json!({
            "slug": slug, "description": "Basic", "available": true, "regions": slugs(REGIONS), "memory": 1024,
            "vcpus": 1, "disk": 25, "transfer": 1.0, "price_hourly": hourly, "price_monthly": hourly * 672.0,
        })
    };
    SIZES.map(size).into()
}

pub fn images() -> Vec<Value> {
    let others = (1..30).map(|number| format!("other-{number}"));
    let image = |(slug, id): (String, u64)| {
        json!({
            "id": id, "slug": slug, "name": format!("Image {slug}"), "type": "base", "public": true,
            "status": "available", "regions": slugs(REGIONS), "created_at": "2026-01-01T00:00:00Z",
        })
    };
    others.chain([IMAGE_SLUG.into()]).zip(1001..).map(image).collect()
}

pub fn vpcs() -> Vec<Value> {
    vec![json!({"id": VPC, "name": "backend", "region": "ams3", "ip_range": "10.10.10.0/24"})]
}

pub fn domains() -> Vec<Value> {
    vec![json!({"name": DOMAIN, "ttl": 1800})]
}

/// By its slug or its id.
pub fn find(shelf: Vec<Value>, wanted: &Value) -> Option<Value> {
    shelf.into_iter().find(|item| !wanted.is_null() && (item["slug"] == *wanted || item["id"] == *wanted))
}
