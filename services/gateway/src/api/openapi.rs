//! The API's description, from the types that it reads and writes.

use std::sync::LazyLock;

use natron_client::results::{ErrorBody, FleetList, JobList, Logs, MachineList, Row};
use natron_schemas::{JobId, Settings, event::Event, request::Submission};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{MachineFilter, queries, requests::Accepted};

const REFUSALS: [(&str, &str); 8] = [
    ("400", "The request is wrong"),
    ("401", "The token is missing, unknown, revoked or expired"),
    ("403", "The access rules do not allow it"),
    ("404", "There is no such thing"),
    ("409", "The job id has been used for another request, or the confirmed plan has changed"),
    ("413", "The request is too large"),
    ("429", "Too many requests or open streams"),
    ("503", "A part of Natron does not answer"),
];

pub static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut description = Description { generator: settings.into_generator(), paths: Settings::new() };
    description.add_requests();
    description.add_listings();
    description.add_queries();
    description.add_hook();
    let error = description.schema::<ErrorBody>();
    let refusal = |(status, meaning): (&str, &str)| {
        (status.into(), json!({"description": meaning, "content": as_json(&error)}))
    };
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Natron", "version": "1"},
        "security": [{"token": []}],
        "paths": description.paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": REFUSALS.map(refusal).into_iter().collect::<Settings>(),
            "schemas": description.generator.take_definitions(true),
        },
    })
});

struct Description {
    generator: SchemaGenerator,
    paths: Settings,
}

impl Description {
    fn add_requests(&mut self) {
        let kinds = Submission::json_schema(&mut self.generator).to_value();
        let accepted = self.schema::<Accepted>();
        let kinds =
            kinds["oneOf"].as_array().into_iter().flatten().filter_map(|one| one["properties"].as_object());
        for (kind, reference) in kinds.flatten() {
            let name =
                reference["$ref"].as_str().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
            let mut body = self.generator.definitions().get(name).cloned().unwrap_or_default();
            if let Some(required) = body["required"].as_array_mut().filter(|_| kind != "cancel") {
                required.retain(|field| field != "job");
            }
            let summary = body["description"].as_str().unwrap_or_default().replace('\n', " ");
            let others = Submission::OTHER_NAMES.iter().filter(|(of, _)| of == kind).map(|(_, other)| *other);
            for name in [kind.as_str()].into_iter().chain(others) {
                let operation =
                    self.add("post", &format!("requests/{name}"), &summary, "202", as_json(&accepted));
                operation["description"] =
                    "The same `job` with the same body is the same job, so a repeat is safe.".into();
                operation["requestBody"] = json!({"required": true, "content": as_json(&body)});
            }
        }
    }

    fn add_listings(&mut self) {
        let in_path = |name: &str, schema: Value| json!({"name": name, "in": "path", "required": true, "schema": schema});
        let job = in_path("job", self.schema::<JobId>());
        self.add_get::<JobList>("jobs", "The jobs of the last seven days, newest first", json!([]));
        self.add_get::<JobList>("jobs/{job}", "One job", json!([job]));
        self.add_get::<FleetList>("fleets", "The fleets", json!([]));
        let name = in_path("name", json!({"type": "string", "minLength": 1}));
        self.add_get::<Row>("machines/{name}", "One machine", json!([name]));
        self.add_get::<Logs>(
            "machines/{name}/logs",
            "A machine's bootstrap and console output",
            json!([name]),
        );

        let filter = MachineFilter::json_schema(&mut self.generator).to_value();
        let fields = filter["properties"].as_object().into_iter().flatten();
        let fields = fields.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));
        self.add_get::<MachineList>("machines", "The machines of every account and region", fields.collect());

        self.schema::<Event>();
        let content = json!({"text/event-stream": {}});
        let events = self.add(
            "get",
            "jobs/{job}/events",
            "A job's events, from its start to `finished`",
            "200",
            content,
        );
        let resume =
            json!({"name": "Last-Event-ID", "in": "header", "schema": {"type": "integer", "minimum": 0}});
        events["parameters"] = json!([job, resume]);
        events["description"] =
            "The data of each is an `Event`. Those named `note` and `lost` hold a `Failure`: why the job \
                                 waits, or why it cannot be followed."
                .into();
    }

    fn add_hook(&mut self) {
        let stored = as_json(&self.schema::<super::hooks::StoredHook>());
        let hook =
            self.add("post", "hooks/{name}", "Give the reactor's rules the event hook/NAME", "202", stored);
        let name = json!({"type": "string", "pattern": "^[A-Za-z0-9._-]{1,64}$"});
        hook["parameters"] = json!([{"name": "name", "in": "path", "required": true, "schema": name}]);
        hook["requestBody"] = json!({"content": as_json(&json!({}))});
        hook["description"] = "It takes a token with the right `hook`, or `X-Hub-Signature-256`. A repeated \
            `Idempotency-Key` or `X-GitHub-Delivery` is the same event."
            .into();
    }

    fn add_queries(&mut self) {
        for (question, summary) in
            queries::ALL.iter().filter_map(|question| Some((question, question.summary?)))
        {
            let [body, answer] =
                (question.schemas)(&mut self.generator).map(|schema| as_json(&schema.to_value()));
            self.add("post", &format!("queries/{}", question.name), summary, "200", answer)["requestBody"] =
                json!({"content": body});
        }
    }

    fn add_get<T: JsonSchema>(&mut self, path: &str, summary: &str, parameters: Value) {
        let content = as_json(&self.schema::<T>());
        self.add("get", path, summary, "200", content)["parameters"] = parameters;
    }

    fn add(&mut self, method: &str, path: &str, summary: &str, status: &str, content: Value) -> &mut Value {
        let mut responses = json!({status: {"description": "Success", "content": content}});
        for (status, _) in REFUSALS {
            responses[status] = json!({"$ref": format!("#/components/responses/{status}")});
        }
        let id = path.replace(['{', '}'], "").replace('/', "-");
        let operation = json!({"operationId": id, "summary": summary, "responses": responses});
        &mut self.paths.entry(format!("/v1/{path}")).or_insert(json!({method: operation}))[method]
    }

    fn schema<T: JsonSchema>(&mut self) -> Value {
        self.generator.subschema_for::<T>().to_value()
    }
}

fn as_json(schema: &Value) -> Value {
    json!({"application/json": {"schema": schema}})
}
