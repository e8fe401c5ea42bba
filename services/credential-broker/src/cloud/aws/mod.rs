//! AWS: a key, the workload's role or the SDK's chain, and then perhaps another role.

mod account;
mod sources;
mod sts;

use std::time::{Duration, SystemTime};

use aws_config::{
    default_provider::use_fips::use_fips_provider, provider_config::ProviderConfig, timeout::TimeoutConfig,
};
use aws_credential_types::Credentials;
use aws_sdk_ec2::config::{
    Region,
    endpoint::{DefaultResolver, Params, ResolveEndpoint},
};
use natron_schemas::{Failure, Secret, Time, broker::CloudCredentials, code};

use self::sts::Sts;
use super::{LASTING, Login};
use crate::{cache::Lease, root_cause, variable};

pub const SETTINGS: &[&str] = &["id", "key", "role_arn", "external_id", "endpoint", "service_url"];

const OWN_ROLE: &str = "use-instance-role-credentials";

pub async fn credentials(login: &Login, region: &str) -> Result<Lease<CloudCredentials>, Failure> {
    // It becomes part of a host name, and may come from a request.
    if region.is_empty() || !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(Failure::new(code::BAD_CONFIG, format!("{region:?} is not the name of a region")));
    }
    let endpoints = Endpoints::new(login, region).await?;
    let mut credentials = match (login.get("id"), login.get("key")) {
        (Some(OWN_ROLE), _) | (_, Some(OWN_ROLE)) => sources::own_role(&endpoints).await?,
        (Some(id), Some(key)) => Credentials::new(id, key, None, None, "provider"),
        (None, None) => sources::default_chain(&endpoints).await?,
        _ => {
            return Err(Failure::new(
                code::BAD_CONFIG,
                "set both `id` and `key` in the provider, or neither",
            ));
        }
    };
    if let Some(role) = login.get("role_arn") {
        credentials = Sts(&endpoints).assume(credentials, role, login.get("external_id")).await?;
    }
    let value = CloudCredentials {
        account: account::find(&endpoints, &credentials).await?,
        access_key: Secret::new(credentials.access_key_id()),
        secret: Secret::new(credentials.secret_access_key()),
        session_token: credentials.session_token().map(Secret::new),
        renew: Time::default(),
        endpoint: endpoints.ec2,
        image_owners: Vec::new(),
    };
    // With a clock that runs ahead, they look expired on arrival; STS has just accepted them all the same.
    let left = |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or(Duration::from_secs(60));
    Ok(Lease::expiring(value, credentials.expiry().map_or(LASTING, left)))
}

/// Whether STS refuses temporary credentials before their time.
pub async fn session_has_ended(login: &Login, region: &str, held: &CloudCredentials) -> bool {
    let Some(token) = &held.session_token else { return false };
    let (id, secret, token) = (held.access_key.expose(), held.secret.expose(), token.expose().to_owned());
    let Ok(endpoints) = Endpoints::new(login, region).await else { return false };
    Sts(&endpoints).has_ended(Credentials::new(id, secret, Some(token), None, "held")).await
}

fn is_account(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn timeouts() -> TimeoutConfig {
    let timeouts = TimeoutConfig::builder().connect_timeout(Duration::from_secs(3));
    timeouts.operation_attempt_timeout(Duration::from_secs(6)).build()
}

struct Endpoints {
    region: Region,
    /// As AWS_USE_FIPS_ENDPOINT or `use_fips_endpoint` in ~/.aws/config says.
    fips: bool,
    ec2: Option<String>,
    sts: Option<String>,
}

impl Endpoints {
    async fn new(login: &Login, region: &str) -> Result<Self, Failure> {
        let fips = use_fips_provider(&ProviderConfig::without_region()).await.unwrap_or(false);
        let [ec2, sts] = ["ec2", "sts"].map(|service| endpoint(service, login, region, variable));
        // Executors have none of this host's AWS settings, so they are given the URL.
        let ec2 = if ec2.is_none() && fips { Some(ec2_with_fips(region).await?) } else { ec2 };
        Ok(Self { region: Region::new(region.to_owned()), fips, ec2, sts })
    }
}

async fn ec2_with_fips(region: &str) -> Result<String, Failure> {
    let none = |error: &(dyn std::error::Error + 'static)| {
        Failure::new(code::BAD_CONFIG, format!("EC2 has no FIPS endpoint in {region}: {}", root_cause(error)))
    };
    let params = Params::builder().region(region).use_fips(true).build().map_err(|error| none(&error))?;
    let found = DefaultResolver::new().resolve_endpoint(&params).await.map_err(|error| none(&*error))?;
    Ok(found.url().into())
}

/// None leaves the choice to the SDK, which knows every partition.
fn endpoint(
    service: &str,
    login: &Login,
    region: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<String> {
    let own = login.get("endpoint").filter(|_| service == "ec2");
    let domain = login.get("service_url").filter(|domain| *domain != "amazonaws.com");
    own.map(|host| if host.contains("://") { host.to_owned() } else { format!("https://{host}") })
        .or_else(|| variable(&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase())))
        .or_else(|| variable("AWS_ENDPOINT_URL"))
        .or_else(|| domain.map(|domain| format!("https://{service}.{region}.{domain}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoints(settings: &[(&'static str, &str)], variables: &[(&str, &str)]) -> [String; 2] {
        let login = Login(settings.iter().map(|(key, value)| (*key, Secret::new(*value))).collect());
        let variable =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, url)| url.to_string());
        ["ec2", "sts"].map(|service| endpoint(service, &login, "r-1", variable).unwrap_or_default())
    }

    #[tokio::test]
    async fn fips_endpoints_follow_the_partition() {
        assert_eq!(ec2_with_fips("us-east-1").await.unwrap(), "https://ec2-fips.us-east-1.amazonaws.com");
        assert_eq!(ec2_with_fips("us-gov-west-1").await.unwrap(), "https://ec2.us-gov-west-1.amazonaws.com");
    }

    #[test]
    fn the_most_specific_endpoint_wins() {
        let (all, domain) = (("AWS_ENDPOINT_URL", "http://all"), ("service_url", "cloud.test"));
        assert_eq!(endpoints(&[("service_url", "amazonaws.com")], &[]), ["", ""]);
        assert_eq!(endpoints(&[domain], &[]), ["https://ec2.r-1.cloud.test", "https://sts.r-1.cloud.test"]);
        assert_eq!(endpoints(&[domain], &[all]), ["http://all", "http://all"]);
        assert_eq!(
            endpoints(&[], &[all, ("AWS_ENDPOINT_URL_STS", "http://sts")]),
            ["http://all", "http://sts"]
        );
        assert_eq!(endpoints(&[("endpoint", "own:8/api")], &[all]), ["https://own:8/api", "http://all"]);
    }
}
