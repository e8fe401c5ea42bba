//! The calls about baked images.

use std::sync::Arc;

use natron_schemas::{
    Code, Digest, Failure, Instance, Sealed,
    internal::{
        cloud::{Comparison, LaunchSettings},
        images::{CaptureImage, DescribeImage, NamedImage, RemoveImage, UseImage, base_mark},
    },
};

use super::state::Executor;
use crate::{BakedImage, Driver, ImageState};

impl<D: Driver> Executor<D> {
    pub async fn capture_image(self: Arc<Self>, question: CaptureImage) -> Result<Option<String>, Failure> {
        let CaptureImage { image: NamedImage { placement, name }, instance } = question;
        let capturing = async {
            let mut images = self.driver.find_images(&placement, &name).await?;
            if images.is_empty() {
                self.driver.begin_image(&placement, &instance, &name).await?;
                images = self.driver.find_images(&placement, &name).await?;
            }
            match images.first() {
                Some(BakedImage { id, state: ImageState::Failed(why) }) => {
                    Err(Failure::new(Code::RequestRefused, format!("the image {id} has failed: {why}")))
                }
                _ => Ok(available(images)),
            }
        };
        capturing.await.map_err(|failure| self.passing_as_unavailable(failure))
    }

    pub async fn describe_image(self: Arc<Self>, question: DescribeImage) -> Result<Option<String>, Failure> {
        let NamedImage { placement, name } = question.0;
        let images = self.driver.find_images(&placement, &name).await;
        images.map(available).map_err(|failure| self.passing_as_unavailable(failure))
    }

    pub async fn remove_image(self: Arc<Self>, question: RemoveImage) -> Result<(), Failure> {
        let NamedImage { placement, name } = question.0;
        self.driver
            .remove_image(&placement, &name)
            .await
            .map_err(|failure| self.passing_as_unavailable(failure))
    }

    pub async fn use_image(
        self: Arc<Self>,
        question: UseImage,
    ) -> Result<(Sealed<LaunchSettings>, Digest), Failure> {
        let settings = D::with_image(&*self.open(&question.settings).await?, question.image);
        let alike = Digest::of(&settings);
        Ok((self.seal(settings).await?, alike))
    }

    /// The caller does not know the cloud's codes, and must know what is worth another try.
    fn passing_as_unavailable(&self, failure: Failure) -> Failure {
        if self.class(&failure).is_passing() {
            Failure::new(Code::Unavailable, failure.message)
        } else {
            failure
        }
    }
}

fn available(images: Vec<BakedImage>) -> Option<String> {
    images.into_iter().filter(|image| image.state == ImageState::Available).map(|image| image.id).min()
}

/// An instance whose image was baked from the wanted one does not differ from that.
pub fn see_through_image(mut compared: Comparison, instance: &Instance) -> Comparison {
    if let Some(difference) = compared.get_mut("image") {
        let base = &instance.guards.base_image;
        difference.take_if(|it| base.is_some() && it.wanted.as_str().map(base_mark) == *base);
    }
    compared
}
