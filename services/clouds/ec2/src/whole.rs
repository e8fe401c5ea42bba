//! Turns a reply that is not whole into no reply. The SDK reads a document that ends early as one that says less,
//! and does not read at all the reply to a call that returns nothing.

use aws_sdk_ec2::{
    config::{
        ConfigBag, Intercept, RuntimeComponents, interceptors::AfterDeserializationInterceptorContextRef,
    },
    error::BoxError,
};
use aws_smithy_runtime_api::client::orchestrator::Metadata;

use crate::{elements::Elements, instances_reply::InstancesReply};

#[derive(Debug)]
pub struct WholeReplies;

impl Intercept for WholeReplies {
    fn name(&self) -> &'static str {
        "WholeReplies"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let reply = context.response();
        let answered = config.load::<Metadata>().map(Metadata::name).filter(|_| reply.status().is_success());
        // That reader has been through the whole reply already.
        if answered.is_some() && config.load::<InstancesReply>().is_some() {
            return Ok(());
        }
        check(&String::from_utf8_lossy(reply.body().bytes().unwrap_or_default()), answered)
    }
}

/// The element whose absence would be read as "there are none".
fn essential(action: &str) -> Option<&'static str> {
    match action {
        "DescribeAddresses" => Some("addressesSet"),
        "DescribeInstances" => Some("reservationSet"),
        "RunInstances" | "TerminateInstances" => Some("instancesSet"),
        _ => None,
    }
}

/// `answered` is the action, unless the reply is a refusal.
fn check(xml: &str, answered: Option<&str>) -> Result<(), BoxError> {
    read_reply(xml, answered, |_, _| Ok(()))
}

/// Visits the children of the root.
pub fn read_reply(
    xml: &str,
    answered: Option<&str>,

    mut visit: impl FnMut(&mut Elements, &str) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    let (mut xml, root) = Elements::of(xml)?;
    let mut essential = answered.and_then(essential);
    if answered.is_some_and(|action| root.strip_suffix("Response") != Some(action)) {
        return Err("it is another document".into());
    }
    xml.children(|xml, name| {
        essential.take_if(|wanted| *wanted == name);
        visit(xml, name)
    })?;
    essential.map_or(Ok(()), |name| Err(format!("it has no {name}").into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "<?xml version='1.0'?>\n<DescribeInstancesResponse xmlns='x'><requestId>1</requestId>\
                           <reservationSet><item/></reservationSet><nextToken>n</nextToken></DescribeInstancesResponse>";
    const REFUSAL: &str =
        "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>";

    #[test]
    fn no_part_of_a_reply_passes_for_the_whole() {
        for (xml, answered) in [(LISTING, Some("DescribeInstances")), (REFUSAL, None)] {
            assert!(check(xml, answered).is_ok());
            assert_eq!((0..xml.len()).find(|length| check(&xml[..*length], answered).is_ok()), None);
        }
    }

    #[test]
    fn a_success_must_answer_the_question() {
        let problem = |xml, action| check(xml, Some(action)).unwrap_err().to_string();
        assert_eq!(problem(LISTING, "CreateTags"), "it is another document");
        assert_eq!(problem(REFUSAL, "CreateTags"), "it is another document");
        assert_eq!(problem("<DescribeAddressesResponse/>", "DescribeAddresses"), "it has no addressesSet");
    }
}
