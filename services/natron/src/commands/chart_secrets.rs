//! `chart-secrets`, which the chart runs as a hook. A chart that is rendered away from its cluster cannot see the Secrets
//! that are there, and would make a new sealing key each time. So they are made in the cluster, and only where lacking.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, ensure};
use clap::Args;
use natron_schemas::Bytes;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use reqwest::{Certificate, StatusCode};
use serde_json::{Value, json};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Debug, Args)]
pub struct ChartSecrets {
    /// A Secret and the keys that get a random value, as NAME=KEY,KEY; may be repeated
    #[arg(long, value_name = "NAME=KEYS")]
    random: Vec<String>,
    /// A Secret for an authority, and its certificate for these names and addresses
    #[arg(long, value_name = "NAME=HOSTS")]
    tls: Option<String>,
}

type Data = BTreeMap<String, Bytes>;

impl ChartSecrets {
    pub async fn run(self) -> anyhow::Result<bool> {
        let cluster = Cluster::from_pod().context("this command runs in a pod")?;
        for (name, keys) in self.random.iter().filter_map(|argument| argument.split_once('=')) {
            let fill = |data: &mut Data| {
                for key in keys.split(',') {
                    // nats-server would read a leading digit as the start of a number.
                    let random = || Bytes(natron_client::new_token().expose().replace("natron_", "p").into());
                    data.entry(key.into()).or_insert_with(random);
                }
                Ok(())
            };
            cluster.keep(name, fill).await?;
        }
        if let Some((name, hosts)) = self.tls.as_ref().and_then(|argument| argument.split_once('=')) {
            cluster.keep(name, |data| certify(data, hosts)).await?;
        }
        Ok(true)
    }
}

/// The authority stays when the hosts change, since clients outside the cluster have a copy of it.
fn certify(data: &mut Data, hosts: &str) -> anyhow::Result<()> {
    let text = |key: &str| data.get(key).map(|value| String::from_utf8_lossy(&value.0).into_owned());
    if text("hosts").as_deref() == Some(hosts) {
        return Ok(());
    }
    let authority_key = text("ca.key").map_or_else(KeyPair::generate, |pem| KeyPair::from_pem(&pem))?;
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "Natron's bus");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority_certificate = authority.self_signed(&authority_key)?.pem();
    let mut server = CertificateParams::new(Vec::from_iter(hosts.split(',').map(String::from)))?;
    server.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    server.use_authority_key_identifier_extension = true;
    let server_key = KeyPair::generate()?;
    let files = [
        ("hosts", hosts.into()),
        ("ca.crt", text("ca.crt").unwrap_or(authority_certificate)),
        ("ca.key", authority_key.serialize_pem()),
        ("tls.crt", server.signed_by(&server_key, &Issuer::new(authority, authority_key))?.pem()),
        ("tls.key", server_key.serialize_pem()),
    ];
    data.extend(files.map(|(name, text): (_, String)| (name.to_owned(), Bytes(text.into()))));
    Ok(())
}

struct Cluster {
    http: reqwest::Client,
    secrets: String,
    token: String,
}

impl Cluster {
    fn from_pod() -> anyhow::Result<Self> {
        let file = |name| std::fs::read_to_string(Path::new(SERVICE_ACCOUNT).join(name));
        let host = std::env::var("KUBERNETES_SERVICE_HOST")?;
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let port = std::env::var("KUBERNETES_SERVICE_PORT")?;
        let authorities = Certificate::from_pem_bundle(file("ca.crt")?.as_bytes())?;
        Ok(Self {
            http: reqwest::Client::builder().no_proxy().tls_certs_only(authorities).build()?,
            secrets: format!("https://{host}:{port}/api/v1/namespaces/{}/secrets", file("namespace")?),
            token: file("token")?,
        })
    }

    /// The API refuses the write if another has come between, and the hook's Job then runs again.
    async fn keep(
        &self,
        name: &str,
        fill: impl FnOnce(&mut Data) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let url = format!("{}/{name}", self.secrets);
        let found = self.http.get(&url).bearer_auth(&self.token).send().await?;
        let (mut secret, write): (Value, _) = if found.status() == StatusCode::NOT_FOUND {
            (
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}),
                self.http.post(&self.secrets),
            )
        } else {
            (found.error_for_status()?.json().await?, self.http.put(&url))
        };
        let before = serde_json::from_value::<Option<Data>>(secret["data"].take())?.unwrap_or_default();
        let mut data = before.clone();
        fill(&mut data)?;
        if data != before {
            secret["data"] = json!(data);
            let status = write.bearer_auth(&self.token).json(&secret).send().await?.status();
            ensure!(status.is_success(), "the Secret {name} was not written: {status}");
            eprintln!("Wrote the Secret {name}");
        }
        Ok(())
    }
}
