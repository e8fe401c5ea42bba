//! `bake` and `images`.

use natron_client::new_job_id;
use natron_schemas::{
    images::{self, ImageStatus, ImageView, Images},
    request::Submission,
};
use serde_json::json;

use crate::{client::Client, setup::Setup};

const HEADINGS: [&str; 7] = ["IMAGE", "PROFILE", "REGION", "STATUS", "CREATED", "USED BY", "REASON"];

#[derive(Debug, clap::Args)]
pub struct Bake {
    /// A profile that has `bake`
    profile: String,
    /// The region, whatever the files say
    #[arg(short = 'L', long, value_name = "REGION")]
    location: Option<String>,
    /// Accepted, as for other commands; nothing is asked
    #[arg(short = 'y', long = "yes", hide = true)]
    _yes: bool,
}

impl Bake {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let client = Client::connect(setup).await?;
        let Self { profile, location, .. } = self;
        let bake = images::Bake { job: new_job_id()?, profile: profile.clone(), location, template: None };
        let report = client.run(&Submission::Bake(bake)).await?;
        let mut images = Vec::new();
        if report.ok() {
            // The caller may have the right to bake, and not to read.
            images = client.query(&Images {}).await.map(|list| list.images).unwrap_or_default();
            images.retain(|image| image.profile == profile && image.status == ImageStatus::Current);
        }
        let finished = &report.finished;
        let document =
            json!({"job": finished.job, "ok": report.ok(), "error": finished.error, "images": images});
        setup.output().print_with_table(&document, HEADINGS, images.iter().map(row))?;
        Ok(report.ok())
    }
}

pub async fn list(setup: &Setup) -> anyhow::Result<bool> {
    let list = Client::connect(setup).await?.query(&Images {}).await?;
    setup.output().print_with_table(&list, HEADINGS, list.images.iter().map(row))?;
    Ok(true)
}

fn row(image: &ImageView) -> [String; 7] {
    let ImageView { id, profile, region, status, created, used_by, reason, .. } = image.clone();
    let reason = reason.unwrap_or_default().lines().next().unwrap_or_default().to_owned();
    [
        id.unwrap_or_default(),
        profile,
        region,
        status.to_string(),
        created.to_string(),
        used_by.join(", "),
        reason,
    ]
}
