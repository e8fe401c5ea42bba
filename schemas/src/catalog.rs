//! The contract as JSON Schema and AsyncAPI, generated from the types.

use schemars::generate::{SchemaGenerator, SchemaSettings};
use serde_json::json;

use crate::{
    internal::{bridge, broker, cloud, deploy, fact, firing, fleets, inventory},
    prelude::*,
};

/// A subject with what is sent on it and, for a call, what comes back.
struct Channel {
    name: String,
    address: String,
    body: Value,
    reply: Option<Value>,
}

struct Catalog {
    generator: SchemaGenerator,
    channels: Vec<Channel>,
}

impl Catalog {
    fn stored<T: JsonSchema>(&mut self, name: &'static str, address: impl Into<String>) {
        let body = self.generator.subschema_for::<T>().to_value();
        self.channels.push(Channel { name: name.into(), address: address.into(), body, reply: None });
    }

    fn add_calls(&mut self) {
        for route in calls::ALL {
            let [body, reply] = (route.schemas)(&mut self.generator).map(schemars::Schema::to_value);
            let name = channel_name(route.subject);
            self.channels.push(Channel { name, address: route.subject.into(), body, reply: Some(reply) });
        }
    }

    fn new(definitions_path: &'static str) -> Self {
        let settings =
            SchemaSettings::draft07().with(|settings| settings.definitions_path = definitions_path.into());
        let mut catalog = Self { generator: settings.into_generator(), channels: Vec::new() };
        catalog.add_public();
        catalog.add_internal();
        catalog.add_calls();
        catalog.add_stored_and_sealed_values();
        catalog
    }

    fn add_public(&mut self) {
        let request = |kind| format!("{}.{kind}", subject::REQUEST);
        self.stored::<request::Provision>("provision", request("provision"));
        self.stored::<request::Destroy>("destroy", request("destroy"));
        self.stored::<request::Destroy>("destroyInOrder", request("destroy-in-order"));
        self.stored::<request::Apply>("applyMap", request("apply-map"));
        self.stored::<request::Replace>("replace", request("replace"));
        self.stored::<request::Release>("release", request("release"));
        self.stored::<request::Forget>("forget", request("forget"));
        self.stored::<request::Amend>("amend", request("amend"));
        self.stored::<fleet::FleetRequest>("fleet", request("fleet"));
        self.stored::<crate::images::Bake>("bake", request("bake"));
        self.stored::<request::Apply>("apply", request("apply"));
        self.stored::<request::Retry>("retry", request("retry"));
        self.stored::<request::Action>("action", request("action"));
        self.stored::<request::Cancel>("cancel", request("cancel"));
        self.stored::<request::Adopt>("adopt", request("adopt"));
        self.stored::<event::Event>("event", format!("{}.{{job}}.{{kind}}", subject::EVENT));
        self.stored::<crate::interruption::Interrupting>(
            "interrupting",
            format!("{}._system.interrupting", subject::EVENT),
        );
        self.stored::<event::LogEntry>("log", format!("{}.{{machine}}", subject::LOG));
        self.stored::<history::Entry>("history", format!("{}.{{name}}", subject::HISTORY));
        self.stored::<salt::SaltEvent>("saltEvent", format!("{}.{{tag}}", subject::SALT));
        self.stored::<crate::hook::HookEvent>("hook", format!("{}.{{name}}", subject::HOOK));
        self.stored::<event::DeadLetter>("deadLetter", format!("{}.{{consumer}}", subject::DEAD_LETTER));
    }

    fn add_internal(&mut self) {
        let partitions = |queue| format!("{}.{{partition}}", subject::queue(queue));
        self.stored::<fact::Fact>("fact", format!("{}.{{record}}", subject::FACT));
        self.stored::<fact::Fact>("workerFact", format!("{}.{{record}}.{{service}}", subject::FACT));
        self.stored::<inventory::LookUp>("lookUp", partitions(subject::INVENTORY_QUEUE));
        self.stored::<cloud::CloudCommand>("cloudCommand", partitions("{driver}"));
        self.stored::<deploy::RegistrarCommand>("registrarCommand", subject::queue(subject::REGISTRAR_QUEUE));
        self.stored::<bridge::KeyCommand>("keyCommand", subject::queue(subject::BRIDGE_QUEUE));
        self.stored::<firing::RunFiring>("runFiring", subject::queue(firing::QUEUE));
        self.stored::<fleets::Inquire>("inquire", subject::queue(fleets::QUEUE));
        self.stored::<fleets::MemberCommand>("memberCommand", subject::queue(fleets::MEMBER_QUEUE));
    }

    fn add_stored_and_sealed_values(&mut self) {
        self.generator.subschema_for::<bridge::RelayRequest>();
        self.generator.subschema_for::<broker::Envelope>();
        self.generator.subschema_for::<broker::CloudCredentials>();
        self.generator.subschema_for::<broker::SdbValue>();
        self.generator.subschema_for::<cloud::LaunchSettings>();
        self.generator.subschema_for::<deploy::Deploy>();
    }
}

/// `natron.v1.query.fleet-plan` is `queryFleetPlan`.
fn channel_name(subject: &str) -> String {
    let mut words = subject.split(['.', '-']).skip(2).filter(|word| !word.starts_with('{'));
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |name, word| name + &word[..1].to_uppercase() + &word[1..])
}

/// Every type, under `definitions`.
pub fn json_schema() -> Value {
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Natron's messages",
        "definitions": Catalog::new("/definitions").generator.take_definitions(true),
    })
}

/// Every subject, as the service that listens on it sees it.
pub fn asyncapi() -> Value {
    let mut catalog = Catalog::new("/components/schemas");
    let mut channels = Settings::new();
    let mut operations = Settings::new();
    for Channel { name, address, body, reply } in &catalog.channels {
        let parameters: Settings = address
            .split('.')
            .filter_map(|token| Some((token.strip_prefix('{')?.strip_suffix('}')?.to_owned(), json!({}))))
            .collect();
        let messages = json!({name: {"payload": body}});
        channels.insert(
            name.clone(),
            json!({"address": address, "parameters": parameters, "messages": messages}),
        );
        let mut operation = json!({"action": "receive", "channel": {"$ref": format!("#/channels/{name}")}});
        if let Some(reply) = reply {
            let name = format!("{name}Reply");
            operation["reply"] = json!({"channel": {"$ref": format!("#/channels/{name}")}});
            channels.insert(name.clone(), json!({"address": null, "messages": {name: {"payload": reply}}}));
        }
        operations.insert(name.clone(), operation);
    }
    json!({
        "asyncapi": "3.0.0",
        "info": {"title": "Natron", "version": "1"},
        "defaultContentType": "application/msgpack",
        "channels": channels,
        "operations": operations,
        "components": {"schemas": catalog.generator.take_definitions(true)},
    })
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    #[test]
    fn generated_files_match_the_types() {
        for (name, document) in [("schema.json", super::json_schema()), ("asyncapi.json", super::asyncapi())]
        {
            let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("generated").join(name);
            let expected = format!("{document:#}\n");
            if std::env::var_os("NATRON_REGENERATE").is_some() {
                fs::write(&path, &expected).unwrap();
            }
            assert!(fs::read_to_string(&path).unwrap() == expected, "{name} has drifted: run `make schemas`");
        }
    }
}
