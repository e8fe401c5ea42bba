//! Every account and region in which the files could have put a machine.

use std::collections::BTreeSet;

use natron_salt_config::{Node, Problem, Provider, driver_name};
use natron_schemas::{
    Failure, Site, code,
    internal::resolve::{SiteList, Sites},
};
use natron_settings::report::{failure, failure_as};
use natron_settings::sdb::{Answers, Sdb};
use natron_settings::{CloudSettings, Report, Section};

use crate::clouds;
use crate::config::Config;

/// The sites, and the `sdb://` addresses to fetch before asking again.
pub fn list(
    config: &Config,
    asked: &Sites,
    answers: &Answers,
) -> Result<(SiteList, BTreeSet<String>), Failure> {
    let (providers, every_alias) = choose(config, asked.provider.as_deref())?;
    let of = |cloud: &'static CloudSettings| {
        providers.iter().filter(move |provider| provider.driver == cloud.driver.to_string())
    };
    let location = &asked.location;
    let mut wanted: Vec<_> = clouds::all().filter(|cloud| of(cloud).next().is_some()).collect();
    if let Some(region) = location {
        // The shape of a region tells its cloud.
        let verdict = |cloud: &CloudSettings| (cloud.regions.check)(region);
        let complaint = wanted.first().and_then(|cloud| verdict(cloud).err());
        wanted.retain(|cloud| verdict(cloud).is_ok());
        if let Some(problem) = complaint.filter(|_| wanted.is_empty()) {
            return Err(failure_as(code::BAD_REQUEST, problem));
        }
    }

    let mut hidden = Vec::new();
    if every_alias {
        hidden.extend(config.providers.skipped.iter().map(|file| &file.problem));
        hidden.extend(config.providers.invalid.iter().map(|(_, problem)| problem));
    }
    if location.is_none() {
        let skipped = config.cloud.skipped.iter().chain(&config.profiles.skipped);
        hidden.extend(skipped.filter(|file| file.may_mention("location")).map(|file| &file.problem));
    }
    let mut list =
        SiteList { sites: Vec::new(), unreadable: hidden.into_iter().cloned().map(failure).collect() };

    // A region has the shape of one of our own clouds, so it leaves the others out.
    for provider in providers.iter().filter(|_| location.is_none()) {
        let is_skipped = every_alias && config.skips(provider);
        if let Some(problem) = clouds::of(provider).err().filter(|_| !is_skipped) {
            let message = format!("{}, so its machines are not listed", problem.message);
            let help = problem.help.clone().unwrap_or_else(|| how_to_skip(provider));
            list.unreadable.push(failure_as(code::UNSUPPORTED, Problem { message, ..problem }.help(help)));
        }
    }

    let report = Report::default();
    let sdb = Sdb::new(&config.globals, answers, &report);
    for (cloud, provider) in
        wanted.into_iter().flat_map(|cloud| of(cloud).map(move |provider| (cloud, provider)))
    {
        let regions = match cloud.regions.every.map(String::from).or_else(|| location.clone()) {
            Some(region) => vec![region],
            None => regions(config, cloud, provider, &sdb, &report),
        };
        for region in regions {
            let site = Site { driver: cloud.driver, provider: provider.alias.clone(), region };
            if !list.sites.contains(&site) {
                list.sites.push(site);
            }
        }
    }
    let lacking = sdb.lacking();
    list.unreadable.extend(report.finish().err());
    Ok((list, lacking))
}

pub fn how_to_skip(provider: &Provider) -> String {
    format!(
        "to do without them, put `skip_providers: [{}]` under `natron:` in the cloud file",
        provider.alias
    )
}

/// The providers that `name` means, and whether one that did not load could be among them.
fn choose<'a>(config: &'a Config, name: Option<&str>) -> Result<(Vec<&'a Provider>, bool), Failure> {
    let all = config.providers.all.iter();
    let Some(name) = name else { return Ok((all.collect(), true)) };
    let by_driver: Vec<_> = all.clone().filter(|provider| provider.driver == driver_name(name)).collect();
    match config.providers.find(name) {
        Ok(found) => Ok((
            all.filter(|provider| provider.alias == name || provider.id() == found.id()).collect(),
            false,
        )),
        Err(_) if !by_driver.is_empty() => Ok((by_driver, true)),
        Err(problem) => Err(failure_as(code::UNKNOWN_PROVIDER, problem)),
    }
}

/// The provider's own region, then those of its profiles.
fn regions(
    config: &Config,
    cloud: &CloudSettings,
    provider: &Provider,
    sdb: &Sdb,
    report: &Report,
) -> Vec<String> {
    let is_its = |name: &str| config.providers.find(name).is_ok_and(|found| found.id() == provider.id());
    let own = provider.settings.get("location").or(config.base.get("location"));
    let profiles = config.profiles.all.iter().filter(|profile| is_its(&profile.provider));
    let of_profiles = profiles.filter_map(|profile| profile.settings.get("location")).map(Some);
    let region = |location: Option<&Node>| {
        let mut settings = Node::empty_map(&provider.origin);
        location.into_iter().for_each(|location| settings.insert("location", location.clone()));
        (cloud.regions.of)(&Section::new(settings, sdb, report))
    };
    [own].into_iter().chain(of_profiles).filter_map(region).collect()
}
