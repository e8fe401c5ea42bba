//! Baked images, which DigitalOcean calls snapshots.

use natron_cloud::{
    BakedImage, ImageState,
    rest::{Request, if_present},
};
use natron_schemas::{Code, Failure};
use serde_json::{Value, json};

use crate::client::Api;

impl Api {
    /// A snapshot is listed only once it is whole. Until then only its droplet's actions tell of it.
    pub async fn begin_snapshot(&self, droplet: &str, name: &str) -> Result<(), Failure> {
        let actions: Vec<Value> =
            self.all(&Request::get("droplets/*/actions").of(droplet), "actions").await?;
        match actions.iter().find(|action| action["type"] == "snapshot") {
            Some(action) if action["status"] == "errored" => Err(Failure::new(
                Code::UnprocessableEntity,
                format!("the snapshot of droplet {droplet} has failed"),
            )),
            Some(_) => Ok(()),
            None => {
                let request = Request::post("droplets/*/actions", json!({"type": "snapshot", "name": name}));
                self.fetch::<Value>(&request.of(droplet), "action").await.map(drop)
            }
        }
    }

    pub async fn snapshots_named(&self, name: &str) -> Result<Vec<BakedImage>, Failure> {
        let request = Request::get("snapshots").with("resource_type", "droplet");
        let snapshots: Vec<Value> = self.all(&request, "snapshots").await?;
        let baked = |snapshot: &Value| BakedImage {
            id: snapshot["id"].as_str().map_or_else(|| snapshot["id"].to_string(), String::from),
            state: ImageState::Available,
        };
        Ok(snapshots.iter().filter(|snapshot| snapshot["name"] == name).map(baked).collect())
    }

    pub async fn remove_snapshots(&self, name: &str) -> Result<(), Failure> {
        for snapshot in self.snapshots_named(name).await? {
            if_present(self.call(&Request::delete("snapshots/*").of(snapshot.id)).await)?;
        }
        Ok(())
    }
}
