//! The contract as JSON Schema and AsyncAPI, generated from the types.

use schemars::generate::{SchemaGenerator, SchemaSettings};
use serde_json::json;

use crate::{
    internal::{bridge, cloud, deploy, fact, firing, fleets, gateway, inventory},
    prelude::*,
    query::Reply,
};

/// A subject with what is sent on it and, for a call, what comes back.
struct Channel {
    name: &'static str,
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
        self.channels.push(Channel { name, address: address.into(), body, reply: None });
    }

    fn call<T: Call<Reply: JsonSchema> + JsonSchema>(
        &mut self,
        name: &'static str,
        address: impl Into<String>,
    ) {
        let body = self.generator.subschema_for::<T>().to_value();
        let reply = Some(self.generator.subschema_for::<Reply<T::Reply>>().to_value());
        self.channels.push(Channel { name, address: address.into(), body, reply });
    }

    fn new(definitions_path: &'static str) -> Self {
        let settings =
            SchemaSettings::draft07().with(|settings| settings.definitions_path = definitions_path.into());
        let mut catalog = Self { generator: settings.into_generator(), channels: Vec::new() };
        catalog.add_public();
        catalog.add_internal();
        catalog.add_stored_and_sealed_values();
        catalog
    }

    fn add_public(&mut self) {
        let request = |kind| format!("{}.{kind}", subject::REQUEST);
        self.stored::<request::Provision>("provision", request("provision"));
        self.stored::<request::Destroy>("destroy", request("destroy"));
        self.stored::<request::DestroyInOrder>("destroyInOrder", request("destroy-in-order"));
        self.stored::<request::ApplyMap>("applyMap", request("apply-map"));
        self.stored::<request::Replace>("replace", request("replace"));
        self.stored::<request::Release>("release", request("release"));
        self.stored::<request::Amend>("amend", request("amend"));
        self.stored::<fleet::FleetRequest>("fleet", request("fleet"));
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
        self.stored::<event::DeadLetter>("deadLetter", format!("{}.{{consumer}}", subject::DEAD_LETTER));
        self.call::<query::DetailedMachines>("queryMachines", subject::QUERY_MACHINES);
        self.call::<query::DetailedJobs>("queryJobs", subject::QUERY_JOBS);
        self.call::<query::DetailedPlan>("queryPlan", subject::QUERY_PLAN);
        self.call::<fleet::Fleets>("queryFleets", fleet::QUERY_FLEETS);
        self.call::<fleet::FleetPlan>("queryFleetPlan", fleet::QUERY_FLEET_PLAN);
        self.call::<query::Inspect>("queryInspect", subject::QUERY_INSPECT);
        self.call::<query::Explain>("queryExplain", subject::QUERY_EXPLAIN);
        self.call::<history::History>("queryHistory", history::QUERY_HISTORY);
        self.call::<access::CanI>("queryCanI", access::QUERY_CAN_I);
        self.call::<access::ManageTokens>("manageTokens", format!("{}.{{actor}}", access::TOKENS));
        self.call::<reactor::Rules>("queryRules", reactor::QUERY_RULES);
        self.call::<query::Config>("queryConfig", subject::QUERY_CONFIG);
        self.call::<reactor::Firings>("queryFirings", reactor::QUERY_FIRINGS);
        self.call::<reactor::Replay>("replayFiring", reactor::REPLAY);
        self.call::<query::SealingKey>("querySealingKey", subject::QUERY_SEALING_KEY);
    }

    fn add_internal(&mut self) {
        let partitions = |queue| format!("{}.{{partition}}", subject::queue(queue));
        let cloud = |verb| format!("natron.v1.call.{{driver}}.{verb}");
        self.stored::<fact::Fact>("fact", format!("{}.{{record}}", subject::FACT));
        self.stored::<fact::Fact>("workerFact", format!("{}.{{record}}.{{service}}", subject::FACT));
        self.stored::<fact::Enqueue>("board", subject::queue(subject::LAUNCH_QUEUE));
        self.stored::<inventory::LookUp>("lookUp", partitions(subject::INVENTORY_QUEUE));
        self.stored::<cloud::CloudCommand>("cloudCommand", partitions("{driver}"));
        self.stored::<deploy::RegistrarCommand>("registrarCommand", subject::queue(subject::REGISTRAR_QUEUE));
        self.stored::<bridge::RemoveKey>("removeKey", subject::queue(subject::BRIDGE_QUEUE));
        self.stored::<firing::RunFiring>("runFiring", subject::queue(firing::QUEUE));
        self.call::<resolve::Resolve>("resolve", subject::RESOLVE);
        self.call::<resolve::Sites>("sites", subject::SITES);
        self.call::<resolve::Domains>("domains", resolve::Domains::SUBJECT);
        self.call::<inventory::Locate>("locate", subject::LOCATE);
        self.call::<inventory::Survey>("survey", subject::SURVEY);
        self.call::<inventory::CheckNames>("checkNames", subject::CHECK_NAMES);
        self.call::<broker::Ask>("askBroker", "natron.v1.call.broker.{asker}");
        self.call::<cloud::Prepare>("prepare", cloud("prepare"));
        self.call::<cloud::Compare>("compare", cloud("compare"));
        self.call::<cloud::List>("list", cloud("list"));
        self.call::<cloud::Act>("act", cloud("act"));
        self.call::<cloud::Console>("console", cloud("console"));
        self.call::<bridge::AcceptKey>("acceptKey", subject::bridge_call("accept-key"));
        self.call::<bridge::DescribeMaster>("describeMaster", subject::bridge_call("describe"));
        self.call::<bridge::RunJob>("runSaltJob", subject::bridge_call("run"));
        self.call::<bridge::CheckMinions>("checkMinions", subject::bridge_call("check"));
        self.call::<bridge::Ping>("ping", subject::bridge_call("ping"));
        self.call::<bridge::ListKeys>("listKeys", subject::bridge_call("keys"));
        self.call::<bridge::PruneKeys>("pruneKeys", subject::bridge_call("prune"));
        self.call::<resolve::CompareDeclarations>(
            "compareDeclarations",
            resolve::CompareDeclarations::SUBJECT,
        );
        self.call::<resolve::Pin>("pin", resolve::Pin::SUBJECT);
        self.call::<fleets::ChangeFleet>("changeFleet", fleets::CHANGE);
        self.call::<fleets::ReviewFleet>("reviewFleet", fleets::REVIEW);
        self.call::<resolve::ExplainDeclaration>("explainDeclaration", resolve::ExplainDeclaration::SUBJECT);
        self.call::<gateway::Authenticate>("authenticate", gateway::AUTHENTICATE);
        self.call::<gateway::Session>("session", gateway::SESSION);
        self.call::<gateway::Recall>("recall", gateway::RECALL);
        self.stored::<fleets::Inquire>("inquire", subject::queue(fleets::QUEUE));
        self.call::<bridge::WatchJob>("watchSaltJob", subject::bridge_call("watch"));
    }

    fn add_stored_and_sealed_values(&mut self) {
        // Release 0.1.0 has these names for the parts of the detailed queries that it knows.
        self.generator.subschema_for::<(query::Plan, Reply<query::PlanPage>, Reply<query::MachinePage>)>();
        self.generator.subschema_for::<(query::Jobs, Reply<query::JobPage>)>();
        self.generator.subschema_for::<bridge::RelayRequest>();
        self.generator.subschema_for::<broker::Envelope>();
        self.generator.subschema_for::<broker::CloudCredentials>();
        self.generator.subschema_for::<broker::SdbValue>();
        self.generator.subschema_for::<cloud::LaunchSettings>();
        self.generator.subschema_for::<deploy::Deploy>();
    }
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
    let (mut channels, mut operations) = (Settings::new(), Settings::new());
    for Channel { name, address, body, reply } in &catalog.channels {
        let parameters: Settings = address
            .split('.')
            .filter_map(|token| Some((token.strip_prefix('{')?.strip_suffix('}')?.to_owned(), json!({}))))
            .collect();
        let messages = json!({*name: {"payload": body}});
        channels.insert(
            (*name).into(),
            json!({"address": address, "parameters": parameters, "messages": messages}),
        );
        let mut operation = json!({"action": "receive", "channel": {"$ref": format!("#/channels/{name}")}});
        if let Some(reply) = reply {
            let name = format!("{name}Reply");
            operation["reply"] = json!({"channel": {"$ref": format!("#/channels/{name}")}});
            channels.insert(name.clone(), json!({"address": null, "messages": {name: {"payload": reply}}}));
        }
        operations.insert((*name).into(), operation);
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
