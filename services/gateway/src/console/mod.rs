//! The web console: pages rendered here, and a little script that keeps them up to date.

mod approvals;
mod changes;
mod jobs;
mod login;
mod machines;
mod overviews;
mod render;
mod timeline;
mod visitor;

use std::sync::Arc;

use axum::{
    Router,
    http::header::CONTENT_TYPE,
    routing::{get, post},
};
use natron_schemas::{Code, Failure};

use self::render::Trouble;
use crate::{app::App, oidc};

const ASSETS: [(&str, &str, &str); 3] = [
    ("/console.css", "text/css; charset=utf-8", include_str!("../../assets/console.css")),
    ("/console.js", "text/javascript; charset=utf-8", include_str!("../../assets/console.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

pub fn routes() -> Router<Arc<App>> {
    let pages = Router::new()
        .route("/", get(machines::list))
        .route("/machines/{name}", get(machines::show))
        .route("/jobs", get(jobs::list))
        .route("/jobs/{job}", get(jobs::show))
        .route("/jobs/{job}/live", get(jobs::live))
        .route("/jobs/{job}/approval", get(approvals::show).post(approvals::decide))
        .route("/fleets", get(overviews::fleets))
        .route("/fleets/{name}", get(overviews::fleet))
        .route("/rules", get(overviews::rules))
        .route("/history", get(overviews::history))
        .route("/new", get(changes::new))
        .route("/plan", get(changes::plan))
        .route("/run", post(changes::run))
        .route("/login", get(login::page).post(login::with_token))
        .route("/login/oidc", get(login::to_provider))
        .route(oidc::CALLBACK, get(login::from_provider))
        .route("/logout", post(login::sign_out))
        .fallback(async || Trouble::from(Failure::new(Code::NotFound, "there is no such page")));
    ASSETS
        .into_iter()
        .fold(pages, |routes, (path, kind, text)| routes.route(path, get(([(CONTENT_TYPE, kind)], text))))
}
