//! The credential broker, alone on a bus, asked as the other services ask it.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use anyhow::Result;
use aws_lc_rs::rsa::{Pkcs1PublicEncryptingKey, PublicEncryptingKey};
use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    routing::get,
};
use natron_bus::Bus;
use natron_lab::{
    moto::Moto,
    sim::{ACCOUNT, Calls, Sim, TEMPORARY_SECRET},
    stack::{Process, Stack, eventually, free_port},
};
use natron_schemas::{
    Audience, Bytes, Code, Driver, Failure, Secret, SecretSource, Settings, Site, Time,
    internal::broker::{CloudCredentials, SdbValue, Want},
};
use serde_json::{Value, json};

const OTHER_ACCOUNT: &str = "210987654321";
const OWN_ROLE: &str = "id: use-instance-role-credentials\nkey: use-instance-role-credentials";

struct Broker {
    bus: Bus,
    process: Process,
    stack: Stack,
}

impl Broker {
    async fn start(mut stack: Stack) -> Result<Self> {
        stack.start_bus().await?;
        let process = stack.serve(&["credential-broker", "--log-level=debug"]).await?;
        Ok(Self { bus: stack.bus().await?.speaking_as("ec2-executor"), process, stack })
    }

    async fn cloud(&self, driver: Driver, provider: &str, region: &str) -> Result<CloudCredentials, Failure> {
        let site = Site { driver, provider: provider.into(), region: region.into() };
        let executor = self.bus.clone().speaking_as(format!("{}-executor", site.driver).leak());
        executor.ask_broker(Audience::Executor, Want::Cloud(site)).await
    }

    async fn aws(&self, provider: &str) -> Result<CloudCredentials, Failure> {
        self.cloud(Driver::EC2, provider, "us-east-1").await
    }

    async fn sdb(&self, address: &str) -> Result<Value, Failure> {
        let found: SdbValue = self.bus.ask_broker(Audience::Resolver, Want::Sdb(address.into())).await?;
        Ok(serde_json::from_str(found.json.expose()).unwrap())
    }

    async fn key_file(&self, name: &str) -> Result<Secret, Failure> {
        let path = self.stack.etc().join(name).display().to_string();
        self.bus.ask_broker(Audience::Registrar, Want::KeyFile(path)).await
    }

    #[track_caller]
    fn never_logged(&self, secrets: &[&str]) {
        let log = self.process.stderr();
        assert_eq!(log.lines().find(|line| secrets.iter().any(|secret| line.contains(secret))), None);
    }
}

#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: Result<T, Failure>, texts: &[&str]) {
    let message = outcome.unwrap_err().message;
    assert!(texts.iter().all(|text| message.contains(text)) && !message.contains("hunter2"), "{message}");
}

async fn serve(routes: Router) -> Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(url)
}

#[tokio::test]
async fn each_kind_of_login_leads_to_its_own_account() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::new(sim.env())?;
    stack.set_env("AWS_ACCESS_KEY_ID", sim.add_account("111111111111"));
    stack.set_env("AWS_SECRET_ACCESS_KEY", "hunter2");
    stack.add_provider("static", &format!("id: {}\nkey: hunter2", sim.add_account("222222222222")))?;
    stack.add_provider("chain", "id:\nkey:")?;
    stack.add_provider("own", OWN_ROLE)?;
    let role = format!("arn:aws-cn:iam::{OTHER_ACCOUNT}:role/natron");
    sim.require_external_id(&role, "0123");
    stack.add_provider("other", &format!("{OWN_ROLE}\nrole_arn: {role}\nexternal_id: 0123"))?;
    let broker = Broker::start(stack).await?;

    assert_eq!(broker.aws("chain").await?.account, "111111111111");
    let fixed = broker.aws("static").await?;
    assert_eq!((&*fixed.account, fixed.secret.expose()), ("222222222222", "hunter2"));
    assert_eq!(fixed.endpoint, Some(sim.endpoint()));
    assert_eq!(broker.aws("own").await?.account, ACCOUNT, "the keys in the environment are not the role");

    let asks = (0..20).map(|_| broker.cloud(Driver::EC2, "other", "cn-north-1"));
    assert!(futures::future::try_join_all(asks).await?.iter().all(|one| one.account == OTHER_ACCOUNT));
    let regions: Vec<_> = sim.calls_to("AssumeRole").into_iter().map(|call| call.region).collect();
    assert_eq!(regions, ["cn-north-1"]);

    broker.stack.add_provider("static", &format!("id: {}", sim.add_account("333333333333")))?;
    assert_eq!(broker.aws("static").await?.account, "333333333333");
    broker.never_logged(&["hunter2", TEMPORARY_SECRET]);
    Ok(())
}

#[tokio::test]
async fn a_session_is_renewed_before_its_time_or_when_it_ends_early() -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::new(sim.env())?;
    stack.add_provider("aws", &format!("role_arn: arn:aws:iam::{OTHER_ACCOUNT}:role/natron"))?;
    let broker = Broker::start(stack).await?;
    let first = broker.aws("aws").await?.access_key;
    assert_eq!(broker.aws("aws").await?.access_key, first);

    let lifetime = Duration::from_secs(8);
    sim.behave(|cloud| cloud.credential_lifetime = lifetime);
    sim.expire_credentials();
    let renewed = async |old: &Secret| broker.aws("aws").await.ok().filter(|new| new.access_key != *old);
    let second = eventually("a new session", async || renewed(&first).await).await?;
    assert!(second.renew < Time::now() + lifetime * 2 / 3);

    sim.take_calls();
    tokio::time::sleep(second.renew.since(Time::now()) + Duration::from_millis(50)).await;
    assert!(renewed(&second.access_key).await.is_some());
    assert!(sim.calls().iter().all(|call| call.error.is_none()), "nothing was tried with the old session");
    Ok(())
}

#[tokio::test]
async fn a_failure_names_the_provider_and_the_remedy_and_backs_off() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::new(sim.env())?;
    stack.set_env("AWS_EC2_METADATA_SERVICE_ENDPOINT", serve(Router::new()).await?);
    stack.add_provider("revoked", "id: OLD\nkey: hunter2")?;
    stack.add_provider(
        "denied",
        &format!("key: hunter2\nrole_arn: arn:aws:iam::{OTHER_ACCOUNT}:role/natron"),
    )?;
    stack.add_provider("half", "id:\nkey: hunter2")?;
    stack.add_provider("own", OWN_ROLE)?;
    stack.add_provider("chain", "id:\nkey:")?;
    sim.revoke_key("OLD");
    sim.deny(Calls::to("AssumeRole"));
    let broker = Broker::start(stack).await?;

    refused(broker.aws("revoked").await, &["provider revoked", "InvalidClientTokenId", "key is active"]);
    refused(broker.aws("half").await, &["provider half", "both `id` and `key`"]);
    refused(broker.aws("own").await, &["provider own", "attach a role"]);
    refused(broker.aws("chain").await, &["provider chain", "AWS_PROFILE"]);
    refused(broker.aws("revokd").await, &["did you mean `revoked`"]);
    refused(broker.cloud(Driver::EC2, "revoked", "evil.test/").await, &["not the name of a region"]);
    for _ in 0..40 {
        refused(broker.aws("denied").await, &["provider denied", "role/natron", "trust policy"]);
    }
    assert!(sim.calls_to("AssumeRole").len() < 10);

    sim.heal();
    eventually("the role", async || broker.aws("denied").await.ok()).await?;
    broker.never_logged(&["hunter2"]);
    Ok(())
}

#[tokio::test]
async fn a_workloads_role_comes_from_its_web_identity_or_its_container() -> Result<()> {
    let moto = Moto::start().await?;
    let mut stack = Stack::new(moto.env())?;
    stack.add_provider("own", OWN_ROLE)?;
    stack.write("token", "a-signed-token\n")?;
    stack.set_env("AWS_WEB_IDENTITY_TOKEN_FILE", stack.etc().join("token"));
    stack.set_env("AWS_ROLE_ARN", format!("arn:aws:iam::{OTHER_ACCOUNT}:role/pod"));
    assert_eq!(Broker::start(stack).await?.aws("own").await?.account, OTHER_ACCOUNT);

    let sim = Sim::start()?;
    let (key, ends) = (sim.add_account("111111111111"), Time::now() + Duration::from_secs(3600));
    let task = json!({"AccessKeyId": key, "SecretAccessKey": "s", "Token": "t", "Expiration": ends});
    let mut stack = Stack::new(sim.env())?;
    stack.add_provider("own", OWN_ROLE)?;
    let agent = serve(Router::new().fallback(async move || Json(task))).await?;
    stack.set_env("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent);
    assert_eq!(Broker::start(stack).await?.aws("own").await?.account, "111111111111");
    Ok(())
}

#[tokio::test]
async fn a_digitalocean_token_leads_to_its_team() -> Result<()> {
    let account = async |headers: HeaderMap| {
        if headers["authorization"] == "Bearer good" {
            Ok(Json(json!({"account": {"uuid": "member", "team": {"uuid": "team"}}})))
        } else {
            Err(StatusCode::UNAUTHORIZED)
        }
    };
    let root = serve(Router::new().route("/v2/account", get(account))).await? + "/v2";
    let sim = Sim::start()?;
    let broker = Broker::start(Stack::new(sim.env())?).await?;
    let with_token = async |token: &str| {
        let settings = format!("driver: digitalocean\napi_root: {root}/\npersonal_access_token: {token}");
        broker.stack.add_provider("do", &settings).unwrap();
        broker.cloud(Driver::DIGITALOCEAN, "do", "ams3").await
    };
    refused(with_token("hunter2").await, &["provider do", "401", "personal_access_token"]);
    let CloudCredentials { account, secret, endpoint, .. } = with_token("good").await?;
    assert_eq!((&*account, secret.expose(), endpoint.as_ref()), ("team", "good", Some(&root)));
    Ok(())
}

#[tokio::test]
async fn each_service_gets_only_what_is_its_own() -> Result<()> {
    let sim = Sim::start()?;
    let broker = Broker::start(Stack::plain(&sim)?).await?;
    let overrides = Settings::from_iter([("password".into(), "hunter2".into())]);
    let sealed = broker.bus.seal(&overrides).await?;
    assert_eq!(broker.bus.open(&sealed).await?, overrides);

    let site = Site { driver: Driver::EC2, provider: "aws".into(), region: "us-east-1".into() };
    let password = Want::Password { key: SecretSource::File("k".into()), encrypted: Bytes::default() };
    let wants = [
        (Want::Open(sealed.clone().cast()), vec![Audience::Resolver]),
        (Want::Cloud(site), vec![Audience::Executor]),
        (Want::KeyFile("k".into()), vec![Audience::Registrar]),
        (password, vec![Audience::Registrar, Audience::Executor]),
        (Want::Sdb("sdb://a/b".into()), vec![Audience::Resolver, Audience::Reactor]),
    ];
    for (want, allowed) in wants {
        let all = [Audience::Resolver, Audience::Executor, Audience::Registrar, Audience::Reactor];
        for asker in all.into_iter().filter(|asker| !allowed.contains(asker)) {
            refused(broker.bus.ask_broker::<Value>(asker, want.clone()).await, &["does not give"]);
        }
    }

    let Broker { bus, process, mut stack } = broker;
    drop(process);
    let restarted = stack.serve(&["credential-broker"]).await?;
    assert_eq!(bus.open(&sealed).await?, overrides);
    drop(restarted);
    stack.set_env("NATRON_STATE_DIR", stack.root().join("another-host"));
    let _stranger = stack.serve(&["credential-broker"]).await?;
    refused(bus.open(&sealed).await, &["must share", "sealing_key_file"]);
    Ok(())
}

#[tokio::test]
async fn only_key_files_that_the_configuration_names_are_read() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.set_env("KEY", stack.etc().join("second.pem"));
    stack.write("cloud", "osenv: {driver: env}")?;
    stack.add_profile("web", "aws", "private_key: first.pem\nssh_gateway_private_key: sdb://osenv/KEY")?;
    for name in ["first.pem", "second.pem", "other.pem"] {
        stack.write(name, "hunter2")?;
    }
    let broker = Broker::start(stack).await?;
    assert_eq!(broker.key_file("first.pem").await?.expose(), "hunter2");
    assert_eq!(broker.key_file("second.pem").await?.expose(), "hunter2");
    assert!(broker.key_file("other.pem").await.unwrap_err().is(Code::Forbidden));

    let first = broker.stack.etc().join("first.pem");
    fs::set_permissions(&first, fs::Permissions::from_mode(0o644))?;
    refused(broker.key_file("first.pem").await, &["first.pem", "0644", "chmod 600"]);
    fs::remove_file(first)?;
    refused(broker.key_file("first.pem").await, &["first.pem does not exist"]);
    Ok(())
}

#[tokio::test]
async fn a_windows_password_opens_with_a_key_in_any_usual_format() -> Result<()> {
    let sim = Sim::start()?;
    let broker = Broker::start(Stack::plain(&sim)?).await?;
    let keygen = async |arguments: &[&str]| {
        let mut command = broker.stack.command("ssh-keygen");
        command.args(["-q", "-f", "key"]).args(arguments);
        anyhow::Ok(Process::spawn(command, "")?.finish().await?.ok().stdout)
    };
    keygen(&["-t", "rsa", "-b", "2048", "-N", ""]).await?;
    let public = pem::parse(keygen(&["-e", "-m", "PKCS8"]).await?)?;
    let public = Pkcs1PublicEncryptingKey::new(PublicEncryptingKey::from_der(public.contents())?)?;
    let encrypted = Bytes(public.encrypt(b"pa55", &mut [0; 256])?.to_vec());
    let decrypt = async |key: String| {
        let want =
            Want::Password { key: SecretSource::Inline(Secret::new(key)), encrypted: encrypted.clone() };
        broker.bus.ask_broker::<Secret>(Audience::Registrar, want).await
    };
    for format in ["RFC4716", "PEM", "PKCS8"] {
        keygen(&["-p", "-N", "", "-m", format]).await?;
        assert_eq!(decrypt(fs::read_to_string(broker.stack.etc().join("key"))?).await?.expose(), "pa55");
    }
    refused(decrypt(sim.add_rsa_key_pair("other")?).await, &["not that of the instance's key pair"]);
    refused(decrypt("hunter2".into()).await, &["must be RSA"]);
    Ok(())
}

#[tokio::test]
async fn sdb_reads_the_environment_and_yaml_files() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::new(sim.env())?;
    stack.set_env("ACCESS_KEY", sim.add_account(OTHER_ACCOUNT));
    stack.write("cloud", "osenv: {driver: env}\nstore: {driver: etcd}")?;
    stack.write("master.d/sdb.conf", "site: {driver: yaml, files: [a.yaml, absent.yaml, b.yaml]}")?;
    stack.write("a.yaml", "aws: {key: hunter2, size: small}\nusers: [{name: ops}]")?;
    stack.write("b.yaml", "aws: {size: large}")?;
    stack.add_provider("aws", "id: sdb://osenv/ACCESS_KEY\nkey: sdb://site/aws:key")?;
    stack.add_provider("typo", "key: sdb://osenv/UNSET")?;
    let broker = Broker::start(stack).await?;

    let credentials = broker.aws("aws").await?;
    assert_eq!((&*credentials.account, credentials.secret.expose()), (OTHER_ACCOUNT, "hunter2"));
    assert_eq!(broker.sdb("sdb://site/aws").await?, json!({"key": "hunter2", "size": "large"}));
    assert_eq!(broker.sdb("sdb://site/users:0:name").await?, "ops");
    refused(broker.aws("typo").await, &["provider typo", "typo.conf:", "UNSET is not set"]);
    refused(broker.sdb("sdb://site/aws:kee").await, &["no `aws:kee`", "absent.yaml does not exist"]);
    refused(broker.sdb("sdb://osen/A").await, &["did you mean `osenv`"]);
    refused(broker.sdb("sdb://store/A").await, &["`etcd` is not supported"]);
    refused(broker.sdb("sdb://osenv").await, &["sdb://PROFILE/KEY"]);
    Ok(())
}

#[tokio::test]
async fn sdb_reads_a_real_vault() -> Result<()> {
    let program = natron_lab::cache::path("vault/bin/vault");
    if !natron_lab::skip::can_run(program.exists(), "Vault, from scripts/setup") {
        return Ok(());
    }
    let sim = Sim::start()?;
    let mut stack = Stack::new(sim.env())?;
    stack.set_env("VAULT_TOKEN", "root-hunter2");
    let address = format!("127.0.0.1:{}", free_port()?);
    let dev = [
        "server",
        "-dev",
        "-dev-no-store-token",
        "-dev-root-token-id=root-hunter2",
        "-dev-listen-address",
        &address,
    ];
    let vault = Process::spawn(stack.tied(&program, &dev), "")?;
    eventually("Vault", async || vault.stdout().contains("Root Token").then_some(())).await?;
    let (url, http) = (format!("http://{address}"), reqwest::Client::builder().no_proxy().build()?);
    let post = async |path: &str, body: Value| {
        let request =
            http.post(format!("{url}/v1/{path}")).header("X-Vault-Token", "root-hunter2").json(&body);
        request.send().await?.error_for_status().map(drop)
    };
    post("sys/mounts/old/kv", json!({"type": "kv", "options": {"version": "1"}})).await?;
    post("old/kv/app", json!({"port": 5432})).await?;
    let aws = json!({"id": sim.add_account(OTHER_ACCOUNT), "key": "hunter2"});
    eventually("the v2 store", async || post("secret/data/cloud/aws", json!({"data": aws})).await.ok())
        .await?;
    post(
        "sys/policies/acl/cloud",
        json!({"policy": r#"path "secret/data/cloud/*" { capabilities = ["read"] }"#}),
    )
    .await?;
    post("sys/auth/roles", json!({"type": "approle"})).await?;
    post("auth/roles/role/natron", json!({"token_policies": "cloud"})).await?;
    post("auth/roles/role/natron/role-id", json!({"role_id": "natron"})).await?;
    post("auth/roles/role/natron/custom-secret-id", json!({"secret_id": "hunter2"})).await?;

    stack.write("cloud", "osenv: {driver: env}\nsafe: {driver: vault}")?;
    stack.add_provider("aws", "id: sdb://safe/secret/cloud/aws/id\nkey: sdb://safe/secret/cloud/aws?key")?;
    let broker = Broker::start(stack).await?;
    let configure = |block: String| broker.stack.write("master.d/vault.conf", &format!("vault: {block}"));

    configure(format!("{{url: '{url}', auth: {{method: token, token: 'sdb://osenv/VAULT_TOKEN'}}}}"))?;
    assert_eq!(broker.aws("aws").await?.account, OTHER_ACCOUNT);
    assert_eq!(broker.sdb("sdb://safe/old/kv/app/port").await?, 5432);
    assert_eq!(broker.sdb("sdb://safe/secret/cloud/aws").await?, aws);
    assert_eq!(broker.sdb("sdb://safe/secret/data/cloud/aws?key").await?, "hunter2");
    refused(broker.sdb("sdb://safe/secret/cloud/aws/kee").await, &["no field `kee`"]);
    refused(broker.sdb("sdb://safe/secret/cloud/gcp/key").await, &["no secret at secret/cloud/gcp"]);

    let approle = |secret: &str| {
        let auth = format!("{{method: approle, approle_mount: roles, role_id: natron, secret_id: {secret}}}");
        configure(format!("{{server: {{url: '{url}'}}, auth: {auth}}}"))
    };
    approle("wrong-hunter2")?;
    refused(broker.sdb("sdb://safe/secret/cloud/aws/key").await, &["AppRole login", "secret_id"]);
    approle("hunter2")?;
    assert_eq!(broker.sdb("sdb://safe/secret/cloud/aws/key").await?, "hunter2");
    refused(broker.sdb("sdb://safe/old/kv/app/port").await, &["denied reading old/kv/app"]);
    post("sys/leases/revoke-prefix/auth/roles", json!({})).await?;
    assert_eq!(broker.sdb("sdb://safe/secret/data/cloud/aws/key").await?, "hunter2", "it logs in again");

    drop(vault);
    refused(broker.sdb("sdb://safe/secret/cloud/new/key").await, &["cannot use Vault at", &address]);
    broker.never_logged(&["hunter2", "hvs."]);
    Ok(())
}
