//! A first state run that fails, and what `retry` then repeats.

use anyhow::Result;
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    testbed::Testbed,
};
use natron_schemas::Time;

#[tokio::test]
async fn a_failed_state_tells_why_and_only_changed_settings_repeat_the_install() -> Result<()> {
    let testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let Testbed { stack, master, .. } = &testbed;
    let profile = |role: &str| {
        let settings = "preflight_cmds: ['echo install >>/order']\nminion: {startup_states: highstate}";
        testbed.add_profile("web", &format!("{settings}\ngrains: {{role: {role}, db_password: hunter2}}"))
    };
    master.write("srv/salt/top.sls", "base: {'*': [migrate]}")?;
    master.write("srv/salt/migrate.sls", "migrate:\n  cmd.script: [source: 'salt://migrate.sh']")?;
    master.write(
        "srv/salt/migrate.sh",
        "echo states >>/order; echo the database refused hunter2 >&2; exit 42",
    )?;

    profile("web")?;
    let why = ["return code: 42", "stderr: the database refused <redacted>"];
    stack.run("create web web1").await?.fails_with(&why);
    let log = stack.run("logs web1").await?.ok().stdout;
    assert!(log.contains(why[1]) && !log.contains("hunter2"), "{log}");
    assert!(log.lines().all(|line| line.split(' ').next().unwrap().parse::<Time>().is_ok()), "{log}");

    stack.run("retry web1").await?.fails_with(&why);
    assert_eq!(testbed.read("web1", "/order")?, "install\nstates\nstates\n");

    profile("db")?;
    master.write("srv/salt/migrate.sh", "echo states >>/order")?;
    stack.run("retry web1").await?.ok();
    assert_eq!(testbed.read("web1", "/order")?, "install\nstates\nstates\ninstall\nstates\n");
    assert!(testbed.read("web1", "/etc/salt/grains")?.contains("role: db"));
    Ok(())
}
