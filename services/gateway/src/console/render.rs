//! Templates. Every value is escaped, and no template marks one as safe.

use std::sync::LazyLock;

use axum::response::{Html, IntoResponse, Redirect, Response};
use minijinja::{Environment, value::Serde};
use natron_schemas::{Code, Failure, Time};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::error::Refusal;

macro_rules! templates {
    ($($name:literal)*) => { [$((concat!($name, ".html"), include_str!(concat!("../../templates/", $name, ".html")))),*] };
}

const TEMPLATES: &[(&str, &str)] = &templates!(
    "base" "parts" "error" "login" "machines" "machine" "jobs" "job" "job-summary" "job-row" "approval" "changes" "fleets" "fleet" "rules"
    "history" "new" "plan"
);

static ENVIRONMENT: LazyLock<Result<Environment<'static>, minijinja::Error>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(minijinja::UndefinedBehavior::Chainable);
    environment.add_filter("segment", |text: String| segment(&text));
    environment.add_filter("ago", |time: String| time.parse().map_or(time, |time| ago(time, Time::now())));
    environment.add_filter("took", took);
    environment.add_test("digits", |text: String| text.bytes().all(|byte| byte.is_ascii_digit()));
    TEMPLATES.iter().try_for_each(|(name, text)| environment.add_template(name, text))?;
    Ok(environment)
});

pub type Page = Result<Response, Trouble>;

pub enum Trouble {
    /// With where to come back to.
    SignIn(String),
    Failed(Failure),
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl IntoResponse for Trouble {
    fn into_response(self) -> Response {
        match self {
            Self::SignIn(next) if next == "/" => Redirect::to("/login").into_response(),
            Self::SignIn(next) => Redirect::to(&format!("/login?next={}", segment(&next))).into_response(),
            Self::Failed(error) => {
                let status = Refusal::from(error.clone()).status();
                let page = render("error", &json!({"error": error, "title": status.canonical_reason()}));
                (status, page.map(Html).map_err(|failure| failure.message)).into_response()
            }
        }
    }
}

pub fn render(template: &str, context: &Value) -> Result<String, Failure> {
    let broken =
        |error: &minijinja::Error| Failure::new(Code::Internal, format!("a page cannot be shown: {error}"));
    let template = ENVIRONMENT.as_ref().map_err(broken)?.get_template(&format!("{template}.html"));
    template.and_then(|template| template.render(Serde(context))).map_err(|error| broken(&error))
}

/// Any text as one part of a path, or one value of a query.
pub fn segment(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

fn ago(time: Time, now: Time) -> String {
    let seconds = now.0.abs_diff(time.0) / 1000;
    let units = [(86_400, "d"), (3600, "h"), (60, "min")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "s"));
    let count = seconds / length;
    if time.since(now).as_secs() > 0 { format!("in {count} {unit}") } else { format!("{count} {unit} ago") }
}

fn took(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        seconds @ 60.. => format!("{} min {} s", seconds / 60, seconds % 60),
        _ => format!("{:.1} s", milliseconds as f64 / 1000.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_template_turns_escaping_off() {
        for (name, text) in TEMPLATES {
            assert!(!text.replace(' ', "").contains("|safe") && !text.contains("autoescape"), "{name}");
        }
        let page = render("error", &json!({"error": {"message": "<script>"}})).unwrap();
        assert!(page.contains("&lt;script&gt;"), "{page}");
    }
}
