//! Route 53: pages of 300 records, batches that are made whole or not at all, changes that take time to spread, and
//! five calls a second.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};

use super::{
    AwsError, Call, Core, Params, Sim,
    cloud::Cloud,
    error::Reply,
    server,
    xml::{Xml, xml},
};
use crate::query::Reply as Document;

const PAGE_SIZE: usize = 300;
const CALLS_PER_SECOND: usize = 5;

#[derive(Default)]
pub(super) struct Route53 {
    /// By name, which stands in for the id too.
    zones: BTreeMap<String, Records>,
    changes: Vec<Instant>,
    calls: Vec<Instant>,
}

/// Addresses and TTLs, by name and identifier. Only a multivalue answer has an identifier.
type Records = BTreeMap<(String, String), (String, String)>;

impl Sim {
    pub fn add_zone(&self, name: &str) {
        self.core.with(|cloud| cloud.route53.zones.insert(format!("{name}."), Records::new()));
    }

    /// As someone at the console would. With no address, all records of the name are removed.
    pub fn set_record(&self, zone: &str, name: &str, address: Option<&str>) {
        self.core.with(|cloud| {
            let records = cloud.route53.zones.entry(format!("{zone}.")).or_default();
            records.retain(|(own, _), _| own.trim_end_matches('.') != name);
            records.extend(
                address.map(|address| ((format!("{name}."), String::new()), (address.into(), "300".into()))),
            );
        });
    }

    /// Each name with an address, in all zones.
    pub fn records(&self) -> Vec<(String, String)> {
        let plain = |((name, _), (address, _)): (&(String, String), &(String, String))| {
            (name.trim_end_matches('.').into(), address.clone())
        };
        self.core.with(|cloud| cloud.route53.zones.values().flatten().map(plain).collect())
    }
}

pub(super) async fn serve(
    State(core): State<Arc<Core>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let mut params = Params(query.map(|(key, value)| (key.into(), value.into())).collect());
    let path = Vec::from_iter(uri.path().trim_end_matches('/').split('/').skip(2));
    let action = match (&path[..], method == Method::POST) {
        (["hostedzonesbyname"], _) => "ListHostedZonesByName",
        (["hostedzone", _, "rrset"], true) => "ChangeResourceRecordSets",
        (["hostedzone", _, "rrset"], false) => "ListResourceRecordSets",
        (["change", _], _) => "GetChange",
        _ => "Unknown",
    };
    params.0.extend(path.get(1).map(|id| ("Id".into(), (*id).to_owned())));
    let call = Call::new(server::scope(&headers).unwrap_or_default(), action, params);
    let perform = move |cloud: &mut Cloud, call: &Call, refusal: Option<AwsError>| {
        let behaviour = cloud.shared.behaviour.clone();
        cloud.route53.admit(behaviour.throttled)?;
        refusal.map_or_else(|| cloud.route53.perform(call, &body, behaviour.dns_delay), Err)
    };
    let respond = |call: &Call, reply: Reply| match reply {
        Ok(content) => xml! { &format!("{}Response", call.action) => content }.0.into_response(),
        Err(AwsError { status, code, message }) => {
            let error =
                xml! { "ErrorResponse" => xml! { "Error" => xml! { "Code" => code, "Message" => message } } };
            (StatusCode::from_u16(status).unwrap_or_default(), error.0).into_response()
        }
    };
    server::answer(core, call, perform, respond).await
}

impl Route53 {
    fn admit(&mut self, is_throttled: bool) -> Reply<()> {
        self.calls.retain(|time| time.elapsed() < Duration::from_secs(1));
        if is_throttled && self.calls.len() >= CALLS_PER_SECOND {
            return Err(AwsError::new("Throttling", "Rate exceeded"));
        }
        self.calls.push(Instant::now());
        Ok(())
    }

    fn perform(&mut self, Call { action, params, .. }: &Call, body: &str, delay: Duration) -> Reply {
        let id = params.get("Id").unwrap_or_default();
        let change = match action.as_str() {
            "ListHostedZonesByName" => {
                let from = params.text("dnsname").unwrap_or_default();
                let zone = |all: Xml, (name, _): (&String, _)| {
                    let id = format!("/hostedzone/{name}");
                    all.with("HostedZone", &xml! { "Id" => id, "Name" => name, "CallerReference" => name })
                };
                let zones = self.zones.range(from..).fold(Xml::default(), zone);
                return Ok(xml! { "HostedZones" => zones, "IsTruncated" => false, "MaxItems" => 100 });
            }
            "ListResourceRecordSets" => return Ok(list(self.zone(id)?, params)),
            "ChangeResourceRecordSets" => {
                *self.zone(id)? = changed(self.zone(id)?.clone(), body)?;
                self.changes.push(Instant::now());
                self.changes.len() - 1
            }
            "GetChange" => params.parsed("Id")?.unwrap_or(0),
            _ => return Err(AwsError::new("InvalidAction", action)),
        };
        let status = if self.changes.get(change).is_some_and(|made| made.elapsed() >= delay) {
            "INSYNC"
        } else {
            "PENDING"
        };
        let info = xml! { "Id" => format!("/change/{change}"), "Status" => status, "SubmittedAt" => jiff::Timestamp::now() };
        Ok(xml! { "ChangeInfo" => info })
    }

    fn zone(&mut self, id: &str) -> Reply<&mut Records> {
        self.zones
            .get_mut(id)
            .ok_or_else(|| AwsError::new("NoSuchHostedZone", format!("No hosted zone found with ID: {id}")))
    }
}

fn list(records: &Records, params: &Params) -> Xml {
    let from = (params.text("name").unwrap_or_default(), params.text("identifier").unwrap_or_default());
    let mut rest = records.range(from..);
    let mut sets = Xml::default();
    for ((name, identifier), (address, ttl)) in rest.by_ref().take(PAGE_SIZE) {
        let identifier = Some(identifier).filter(|it| !it.is_empty());
        let set = xml! {
            "Name" => name, "Type" => "A", "SetIdentifier" => identifier, "MultiValueAnswer" => identifier.map(|_| true), "TTL" => ttl,
            "ResourceRecords" => xml! { "ResourceRecord" => xml! { "Value" => address } },
        };
        sets = sets.with("ResourceRecordSet", &set);
    }
    let next = rest.next().map(|(key, _)| key);
    xml! {
        "ResourceRecordSets" => sets, "IsTruncated" => next.is_some(), "MaxItems" => PAGE_SIZE,
        "NextRecordName" => next.map(|(name, _)| name), "NextRecordType" => next.map(|_| "A"),
        "NextRecordIdentifier" => next.map(|(_, identifier)| identifier).filter(|it| !it.is_empty()),
    }
}

fn changed(mut records: Records, batch: &str) -> Reply<Records> {
    for change in batch.split("<Change>").skip(1).map(|text| Document(text.into())) {
        let field = |name| change.first(name).unwrap_or_default();
        let (key, value) = ((field("Name"), field("SetIdentifier")), (field("Value"), field("TTL")));
        let has_simple_record = records.contains_key(&(field("Name"), String::new()));
        match field("Action").as_str() {
            "DELETE" if records.get(&key) == Some(&value) => records.remove(&key),
            "UPSERT" if !has_simple_record => records.insert(key, value),
            action => {
                return Err(AwsError::new(
                    "InvalidChangeBatch",
                    format!("Tried to {action} resource record set {key:?}"),
                ));
            }
        };
    }
    Ok(records)
}
