//! Baked images: Nova makes them, and Glance keeps them.

use natron_cloud::{BakedImage, ImageState, Repeat, rest::if_present};
use natron_schemas::{Failure, tag};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    client::Api,
    service::{Request, Service},
};

impl Api {
    /// Glance lists the image before Nova answers.
    pub async fn create_image(&self, server: &str, name: &str, installation: &str) -> Result<(), Failure> {
        let body = json!({"createImage": {"name": name, "metadata": {tag::INSTALLATION: installation}}});
        let request = Request::new(Service::Compute, Method::POST, "servers/*/action").of(server);
        self.call(&request.sending(body).repeating(Repeat::UnlessDone)).await.map(drop)
    }

    /// Only private ones, since another project can share an image of any name.
    pub async fn images_named(&self, name: &str) -> Result<Vec<BakedImage>, Failure> {
        let request = Service::Image.get("images", "images").with("name", name).with("visibility", "private");
        let images: Vec<Value> = self.all(&request).await?;
        let baked = |image: &Value| {
            let state = match image["status"].as_str().unwrap_or_default() {
                "active" => ImageState::Available,
                "queued" | "saving" | "uploading" | "importing" => ImageState::Pending,
                other => ImageState::Failed(other.into()),
            };
            Some(BakedImage { id: image["id"].as_str()?.into(), state })
        };
        Ok(images.iter().filter(|image| image["name"] == name).filter_map(baked).collect())
    }

    pub async fn remove_images(&self, name: &str) -> Result<(), Failure> {
        for image in self.images_named(name).await? {
            if_present(
                self.call(&Request::new(Service::Image, Method::DELETE, "images/*").of(image.id)).await,
            )?;
        }
        Ok(())
    }
}
