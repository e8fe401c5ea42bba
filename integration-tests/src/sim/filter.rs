//! What every Describe call shares: ids, filters with their wildcards and limits, and paging.

use std::collections::HashSet;

use regex::RegexSet;

use super::error::{AwsError, Reply};
use super::{Params, Tags};

static NO_TAGS: Tags = Tags::new();

pub(super) trait Resource {
    /// The parameter that lists ids, such as `InstanceId`.
    const ID_PARAMETER: &str;
    /// The filters that [`Resource::field`] knows, apart from those on tags.
    const FILTERS: &[&str];

    fn id(&self) -> &str;

    fn field(&self, filter: &str) -> Option<String>;

    fn tags(&self) -> &Tags {
        &NO_TAGS
    }
}

pub(super) struct Filter {
    pub name: String,
    literals: HashSet<String>,
    patterns: RegexSet,
}

impl Filter {
    pub fn all(params: &Params) -> Reply<Vec<Self>> {
        let filters = params.structures("Filter");
        let values: usize = filters.iter().map(|filter| filter.list("Value").len()).sum();
        if filters.len() > 50 || values > 200 {
            let message = format!(
                "The maximum number of filter values specified on a single call is 200, not {values}"
            );
            return Err(AwsError::new("FilterLimitExceeded", message));
        }
        filters.iter().map(Self::parse).collect()
    }

    fn parse(filter: &Params) -> Reply<Self> {
        let (mut literals, mut patterns) = (HashSet::new(), Vec::new());
        for value in filter.list("Value") {
            if value.chars().count() > 255 {
                return Err(AwsError::new(
                    "FilterLimitExceeded",
                    "The maximum length for a filter value is 255",
                ));
            }
            if value.contains(['*', '?', '\\']) {
                patterns.push(wildcard_pattern(&value));
            } else {
                literals.insert(value);
            }
        }
        let patterns = RegexSet::new(patterns).map_err(|error| AwsError::invalid(error.to_string()))?;
        Ok(Self { name: filter.required("Name")?.into(), literals, patterns })
    }

    pub fn accepts(&self, value: &str) -> bool {
        self.literals.contains(value) || !self.patterns.is_empty() && self.patterns.is_match(value)
    }

    fn passes(&self, resource: &impl Resource) -> bool {
        match (self.name.as_str(), self.name.strip_prefix("tag:")) {
            (_, Some(key)) => resource.tags().get(key).is_some_and(|value| self.accepts(value)),
            ("tag-key", _) => resource.tags().keys().any(|key| self.accepts(key)),
            (name, _) => resource.field(name).is_some_and(|value| self.accepts(&value)),
        }
    }
}

fn wildcard_pattern(value: &str) -> String {
    let mut pattern = String::from("(?s)^");
    let mut chars = value.chars();
    while let Some(c) = chars.next() {
        match c {
            '*' => pattern.push_str(".*"),
            '?' => pattern.push_str(".?"),
            '\\' => pattern.push_str(&regex::escape(&chars.next().unwrap_or('\\').to_string())),
            _ => pattern.push_str(&regex::escape(&c.to_string())),
        }
    }
    pattern + "$"
}

pub(super) struct Page<'a, T> {
    pub items: Vec<&'a T>,
    pub next_token: Option<String>,
}

/// One page of the resources that a request asks for. `largest` caps the page of a caller that pages.
pub(super) fn select<'a, T: Resource>(
    resources: impl IntoIterator<Item = &'a T>,
    params: &Params,
    largest: usize,
) -> Reply<Page<'a, T>> {
    let filters = Filter::all(params)?;
    let is_known = |name: &str| name.starts_with("tag:") || name == "tag-key" || T::FILTERS.contains(&name);
    if let Some(unknown) = filters.iter().find(|filter| !is_known(&filter.name)) {
        return Err(AwsError::invalid(format!("The filter '{}' is invalid", unknown.name)));
    }
    let ids: HashSet<_> = params.list(T::ID_PARAMETER).into_iter().collect();
    let size = match params.parsed::<usize>("MaxResults")? {
        Some(_) if !ids.is_empty() => {
            return Err(AwsError::combination("The parameter maxResults cannot be used with a list of ids"));
        }
        Some(size @ 5..=1000) => size.min(largest),
        Some(size) => {
            return Err(AwsError::invalid(format!("Value ({size}) for maxResults is not from 5 to 1000")));
        }
        None => usize::MAX,
    };
    let mut items: Vec<_> =
        resources.into_iter().filter(|item| ids.is_empty() || ids.contains(item.id())).collect();
    if let Some(missing) = ids.iter().find(|id| items.iter().all(|item| item.id() != *id)) {
        return Err(AwsError::not_found(missing));
    }
    let after = params.get("NextToken").unwrap_or_default();
    items.retain(|item| item.id() > after && filters.iter().all(|filter| filter.passes(*item)));
    items.sort_by(|a, b| a.id().cmp(b.id()));
    let next_token = (items.len() > size).then(|| items[size - 1].id().to_owned());
    items.truncate(size);
    Ok(Page { items, next_token })
}

impl<T> Page<'_, T> {
    pub fn render(self, set: &str, item: impl Fn(&T) -> super::xml::Xml) -> Reply {
        let items: Vec<_> = self.items.into_iter().map(item).collect();
        Ok(super::xml::xml! { set => items, "nextToken" => self.next_token })
    }
}
