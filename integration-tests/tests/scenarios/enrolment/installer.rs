//! Which copy of bootstrap-salt.sh a machine gets, and `-u`.

use std::fs;

use anyhow::Result;
use axum::{Router, routing::get};
use natron_lab::{guests::Image, master::Salt, sim::Sim, stack::Stack};
use serde_json::json;

use super::ssh::without_running_master;

/// Stands for a release, and ends the enrolment with a status that tells which ran.
fn script(version: &str, host: &str, status: u8) -> String {
    format!("#!/bin/sh\n__ScriptVersion=\"{version}\"\n_REPO_URL=\"{host}\"\nexit {status}\n")
}

/// A web server on loopback.
async fn mirror() -> Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    let routes = Router::new()
        .route("/latest", get(async || script("2026.11.01", "open.invalid", 13)))
        .route("/portal", get(async || "\n<html>Sign in</html>"))
        .route("/empty", get(async || ""))
        .route("/vast", get(async || "#".repeat(9 << 20)));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(address)
}

#[tokio::test]
async fn a_copy_that_cannot_work_is_passed_over_and_an_updated_one_is_used() -> Result<()> {
    let mut testbed = without_running_master(Image::bare(Salt::V3008))?;
    let mut path = String::new();
    for (home, version, host, status) in
        [("old", "2024.01.04", "repo.saltproject.io", 11), ("new", "2026.09.03", "open.invalid", 12)]
    {
        testbed.stack.write(&format!("{home}/bin/salt-master"), "")?;
        let copy = format!("{home}/lib/python3.10/site-packages/salt/cloud/deploy/bootstrap-salt.sh");
        testbed.stack.write(&copy, &script(version, host, status))?;
        path += &format!("{}/{home}/bin:", testbed.stack.etc().display());
    }
    testbed.stack.set_env("PATH", path + &std::env::var("PATH")?);
    let stack = &testbed.stack;
    stack.write("cloud.deploy.d/bootstrap-salt.sh", &script("2019.05.20", "repo.saltstack.com", 10))?;

    testbed.add_profile("web", "script_args: stable 3007")?;
    stack.run("create web web1").await?.fails_with(&["bootstrap-salt.sh 2026.09.03 from /", "status 12"]);
    let log = stack.run("logs web1").await?.ok().stdout;
    assert_eq!(log.matches("is shut down").count(), 2, "{log}");

    testbed.add_profile("mirrored", "script_args: -R mirror.invalid stable 3005")?;
    stack.run("create mirrored web2").await?.fails_with(&["2019.05.20 from cloud.deploy.d", "status 10"]);

    stack.write(
        "cloud.conf.d/mirror.conf",
        &format!("bootstrap_script_url: http://{}/latest", mirror().await?),
    )?;
    stack.run("cloud -u").await?.ok();
    stack.run("retry web1").await?.fails_with(&["2026.11.01 from cloud.deploy.d", "status 13"]);
    Ok(())
}

#[tokio::test]
async fn an_update_reaches_the_whole_search_path_and_a_bad_one_changes_nothing() -> Result<()> {
    let stack = Stack::plain(&Sim::start()?)?;
    let (mirror, etc) = (mirror().await?, stack.etc());
    let update = async |source: &str| {
        stack.write(
            "cloud",
            &format!("bootstrap_script_url: {source}\ndeploy_scripts_search_path: [own, absent]"),
        )?;
        stack.run("cloud --update-bootstrap --out json").await
    };
    stack.write("own/bootstrap-salt.sh", "old")?;
    let copies = ["own", "cloud.deploy.d"].map(|folder| etc.join(folder).join("bootstrap-salt.sh"));
    let updated = update(&format!("http://{mirror}/latest")).await?.ok().json();
    assert_eq!(updated, json!({"Success": {"Files updated": copies}}));

    for (source, cause) in [
        (format!("http://ops:hunter2@{mirror}/gone?token=hunter2"), "404"),
        (format!("http://{mirror}/portal"), "a web page"),
        (format!("http://{mirror}/empty"), "is empty"),
        (format!("http://{mirror}/vast"), "limit of 8 MiB"),
        (format!("ftp://{mirror}/latest"), "http or https"),
        ("no/such/file".into(), "no/such/file"),
    ] {
        assert!(!update(&source).await?.fails_with(&[cause]).stderr.contains("hunter2"));
    }
    for copy in &copies {
        assert_eq!(fs::read_to_string(copy)?, script("2026.11.01", "open.invalid", 13));
    }

    stack.write("vetted/bootstrap-salt.sh", "#!/bin/sh\n")?;
    update("vetted/bootstrap-salt.sh").await?.ok();
    assert_eq!(fs::read_to_string(&copies[0])?, "#!/bin/sh\n");
    Ok(())
}
