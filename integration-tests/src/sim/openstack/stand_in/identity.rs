//! Keystone.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Answer, Outcome, PROJECT, Request, StandIn, answer, refusal, text, unknown};

pub fn unauthorized() -> Answer {
    refusal(401, "Unauthorized", "The request you have made requires authentication.")
}

impl StandIn {
    pub(super) fn has_token(&mut self, token: Option<&str>) -> bool {
        self.find("tokens", token.unwrap_or_default()).is_ok()
    }

    pub(super) fn identity(&mut self, request: &Request) -> Outcome {
        let subject = request.header("x-subject-token").unwrap_or_default();
        match (request.method.as_str(), &request.segments()[..]) {
            ("POST", ["auth", "tokens"]) => self.issue(&request.body["auth"]),
            _ if !self.has_token(request.header("x-auth-token")) => Err(unauthorized()),
            ("HEAD", ["auth", "tokens"]) => self.find("tokens", subject).map(|_| answer(200, Value::Null)),
            ("DELETE", ["auth", "tokens"]) => {
                self.remove("tokens", subject).map(|_| answer(204, Value::Null))
            }
            ("POST", ["users", _, "application_credentials"]) => {
                let made = self.add("credentials", request.body["application_credential"].clone());
                Ok(answer(201, json!({"application_credential": made})))
            }
            _ => Err(unknown(request)),
        }
    }

    fn issue(&mut self, auth: &Value) -> Outcome {
        let (user, credential) =
            (&auth["identity"]["password"]["user"], &auth["identity"]["application_credential"]);
        let is_default = |domain: &Value| domain["id"] == "default" || domain["name"] == "Default";
        let project = &auth["scope"]["project"];
        let is_let_in = match self.find("credentials", text(&credential["id"])) {
            Ok(known) => known["secret"] == credential["secret"] && project.is_null(),
            Err(_) => {
                let is_ours = project["id"] == PROJECT
                    || (project["name"] == "natron" && is_default(&project["domain"]));
                user["password"] == format!("{}-password", text(&user["name"]))
                    && is_default(&user["domain"])
                    && is_ours
            }
        };
        if !is_let_in {
            return Err(unauthorized());
        }
        let volumes = format!("/v3/{PROJECT}");
        let paths = [
            ("identity", "/v3"),
            ("compute", "/v2.1"),
            ("network", ""),
            ("image", ""),
            ("volumev3", &volumes),
        ];
        let catalog = paths.map(|(kind, path)| {
            let url = format!("http://controller.test{path}");
            let endpoints = ["internal", "public"]
                .map(|it| json!({"interface": it, "region_id": "RegionOne", "url": url}));
            json!({"type": kind, "endpoints": endpoints})
        });
        let now = Timestamp::now();
        let token = json!({
            "project": {"id": PROJECT}, "user": {"id": PROJECT}, "catalog": catalog,
            "issued_at": now.to_string(), "expires_at": (now + SignedDuration::from_hours(1)).to_string(),
        });
        let id = text(&self.add("tokens", json!({}))["id"]).to_owned();
        Ok(Answer { token: Some(id), ..answer(201, json!({"token": token})) })
    }
}
