//! The cluster that `deploy/helm/cluster` runs.

use std::path::Path;
use std::{collections::BTreeSet, fs, net::SocketAddr, process::Command};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};

use super::{deploy, run};

pub fn kubectl(line: &str) -> Result<String> {
    run(Command::new("kubectl").args(line.split(' ')))
}

pub fn load_into_node(image: &str) -> Result<()> {
    run(Command::new("sh").args(["-c", r#"docker save "$0" | ctr images import -"#, image])).map(drop)
}

/// Returns once every pod is ready and no old one is left.
pub fn release(values: &Value) -> Result<()> {
    install(&deploy("helm/natron"), values, &["--wait"])
}

pub fn install(chart: &Path, values: &Value, flags: &[&str]) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, values.to_string())?;
    let mut helm = Command::new("helm");
    helm.args(["upgrade", "--install", "--timeout=8m", "--values"]).arg(file.path()).args(flags);
    run(helm.arg("natron").arg(chart)).map(drop)
}

pub fn pod_ids() -> Result<BTreeSet<String>> {
    Ok(kubectl("get pods --output jsonpath={.items[*].metadata.uid}")?.split(' ').map(Into::into).collect())
}

pub fn bus_url(user: &str) -> Result<String> {
    Ok(format!("nats://{user}:{}@{}:4222", secret("natron-secrets", user)?, address_of("natron-nats")?))
}

/// A pod has a loopback of its own, so what listens on ours is offered to it on the node's address.
pub async fn offer_to_pods(target: String) -> Result<SocketAddr> {
    let node = std::env::var("NODE_IP").context("this test runs under deploy/helm/cluster")?;
    let listener = TcpListener::bind((node, 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((mut pod, _)) = listener.accept().await {
            let target = target.clone();
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut pod, &mut TcpStream::connect(target).await?).await
            });
        }
    });
    Ok(address)
}

pub struct PodsOnFailure;

impl Drop for PodsOnFailure {
    fn drop(&mut self) {
        let logs = "logs --prefix --tail 15 --selector app.kubernetes.io/name=natron";
        for line in ["get pods", "get events", logs].into_iter().filter(|_| std::thread::panicking()) {
            eprintln!("{}", kubectl(line).unwrap_or_else(|error| error.to_string()));
        }
    }
}

/// For all later commands. Like the cluster's first, it enforces the restricted Pod Security level.
pub fn use_namespace(name: &str) -> Result<()> {
    if kubectl(&format!("get namespace {name}")).is_err() {
        kubectl(&format!("create namespace {name}"))?;
        kubectl(&format!("label namespace {name} pod-security.kubernetes.io/enforce=restricted"))?;
    }
    kubectl(&format!("config set-context --current --namespace {name}")).map(drop)
}

pub fn secret(name: &str, key: &str) -> Result<String> {
    let encoded =
        kubectl(&format!("get secret {name} --output jsonpath={{.data.{}}}", key.replace('.', r"\.")))?;
    Ok(String::from_utf8(BASE64_STANDARD.decode(encoded)?)?)
}

pub fn address_of(service: &str) -> Result<String> {
    kubectl(&format!("get service {service} --output jsonpath={{.spec.clusterIP}}"))
}
