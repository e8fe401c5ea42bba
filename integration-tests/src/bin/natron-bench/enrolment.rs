//! How soon enrolment can begin.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use natron_bus::{Start, Stream};
use natron_lab::master::{Master, Salt};
use natron_schemas::{
    event::{Event, step},
    subject,
};

use crate::{
    names,
    provisioning::{natron, throttled},
};

pub async fn enrollable() -> Result<()> {
    const BOOT: Duration = Duration::from_secs(30);
    const COUNT: usize = 1000;
    println!("1,000 machines that boot in 30 s, until the last is handed to the registrar");
    let ((sim, mut stack), master) = (throttled()?, Master::configured(Salt::V3008, "")?);
    sim.behave(|cloud| cloud.boot_time = BOOT);
    stack.write("cloud", &master.cloud_settings())?;
    stack.add_profile("web", "aws", "deploy: True\nenroll: user-data")?;
    stack.start_bus().await?;
    let _services = stack.serve_all_but(&["minion-registrar"]).await?;
    let mut events =
        stack.bus().await?.read(Stream::Events, format!("{}.>", subject::EVENT), Start::Beginning);
    let all_enrolling = async {
        let mut enrolling = BTreeSet::new();
        while enrolling.len() < COUNT {
            let event: Event = events.next().await.decode()?;
            enrolling.extend(event.machine.filter(|_| event.step.as_deref() == Some(step::ENROLLING)));
        }
        anyhow::Ok(())
    };
    let (line, began) = (format!("create web {}", names("web", COUNT).join(" ")), Instant::now());
    tokio::select! {
        outcome = all_enrolling => outcome?,
        outcome = natron(&stack, &line) => bail!("the job ended with no registrar: {outcome:?}"),
    }
    let (waited, named) = (began.elapsed(), crate::provisioning::named(&sim));
    let ratio = waited.div_duration_f64(BOOT);
    println!("  {:.1} s, {ratio:.2} times the boot time, with {named} named by then", waited.as_secs_f64());
    Ok(())
}
