//! The commands of the manual's how-tos, as they are written.

use anyhow::Result;

use crate::bus_api::Served;

/// The `natron` commands in a page's `sh` blocks, without their comments and pipes.
fn commands(page: &str) -> impl Iterator<Item = &str> {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("sh\n"));
    blocks.flat_map(str::lines).filter_map(|line| line.strip_prefix("natron ")?.split(['#', '|']).next())
}

#[tokio::test]
async fn every_command_of_the_how_tos_and_of_backups_runs() -> Result<()> {
    let Served { mut stack, sim, mut services, .. } = Served::start().await?;
    stack.write("cloud.maps.d/shop.map", "web: [web1, web2]")?;
    stack.write("web.fleet", "shop: {profile: web, count: 1, names: 'shop{n}'}")?;
    stack.write("backups/notes.txt", "")?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    stack.run("apply -y shop.map").await?.ok();
    stack.run("backup natron.backup").await?.ok();
    let pages = [include_str!("../../../docs/how-to.md"), include_str!("../../../docs/backup.md")];
    // The installer's mirror is not there to ask, and its command has a scenario of its own.
    let lines =
        Vec::from_iter(pages.into_iter().flat_map(commands).filter(|line| !line.starts_with("cloud -u")));
    assert!(lines.len() >= 18, "{lines:?}");
    for line in lines {
        let mut job = stack.run("jobs --out json").await?.ok().json()["jobs"][0]["job"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let mut held = None;
        match line.split(' ').next() {
            Some("retry") => {
                stack.run("destroy -y web1").await?.ok();
                sim.doom_next(1, "Server.InternalError");
                stack.run("create web web1").await?.fails_with(&[]);
            }
            Some("cancel") => {
                let hold = sim.hold_before("DescribeInstances");
                let mut creating = stack.spawn(&["create", "web", "unwanted"])?;
                creating.says("Job ").await?;
                job = creating.stderr().split("Job ").nth(1).unwrap()[..12].into();
                held = Some(hold);
            }
            Some("restore") => {
                drop(services);
                stack.start_bus().await?;
                services = stack.up().await?;
            }
            _ => {}
        }
        let words = [
            ("JOB", &*job),
            ("FILE", "natron.backup"),
            ("NAME", "shop"),
            ("/etc/salt/", ""),
            ("/var/backups/natron", "backups"),
        ];
        let line = words.iter().fold(line.to_owned(), |line, (word, value)| line.replace(word, value));
        // A reader answers the question.
        let asks = ["stop", "start", "inventory", "fleet"].iter().any(|command| line.starts_with(command));
        let yes = if asks { " -y" } else { "" };
        stack.run(&format!("{line}{yes}")).await?.ok();
        drop(held);
    }
    stack.run("backup web.fleet").await?.fails_with(&["is no backup"]);
    stack.run("backup new/folder --keep 1").await?.ok();
    for _ in 0..3 {
        stack.run("backup backups --keep 2").await?.ok();
    }
    assert_eq!(stack.etc().join("backups").read_dir()?.count(), 3, "two backups, and the file that is none");
    Ok(())
}
