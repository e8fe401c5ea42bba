//! All that the console can change. Each change shows its plan, and then sends the very request that was planned.

use axum::{
    body::Body,
    http::HeaderMap,
    response::{IntoResponse, Redirect},
};
use natron_client::new_job_id;
use natron_schemas::{
    Failure, MachineName,
    access::Intent,
    codec,
    fleet::{FleetChange, FleetPlan, FleetRequest, RollAction},
    query::Config,
    request::{self, Cancel, Destroy, Provision, Retry, Submission},
};
use serde_json::{Value, json};

use super::{
    jobs,
    render::Page,
    visitor::{Fields, Visitor},
};
use crate::{api::requests, caller::Caller, error::bad_request};

pub async fn new(visitor: Visitor) -> Page {
    let context =
        async { Ok(json!({"profiles": Vec::from_iter(visitor.caller.read(Config {}).await?.profiles)})) };
    visitor.show("new", context).await
}

pub async fn plan(visitor: Visitor) -> Page {
    let context = async {
        let mut request = request_in(&visitor.query)?;
        let mut context = describe(&visitor.caller, &mut request).await?;
        context["request"] = json!(request).to_string().into();
        Ok(context)
    };
    visitor.show("plan", context).await
}

fn request_in(query: &Fields) -> Result<Submission, Failure> {
    let picked = query.0.iter().filter(|(key, _)| key == "name").map(|(_, name)| name.as_str());
    let typed = query.get("names").split(|letter: char| letter == ',' || letter.is_whitespace());
    let names: Vec<MachineName> =
        picked.chain(typed).filter(|name| !name.is_empty()).map(Into::into).collect();
    let job = new_job_id()?;
    let fleet = |change| Submission::Fleet(FleetRequest::new(job.clone(), query.get("fleet").into(), change));
    Ok(match query.get("do") {
        "create" => {
            let profile = query.get("profile").into();
            Submission::Provision(Provision {
                job,
                profile,
                names,
                overrides: Default::default(),
                sealed_overrides: None,
                confirmed: None,
            })
        }
        "destroy" => Submission::Destroy(Destroy::new(job, names)),
        "retry" => Submission::Retry(Retry { job, names }),
        "cancel" => Submission::Cancel(Cancel { job: query.get("job").parse()? }),
        "scale" => {
            let count =
                query.get("count").parse().map_err(|_| bad_request("the count should be a whole number"))?;
            fleet(FleetChange::Scale(count))
        }
        action @ ("stop" | "start") => Submission::Action(request::Action {
            job,
            action: action.into(),
            names,
            provider: None,
            location: None,
            args: Default::default(),
            reply_key: None,
        }),
        "pause" => fleet(FleetChange::Pause),
        "resume" => fleet(FleetChange::Resume),
        "rollback" => fleet(query.get("to").parse().map_or(FleetChange::Rollback, FleetChange::RollbackTo)),
        "roll" => fleet(FleetChange::Roll(match (query.get("action"), query.get("state").trim()) {
            ("reboot", _) => RollAction::Reboot,
            ("replace", _) => RollAction::Replace,
            (_, "") => RollAction::Highstate,
            (_, state) => RollAction::State(state.into()),
        })),
        other => return Err(bad_request(format!("the console cannot {other:?}"))),
    })
}

/// Holds the request to the plan that it describes, where its kind allows that.
async fn describe(caller: &Caller, request: &mut Submission) -> Result<Value, Failure> {
    let client = &caller.client;
    let mut context = match &*request {
        Submission::Cancel(cancel) => {
            let job = jobs::find(caller, cancel.job.as_str()).await?;
            json!({"has_work": job.finished.is_none(), "outcome": job.counts.to_string(), "job": job})
        }
        Submission::Fleet(change) => {
            // A page that anyone can be linked to must run nothing on a member, not even with `test=True`.
            json!({"has_work": true, "fleet": caller.read(FleetPlan { request: change.clone(), test: false }).await?})
        }
        Submission::Action(action) => json!({"has_work": !action.names.is_empty(), "names": action.names}),
        _ => {
            let plan = caller.plan(request).await?;
            request.confirmed_mut().into_iter().for_each(|confirmed| *confirmed = Some(plan.digest.clone()));
            let work = plan.changes.iter().filter(|change| change.verb.is_work()).count();
            let refusal = plan.refusal.as_ref().map(Failure::to_string);
            return Ok(
                json!({"has_work": plan.has_work() && !plan.is_held_up(), "work": work, "refusal": refusal, "plan": plan}),
            );
        }
    };
    context["refusal"] = client.can_i(Intent::Request(request.clone().into())).await?.reason.into();
    Ok(context)
}

/// The request has its job id from the plan's page, so a second click starts no second job.
pub async fn run(visitor: Visitor, headers: HeaderMap, body: Body) -> Page {
    let form = visitor.form(&headers, body, request::MAX_BYTES).await?;
    let caller = &visitor.caller;
    let request = codec::decode::<Submission>(form.get("request").as_bytes())?;
    if let Submission::Cancel(_) = request {
        requests::cancel(caller, request.clone()).await?;
    } else {
        caller.client.submit(&request).await?;
        // The job's page shows a refusal too, and needs the job to exist.
        requests::refusal_of(caller, &request).await?;
    }
    Ok(Redirect::to(&format!("/jobs/{}", request.job())).into_response())
}
