//! Commands while a source of credentials fails, is blocked, or lies behind a proxy.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use natron_lab::{
    sim::{ACCOUNT, Calls, Garble, Sim},
    stack::Stack,
};
use serde_json::json;
use tokio::net::TcpSocket;

const OUTAGE: Duration = Duration::from_secs(5);
const ROLE: &str = "location: us-east-1\nrole_arn: arn:aws:iam::210987654321:role/natron";
const OWN_ROLE: &str = "location: us-east-1\nid: use-instance-role-credentials";

/// A URL that refuses connections for as long as the socket is kept.
fn dead_end() -> Result<(TcpSocket, String)> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let url = format!("http://{}", socket.local_addr()?);
    Ok((socket, url))
}

#[tokio::test]
async fn a_passing_fault_of_the_source_fails_nothing() -> Result<()> {
    let life = async |(provider, service): (&str, &str)| {
        let sim = Sim::start()?;
        let stack = Stack::plain(&sim)?;
        stack.add_provider("aws", provider)?;
        for command in ["create web web1", "ls", "destroy -y web1"] {
            // A new stack has no credentials at hand.
            stack.local_leaves().await?;
            sim.refuse(Calls::of(service).lasting(OUTAGE), "ServiceUnavailable");
            sim.take_calls();
            assert!(stack.run(command).await?.ok().stdout.contains("web1"), "{provider}: {command}");
            assert!(sim.calls().iter().any(|call| call.error.is_some()), "{provider}: {command}");
        }
        assert_eq!((sim.instances().len(), sim.live_instances().len()), (1, 0));
        anyhow::Ok(())
    };
    let chain = "location: us-east-1\nid:\nkey:";
    try_join_all([(ROLE, "sts"), (OWN_ROLE, "imds"), (chain, "imds")].map(life)).await.map(drop)
}

#[tokio::test]
async fn a_reply_of_sts_that_is_not_whole_is_asked_for_again() -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;
    stack.add_provider("aws", ROLE)?;
    sim.garble(Calls::to("AssumeRole").once(), Garble::Empty);
    sim.garble(Calls::to("AssumeRole").after(1).once(), Garble::OtherDocument);
    stack.run("create web web1").await?.ok();
    assert_eq!(sim.named("web1")[0].account, "210987654321");
    Ok(())
}

#[tokio::test]
async fn where_sts_is_blocked_ec2_tells_the_account() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    sim.deny(Calls::of("sts"));
    stack.run("create web web1").await?.ok();

    stack.local_leaves().await?;
    let (_socket, blocked) = dead_end()?;
    stack.set_env("AWS_ENDPOINT_URL_STS", blocked);
    sim.deny("DescribeVpcs");
    assert!(stack.run("ls --out json").await?.ok().stdout.contains(ACCOUNT));
    stack.run("destroy -y web1").await?.ok();

    stack.local_leaves().await?;
    sim.deny(Calls::all());
    stack.run("ls").await?.fails_with(&["could not reach STS", "AWS_ENDPOINT_URL_STS"]);
    Ok(())
}

#[tokio::test]
async fn the_hosts_role_is_not_asked_of_a_proxy_and_fips_yields_to_a_named_endpoint() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.add_provider("aws", OWN_ROLE)?;
    stack.set_env("AWS_USE_FIPS_ENDPOINT", "true");
    let (_socket, proxy) = dead_end()?;
    stack.set_env("HTTP_PROXY", proxy);
    // The simulator has two names, and only that of EC2 and STS is exempt.
    stack.set_env("NO_PROXY", "localhost");
    stack.set_env("AWS_ENDPOINT_URL", sim.endpoint().replace("127.0.0.1", "localhost"));
    stack.run("create web web1").await?.ok();
    assert!(!sim.calls_to("GetCallerIdentity").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_profile_from_aws_login_is_used() -> Result<()> {
    // The file of a session is named by the SHA-256 of its ARN.
    const SESSION: &str = "login/24da991fbb22464466202901b7a222820622cfcda5d03abc760548488ddb865b.json";
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.add_provider("aws", "location: us-east-1\nid:\nkey:")?;
    stack.write("aws-config", "[profile ops]\nlogin_session = arn:aws:iam::210987654321:user/ops\n")?;
    stack.set_env("AWS_CONFIG_FILE", stack.etc().join("aws-config"));
    stack.set_env("AWS_LOGIN_CACHE_DIRECTORY", stack.etc().join("login"));
    stack.set_env("AWS_PROFILE", "ops");
    stack.run("ls").await?.fails_with(&["`aws login`"]);

    let token = json!({
        "accessKeyId": sim.add_account("210987654321"), "secretAccessKey": "s", "sessionToken": "t",
        "accountId": "210987654321", "expiresAt": "2999-01-01T00:00:00Z",
    });
    let session = json!({
        "accessToken": token, "tokenType": "aws_sigv4", "refreshToken": "r", "clientId": "c", "dpopKey": "unused",
    });
    stack.write(SESSION, &session.to_string())?;
    stack.local_leaves().await?;
    stack.run("create web web1").await?.ok();
    assert_eq!(sim.named("web1")[0].account, "210987654321");
    Ok(())
}
