//! Machines that want the same of their minions at once cost the master one job.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    testbed::Testbed,
};
use natron_schemas::internal::bridge::{RunJob, Target};

#[tokio::test]
async fn minions_share_a_job_and_each_caller_hears_only_of_its_own() -> Result<()> {
    let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    testbed.stack.start_bus().await?;
    let (_services, bus) = (testbed.stack.serve_all_but(&[]).await?, testbed.stack.bus().await?);
    let names = ["web1", "web2", "web3"];
    testbed.stack.run(&format!("create web {}", names.join(" "))).await?.ok();

    let jobs = names.map(|name| RunJob {
        master: Default::default(),
        target: Target::Minions(vec![name.into()]),
        function: "cmd.run".into(),
        args: vec!["grep -rq web2 /etc/salt/minion /etc/salt/minion.d".into()],
        kwargs: Default::default(),
        timeout_seconds: 60,
        once: None,
        report_to: None,
    });
    let results = try_join_all(jobs.iter().map(|job| bus.call(job))).await?;
    for (name, result) in names.into_iter().zip(&results) {
        let returns: Vec<_> = result.returns.iter().map(|(minion, it)| (minion.as_str(), it.ok)).collect();
        assert_eq!(returns, [(name, name == "web2")]);
    }
    // The first may start before the others have come.
    let jids: BTreeSet<_> = results.iter().map(|result| &result.jid).collect();
    assert!(jids.len() < names.len(), "{jids:?}");
    Ok(())
}
