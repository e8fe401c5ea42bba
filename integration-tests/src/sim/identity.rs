//! Who a caller is: access keys, STS, and the role credentials of instance metadata.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::error::{AwsError, Reply};
use super::xml::xml;
use super::{ACCOUNT, Params};

/// The role that instance metadata offers. It is in the default account.
pub(super) const INSTANCE_ROLE: &str = "natron-sim";

/// Every temporary secret key and session token starts with this, so that a test can search for leaks.
pub const TEMPORARY_SECRET: &str = "sim-temporary-secret";

#[derive(Default)]
pub(super) struct Identities {
    /// Accounts by access key. Any other lasting key belongs to the default account.
    pub accounts: HashMap<String, String>,
    pub revoked: HashSet<String>,
    /// The ExternalId that a role demands, by its ARN.
    pub external_ids: HashMap<String, String>,
    pub sessions: HashMap<String, Session>,
}

pub(super) struct Session {
    pub expires: Timestamp,
    access_key: String,
    secret: String,
    token: String,
    arn: String,
}

impl Identities {
    pub fn account(&self, access_key: &str) -> &str {
        self.accounts.get(access_key).map_or(ACCOUNT, String::as_str)
    }

    /// Signatures are not verified; session tokens and their expiry are.
    pub fn authenticate(&self, service: &str, access_key: &str, token: Option<&str>) -> Reply<()> {
        let (unknown, expired) = if service == "ec2" {
            ("AuthFailure", "RequestExpired")
        } else {
            ("InvalidClientTokenId", "ExpiredToken")
        };
        let session = self.sessions.get(access_key);
        if self.revoked.contains(access_key) || session.is_some_and(|session| token != Some(&session.token)) {
            return Err(AwsError::new(
                unknown,
                "AWS was not able to validate the provided access credentials",
            ));
        }
        if session.is_some_and(|session| session.expires <= Timestamp::now()) {
            return Err(AwsError::new(expired, "Request has expired."));
        }
        Ok(())
    }

    fn open_session(&mut self, account: &str, role: &str, name: &str, lifetime: Duration) -> &Session {
        let serial = self.sessions.len();
        let access_key = format!("ASIASIM{serial:013}");
        self.accounts.insert(access_key.clone(), account.into());
        self.sessions.entry(access_key.clone()).or_insert(Session {
            expires: Timestamp::now() + lifetime,
            access_key,
            secret: format!("{TEMPORARY_SECRET}-key-{serial}"),
            token: format!("{TEMPORARY_SECRET}-token-{serial}"),
            arn: format!("arn:aws:sts::{account}:assumed-role/{role}/{name}"),
        })
    }

    pub fn instance_role_credentials(&mut self, lifetime: Duration) -> Value {
        let session = self.open_session(ACCOUNT, INSTANCE_ROLE, "i-0123456789abcdef0", lifetime);
        json!({
            "Code": "Success",
            "LastUpdated": format!("{:.0}", Timestamp::now()),
            "Type": "AWS-HMAC",
            "AccessKeyId": session.access_key,
            "SecretAccessKey": session.secret,
            "Token": session.token,
            "Expiration": format!("{:.0}", session.expires),
        })
    }

    pub fn get_caller_identity(&self, access_key: &str) -> Reply {
        let account = self.account(access_key);
        let arn = self.sessions.get(access_key).map(|session| session.arn.clone());
        let arn = arn.unwrap_or_else(|| format!("arn:aws:iam::{account}:user/operator"));
        Ok(xml! { "Arn" => arn, "UserId" => access_key, "Account" => account })
    }

    pub fn assume_role(&mut self, params: &Params, longest: Duration) -> Reply {
        let invalid = |message: &str| AwsError::new("ValidationError", message);
        let (arn, name) = (params.required("RoleArn")?, params.required("RoleSessionName")?);
        let ["arn", _, "iam", "", account, role] = arn.split(':').collect::<Vec<_>>()[..] else {
            return Err(invalid("RoleArn is not the ARN of a role"));
        };
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_+=,.@-".contains(c);
        if !(2..=64).contains(&name.len()) || !name.chars().all(allowed) {
            return Err(invalid("RoleSessionName must match [\\w+=,.@-]{2,64}"));
        }
        let seconds = params.parsed("DurationSeconds")?.unwrap_or(3600);
        if !(900..=3600).contains(&seconds) {
            return Err(invalid("The requested DurationSeconds is outside what this role allows"));
        }
        if self.external_ids.get(arn).is_some_and(|wanted| params.get("ExternalId") != Some(wanted)) {
            return Err(AwsError::new(
                "AccessDenied",
                format!("Not authorized to perform sts:AssumeRole on {arn}"),
            ));
        }
        let role = role.trim_start_matches("role/");
        let session = self.open_session(account, role, name, longest.min(Duration::from_secs(seconds)));
        Ok(xml! {
            "Credentials" => xml! {
                "AccessKeyId" => session.access_key,
                "SecretAccessKey" => session.secret,
                "SessionToken" => session.token,
                "Expiration" => session.expires,
            },
            "AssumedRoleUser" => xml! { "AssumedRoleId" => format!("AROASIM:{name}"), "Arn" => session.arn },
        })
    }
}
