//! Every way of proving who one is, other than a password.

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use natron_lab::{
    sim::Sim,
    stack::{Nats, Stack},
};
use nkeys::KeyPair;
use serde_json::{Value, json};

/// `NAME.crt` and `NAME.key`, signed by `ca` unless it is that.
pub fn issue(stack: &Stack, name: &str, alternative_name: &str) -> Result<()> {
    let signed = format!(
        "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName={alternative_name}"
    );
    let line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O={name} -keyout {name}.key -out {name}.crt {}",
        if name == "ca" { "" } else { &signed }
    );
    let made = stack.command("openssl").args(line.split_whitespace()).output()?;
    ensure!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    Ok(())
}

fn tls(stack: &Stack, more: &str) -> Result<String> {
    issue(stack, "ca", "")?;
    issue(stack, "server", "IP:127.0.0.1")?;
    let [certificate, key, authority] =
        ["server.crt", "server.key", "ca.crt"].map(|name| stack.etc().join(name));
    Ok(format!(
        "tls {{ cert_file: {certificate:?}, key_file: {key:?}, ca_file: {authority:?}, timeout: 30\n{more} }}\n"
    ))
}

#[tokio::test]
async fn a_certificate_names_its_user() -> Result<()> {
    let mut stack = Stack::plain(&Sim::start()?)?;
    let users = stack.run("permissions --auth certificate").await?.ok().stdout;
    stack.use_bus(Nats::configured(1, &(tls(&stack, "verify_and_map: true")? + &users)).await?);
    stack.set_env("NATS_CA", "ca.crt");
    stack.run("jobs").await?.fails_with(&["could not join the bus"]);

    let mut present = |user: &str| {
        stack.set_env("NATS_CERT", format!("{user}.crt"));
        stack.set_env("NATS_KEY", format!("{user}.key"));
        issue(&stack, user, &format!("DNS:{user}"))?;
        stack.spawn(if user == "coordinator" { &["serve", "coordinator"] } else { &["jobs"] })
    };
    let _coordinator = present("coordinator")?.ready().await?;
    present("reader")?.finish().await?.ok();
    present("stranger")?.finish().await?.fails_with(&["could not join the bus"]);
    Ok(())
}

#[tokio::test]
async fn an_nkey_names_its_user_over_tls() -> Result<()> {
    let mut stack = Stack::plain(&Sim::start()?)?;
    let printed = stack.run("permissions --auth nkey").await?.ok().stdout;
    let users =
        regex::Regex::new(r"\$NATRON_NKEY_(\w+)")?.replace_all(&printed, |found: &regex::Captures| {
            let key = KeyPair::new_user();
            stack.write(&format!("{}.nk", found[1].to_lowercase()), &key.seed().unwrap()).unwrap();
            key.public_key()
        });
    stack.use_bus(Nats::configured(1, &(tls(&stack, "")? + &users)).await?);

    stack.write("cloud", "natron:\n  nats: {nkey: coordinator.nk, ca: ca.crt}\n")?;
    let _coordinator = stack.serve(&["coordinator"]).await?;
    stack.set_env("NATS_NKEY", "reader.nk");
    stack.run("jobs").await?.ok();
    stack.write("cloud", "")?;
    stack.run("jobs").await?.fails_with(&["certificate"]);
    Ok(())
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, claims: Value) -> String {
    let encode = |value: Value| URL_SAFE_NO_PAD.encode(value.to_string());
    let body = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1, "nats": claims});
    let signed = format!("{}.{}", encode(json!({"typ": "JWT", "alg": "ed25519-nkey"})), encode(body));
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test]
async fn creds_files_carry_the_printed_permissions() -> Result<()> {
    let mut stack = Stack::plain(&Sim::start()?)?;
    let (operator, system, account) =
        (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account());
    let limits =
        json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "mem_storage": -1, "disk_storage": -1});
    let config = format!(
        "max_control_line: 32768\noperator: {:?}\nsystem_account: {system_key}\nresolver: MEMORY\nresolver_preload: {{ {system_key}: {:?}, {}: {:?} }}",
        jwt(&operator, &operator, json!({"type": "operator", "version": 2})),
        jwt(&operator, &system, json!({"type": "account", "version": 2})),
        account.public_key(),
        jwt(&operator, &account, json!({"type": "account", "version": 2, "limits": limits})),
        system_key = system.public_key(),
    );
    let granted = stack.run("permissions --out json").await?.ok().json();
    for name in ["coordinator", "reader"] {
        let (user, may) = (KeyPair::new_user(), &granted[name]);
        let claims = json!({"type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1,
                            "pub": may["publish"], "sub": may["subscribe"]});
        let block = |kind, text| format!("-----BEGIN {kind}-----\n{text}\n------END {kind}------\n");
        let creds =
            block("NATS USER JWT", jwt(&account, &user, claims)) + &block("USER NKEY SEED", user.seed()?);
        stack.write(&format!("{name}.creds"), &creds)?;
    }
    stack.use_bus(Nats::configured(1, &config).await?);

    stack.run("jobs").await?.fails_with(&["could not join the bus"]);
    stack.set_env("NATS_CREDS", "coordinator.creds");
    let _coordinator = stack.serve(&["coordinator"]).await?;
    stack.set_env("NATS_CREDS", "reader.creds");
    stack.run("jobs").await?.ok();
    stack.spawn(&["retry", "web1"])?.says("Permissions Violation").await
}
