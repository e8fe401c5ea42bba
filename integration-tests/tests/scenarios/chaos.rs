//! A short run of `make chaos`.

use natron_lab::{chaos, docker};

#[tokio::test(flavor = "multi_thread")]
async fn a_short_run() -> anyhow::Result<()> {
    if docker::is_available() {
        let figures = chaos::run(chaos::Options {
            machines: 30,
            minions: 1,
            spread: 5,
            losses: 2,
            fleet_size: 0,
            seed: 1,
        })
        .await?;
        assert_eq!(figures.faults.values().filter(|count| **count > 0).count(), 4, "{figures}");
    }
    Ok(())
}
