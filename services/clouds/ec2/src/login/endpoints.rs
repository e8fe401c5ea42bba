//! Where AWS's services are, and how long to wait for them.

use std::{collections::BTreeMap, time::Duration};

use aws_config::{
    default_provider::use_fips::use_fips_provider, provider_config::ProviderConfig, timeout::TimeoutConfig,
};
use aws_sdk_ec2::config::{
    Region,
    endpoint::{DefaultResolver, Params, ResolveEndpoint},
};
use natron_cloud::{
    login::{Login, variable},
    root_cause,
};
use natron_schemas::{Code, Failure};

pub fn timeouts() -> TimeoutConfig {
    let timeouts = TimeoutConfig::builder().connect_timeout(Duration::from_secs(3));
    timeouts.operation_attempt_timeout(Duration::from_secs(6)).build()
}

pub struct Endpoints {
    pub region: Region,
    /// As AWS_USE_FIPS_ENDPOINT or `use_fips_endpoint` in ~/.aws/config says.
    pub fips: bool,
    pub ec2: Option<String>,
    pub sts: Option<String>,
    pub others: BTreeMap<String, String>,
}

impl Endpoints {
    pub async fn new(login: &Login, region: &str) -> Result<Self, Failure> {
        let fips = use_fips_provider(&ProviderConfig::without_region()).await.unwrap_or(false);
        let [ec2, sts] = ["ec2", "sts"].map(|service| endpoint(service, login, region, variable));
        // Executors have none of this host's AWS settings, so they are given the URL.
        let ec2 = if ec2.is_none() && fips { Some(ec2_with_fips(region).await?) } else { ec2 };
        let other = |service: &str| Some((service.to_owned(), endpoint(service, login, region, variable)?));
        let others =
            ["autoscaling", "elasticloadbalancing", "route53", "sqs"].into_iter().filter_map(other).collect();
        Ok(Self { region: Region::new(region.to_owned()), fips, ec2, sts, others })
    }
}

async fn ec2_with_fips(region: &str) -> Result<String, Failure> {
    let none = |error: &(dyn std::error::Error + 'static)| {
        Failure::new(Code::BadConfig, format!("EC2 has no FIPS endpoint in {region}: {}", root_cause(error)))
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
    let id = match service {
        "autoscaling" => "auto_scaling",
        "elasticloadbalancing" => "elastic_load_balancing_v2",
        "route53" => "route_53",
        other => other,
    };
    // Route 53 has one endpoint for all regions.
    let host = if service == "route53" { service.to_owned() } else { format!("{service}.{region}") };
    own.map(|host| if host.contains("://") { host.to_owned() } else { format!("https://{host}") })
        .or_else(|| variable(&format!("AWS_ENDPOINT_URL_{}", id.to_uppercase())))
        .or_else(|| variable("AWS_ENDPOINT_URL"))
        .or_else(|| domain.map(|domain| format!("https://{host}.{domain}")))
}

#[cfg(test)]
mod tests {
    use natron_schemas::Secret;

    use super::*;

    fn endpoints(settings: &[(&'static str, &str)], variables: &[(&str, &str)]) -> [String; 2] {
        let login =
            Login(settings.iter().map(|(key, value)| (key.to_string(), Secret::new(*value))).collect());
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
        let all = ("AWS_ENDPOINT_URL", "http://all");
        let domain = ("service_url", "cloud.test");
        assert_eq!(endpoints(&[("service_url", "amazonaws.com")], &[]), ["", ""]);
        assert_eq!(endpoints(&[domain], &[]), ["https://ec2.r-1.cloud.test", "https://sts.r-1.cloud.test"]);
        assert_eq!(endpoints(&[domain], &[all]), ["http://all", "http://all"]);
        assert_eq!(
            endpoints(&[], &[all, ("AWS_ENDPOINT_URL_STS", "http://sts")]),
            ["http://all", "http://sts"]
        );
        let scaling = |name: &str| (name == "AWS_ENDPOINT_URL_AUTO_SCALING").then(|| "http://scaling".into());
        assert_eq!(
            endpoint("autoscaling", &Login(Default::default()), "r-1", scaling).unwrap(),
            "http://scaling"
        );
        assert_eq!(endpoints(&[("endpoint", "own:8/api")], &[all]), ["https://own:8/api", "http://all"]);
    }
}
