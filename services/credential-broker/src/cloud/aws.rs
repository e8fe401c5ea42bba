//! AWS: a key, the workload's role or the SDK's chain, and then perhaps another role.

use std::time::{Duration, SystemTime};

use aws_config::{
    default_provider::credentials::DefaultCredentialsChain, ecs::EcsCredentialsProvider,
    imds::credentials::ImdsCredentialsProvider, retry::RetryConfig, timeout::TimeoutConfig,
};
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_sdk_sts::{
    Client,
    config::{BehaviorVersion, Region},
    error::ProvideErrorMetadata,
};
use natron_salt_config::file;
use natron_schemas::{Failure, Secret, Time, broker::CloudCredentials, code};

use super::{LASTING, Login, refusal};
use crate::{cache::Lease, root_cause, variable};

pub const SETTINGS: &[&str] = &["id", "key", "role_arn", "external_id", "endpoint", "service_url"];

const OWN_ROLE: &str = "use-instance-role-credentials";
const SESSION_NAME: &str = "natron";

pub async fn credentials(login: &Login, region: &str) -> Result<Lease<CloudCredentials>, Failure> {
    // It becomes part of a host name, and may come from a request.
    if region.is_empty() || !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(Failure::new(code::BAD_CONFIG, format!("{region:?} is not the name of a region")));
    }
    let sts = Sts::new(login, region);
    let mut credentials = match (login.get("id"), login.get("key")) {
        (Some(OWN_ROLE), _) | (_, Some(OWN_ROLE)) => own_role(&sts).await?,
        (Some(id), Some(key)) => Credentials::new(id, key, None, None, "provider"),
        (None, None) => default_chain(&sts.region).await?,
        _ => {
            return Err(Failure::new(
                code::BAD_CONFIG,
                "set both `id` and `key` in the provider, or neither",
            ));
        }
    };
    if let Some(role) = login.get("role_arn") {
        credentials = sts.assume(credentials, role, login.get("external_id")).await?;
    }
    let value = CloudCredentials {
        account: sts.account(credentials.clone()).await?,
        access_key: Secret::new(credentials.access_key_id()),
        secret: Secret::new(credentials.secret_access_key()),
        session_token: credentials.session_token().map(Secret::new),
        renew: Time::default(),
        endpoint: endpoint("ec2", login, region, variable),
    };
    // With a clock that runs ahead, they look expired on arrival; STS has just accepted them all the same.
    let left = |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or(Duration::from_secs(60));
    Ok(Lease::expiring(value, credentials.expiry().map_or(LASTING, left)))
}

/// Whether STS refuses temporary credentials before their time. When it does not answer at once, they stand.
pub async fn session_has_ended(login: &Login, region: &str, held: &CloudCredentials) -> bool {
    let Some(token) = &held.session_token else { return false };
    let (id, secret, token) = (held.access_key.expose(), held.secret.expose(), token.expose().to_owned());
    let client =
        Sts::new(login, region).client(Some(Credentials::new(id, secret, Some(token), None, "held")));
    let reply = tokio::time::timeout(Duration::from_secs(2), client.get_caller_identity().send()).await;
    matches!(reply, Ok(Err(error)) if matches!(error.code(), Some("ExpiredToken" | "InvalidClientTokenId")))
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

/// A source that is set up but fails is an error: falling back to the node's role would act as someone else.
async fn own_role(sts: &Sts) -> Result<Credentials, Failure> {
    if let (Some(token_file), Some(role)) =
        (variable("AWS_WEB_IDENTITY_TOKEN_FILE"), variable("AWS_ROLE_ARN"))
    {
        let token = file::read_text(token_file.as_ref()).map_err(crate::unreadable)?;
        return sts.assume_with_web_identity(&role, token.trim()).await;
    }
    let container = ["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"];
    if container.into_iter().any(|name| variable(name).is_some()) {
        return EcsCredentialsProvider::builder().build().provide_credentials().await.map_err(|error| {
            refusal(format!(
                "the container's role gave none: {}; check the task's or pod's role",
                root_cause(&error)
            ))
        });
    }
    ImdsCredentialsProvider::builder().build().provide_credentials().await.map_err(|error| {
        refusal(format!(
            "it says {OWN_ROLE}, but instance metadata gave no role: {}; attach a role to this host (a container \
             needs a hop limit of 2), or remove `id` and `key` to use the AWS_* variables or ~/.aws",
            root_cause(&error)
        ))
    })
}

async fn default_chain(region: &Region) -> Result<Credentials, Failure> {
    let chain = DefaultCredentialsChain::builder().region(region.clone()).build().await;
    chain.provide_credentials().await.map_err(|error| {
        // A parser's complaint about ~/.aws can go on to quote the file.
        let cause = root_cause(&error);
        refusal(format!(
            "it has no `id`, and AWS's default chain gave none: {}; set `id` and `key` in the provider, or \
             AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            cause.lines().next().unwrap_or_default()
        ))
    })
}

/// STS in the machine's own region, since tokens of the global one are not valid everywhere.
struct Sts {
    region: Region,
    endpoint: Option<String>,
}

impl Sts {
    fn new(login: &Login, region: &str) -> Self {
        Self { region: Region::new(region.to_owned()), endpoint: endpoint("sts", login, region, variable) }
    }

    fn client(&self, credentials: Option<Credentials>) -> Client {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(3))
            .operation_attempt_timeout(Duration::from_secs(6));
        let mut config = aws_sdk_sts::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(self.region.clone())
            .use_fips(variable("AWS_USE_FIPS_ENDPOINT").is_some_and(|flag| flag.eq_ignore_ascii_case("true")))
            .retry_config(RetryConfig::standard().with_initial_backoff(Duration::from_millis(200)))
            .timeout_config(timeouts.build());
        config.set_endpoint_url(self.endpoint.clone());
        match credentials {
            Some(credentials) => Client::from_conf(config.credentials_provider(credentials).build()),
            None => Client::from_conf(config.build()),
        }
    }

    async fn account(&self, credentials: Credentials) -> Result<String, Failure> {
        let identity = self.client(Some(credentials)).get_caller_identity().send().await;
        let identity = identity.map_err(|error| explain("tell the account", &error))?;
        identity.account.ok_or_else(|| refusal("STS named no account"))
    }

    async fn assume(
        &self,
        credentials: Credentials,
        role: &str,
        external_id: Option<&str>,
    ) -> Result<Credentials, Failure> {
        let call =
            self.client(Some(credentials)).assume_role().role_arn(role).role_session_name(SESSION_NAME);
        let reply = call.set_external_id(external_id.map(Into::into)).send().await;
        session(reply.map_err(|error| explain(&format!("assume {role}"), &error))?.credentials)
    }

    async fn assume_with_web_identity(&self, role: &str, token: &str) -> Result<Credentials, Failure> {
        let name = variable("AWS_ROLE_SESSION_NAME").unwrap_or_else(|| SESSION_NAME.into());
        let call = self.client(None).assume_role_with_web_identity().role_arn(role).role_session_name(name);
        let reply = call.web_identity_token(token).send().await;
        session(
            reply.map_err(|error| explain(&format!("assume {role} by web identity"), &error))?.credentials,
        )
    }
}

fn session(granted: Option<aws_sdk_sts::types::Credentials>) -> Result<Credentials, Failure> {
    let granted = granted.ok_or_else(|| refusal("STS sent no credentials"))?;
    let (token, expiry) = (Some(granted.session_token), granted.expiration.try_into().ok());
    Ok(Credentials::new(granted.access_key_id, granted.secret_access_key, token, expiry, "sts"))
}

fn explain(doing: &str, error: &(impl ProvideErrorMetadata + std::error::Error + 'static)) -> Failure {
    let Some(code) = error.code() else {
        return refusal(format!(
            "could not reach STS to {doing}: {}; check the region and the network, or set AWS_ENDPOINT_URL_STS",
            root_cause(error)
        ));
    };
    let remedy = match code {
        "InvalidClientTokenId" | "AuthFailure" => {
            "check that the key is active, and that the region is enabled for its account"
        }
        "SignatureDoesNotMatch" | "IncompleteSignature" => "check `id`, `key` and this host's clock",
        "ExpiredToken" | "RequestExpired" => "renew the session, and check this host's clock",
        "AccessDenied" => {
            "check the role's trust policy, `external_id`, and the caller's right to sts:AssumeRole"
        }
        "ValidationError" => "check `role_arn` and `external_id`",
        "RegionDisabledException" => "activate STS for this region in the account's IAM settings",
        _ => "try again later",
    };
    // Other messages can quote the request, session token included.
    let detail = error.message().filter(|_| code == "AccessDenied").map(|message| format!(" ({message})"));
    refusal(format!("STS refused to {doing}: {code}{}; {remedy}", detail.unwrap_or_default()))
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
