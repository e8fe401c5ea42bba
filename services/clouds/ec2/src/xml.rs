//! EC2's replies as JSON, in the shape that salt-cloud gives them: every scalar is text, an empty element is
//! null, and a repeated element becomes a list.

use std::sync::{Arc, Mutex};

use aws_sdk_ec2::{
    config::{
        ConfigBag, Intercept, RuntimeComponents,
        interceptors::{AfterDeserializationInterceptorContextRef, BeforeTransmitInterceptorContextRef},
    },
    error::BoxError,
};
use natron_bus::lock;
use natron_schemas::{Code, Failure};
use quick_xml::{Reader, events::Event};
use serde_json::{Map, Value};

/// Far deeper than any reply of EC2.
const MAX_DEPTH: usize = 64;

pub struct Document {
    /// The children of the root element.
    pub fields: Value,
    /// Where the request went.
    pub url: String,
}

/// The members of a set such as `instancesSet`, whether it has none, one or many.
pub fn into_items(set: &mut Value) -> Vec<Value> {
    match set.get_mut("item").map(Value::take) {
        Some(Value::Array(many)) => many,
        one => one.into_iter().collect(),
    }
}

impl Document {
    pub fn items(&mut self, set: &str) -> Vec<Value> {
        self.fields.get_mut(set).map(into_items).unwrap_or_default()
    }
}

/// Keeps the URL and the reply of the last request that it saw.
#[derive(Debug, Clone, Default)]
pub struct Capture(Arc<Mutex<(String, Vec<u8>)>>);

impl Capture {
    pub fn document(&self) -> Result<Document, Failure> {
        let (url, body) = std::mem::take(&mut *lock(&self.0));
        let unreadable =
            |error| Failure::new(Code::CloudUnreachable, format!("the reply from {url} is not XML: {error}"));
        Ok(Document { fields: parse(&String::from_utf8_lossy(&body)).map_err(unreadable)?, url })
    }
}

impl Intercept for Capture {
    fn name(&self) -> &'static str {
        "Capture"
    }

    fn read_before_transmit(
        &self,
        context: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        lock(&self.0).0 = context.request().uri().into();
        Ok(())
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        lock(&self.0).1 = context.response().body().bytes().unwrap_or_default().into();
        Ok(())
    }
}

#[derive(Default)]
struct Element {
    children: Map<String, Value>,
    text: String,
}

impl Element {
    fn into_value(self) -> Value {
        match (self.children.is_empty(), self.text.is_empty()) {
            (false, _) => self.children.into(),
            (true, false) => self.text.into(),
            (true, true) => Value::Null,
        }
    }

    fn add(&mut self, name: &str, child: Value) {
        match self.children.get_mut(name) {
            Some(Value::Array(siblings)) => siblings.push(child),
            Some(first) => *first = vec![first.take(), child].into(),
            None => drop(self.children.insert(name.into(), child)),
        }
    }
}

fn parse(xml: &str) -> Result<Value, BoxError> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut current = Element::default();
    let mut parents = Vec::new();
    loop {
        match reader.read_event()? {
            Event::Start(_) if parents.len() == MAX_DEPTH => return Err("it is nested too deeply".into()),
            Event::Start(_) => parents.push(std::mem::take(&mut current)),
            Event::Text(text) => current.text.push_str(&text),
            Event::CData(text) => current.text.push_str(&text),
            Event::GeneralRef(reference) => current.text.push_str(&crate::elements::resolve(&reference)?),
            Event::End(end) => {
                let child = std::mem::replace(&mut current, parents.pop().ok_or("a stray end tag")?);
                if parents.is_empty() {
                    return Ok(child.children.into());
                }
                current.add(end.local_name().as_ref(), child.into_value());
            }
            Event::Eof => return Err("it ends early".into()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_set_is_an_object_for_one_member_and_a_list_for_several() {
        let xml = "<?xml version='1.0'?>\n<R xmlns='x'>\n <one><item><k>a &amp; b&#33;</k></item></one>\n <none/>\
                   <two><item><k>1</k></item><item><k/></item></two></R>";
        let expected = json!({"one": {"item": {"k": "a & b!"}}, "none": null, "two": {"item": [{"k": "1"}, {"k": null}]}});
        assert_eq!(parse(xml).unwrap(), expected);
    }

    #[test]
    fn a_broken_reply_is_an_error() {
        assert!(parse("<R><a>1</a>").is_err());
        assert!(parse(&"<a>".repeat(100_000)).is_err());
    }
}
