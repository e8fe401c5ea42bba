//! Every call, declared once. Its subject, its schemas, the bus's permissions and the gateway's routes derive from this.

mod route;

pub use self::route::{Http, Route, Service};

/// What the table names. Import it wherever [`for_each_call`](crate::for_each_call) is used.
pub mod names {
    pub use std::collections::BTreeMap;

    pub use crate::{
        Digest, Masters, Sealed, TemplateId, Time,
        access::{self, Right},
        approval, fleet, history, images,
        internal::firing,
        internal::{
            balancer, bridge, broker, cloud, fleets, gateway, groups, images as baking, inventory, notices,
            resolve,
        },
        query, reactor,
    };
}

/// Hands the table to the macro `$consumer`.
///
/// `reads` need the right `read`, and the gateway narrows their answers to the caller's scope. It hands `passed` on as
/// they are. A subject's `{responder}` or `{caller}` is that service's [`Service::token`], or an executor's driver.
/// Its `{master}` is the name of the master whose bridge is to answer.
#[macro_export]
macro_rules! for_each_call {
    ($consumer:ident) => {
        $consumer! {
            reads {
                query::Machines => query::MachinePage: "query.machines", Inventory,
                    [Reader, Reactor, FleetController], "Machines, a page at a time";
                query::Jobs => query::JobPage: "query.jobs", Coordinator,
                    [Reader, Coordinator, Reactor, FleetController], "Jobs, a page at a time";
                query::Plan => query::PlanPage: "query.plan", Coordinator,
                    [Reader, FleetController], "What a request would do";
                query::Inspect => Vec<query::Inspected>: "query.inspect", Coordinator,
                    [Reader], "Run an action that only reads";
                query::Explain => Vec<query::Explained>: "query.explain", Coordinator,
                    [Reader], "A machine's settings and their origins";
                query::Config => query::ConfigView: "query.config", Resolver,
                    [Reader], "The providers and profiles";
                history::History => history::HistoryPage: "query.history", Coordinator,
                    [Reader], "Who did what";
                fleet::Fleets => Vec<fleet::FleetView>: "query.fleets", FleetController,
                    [Reader, Coordinator], "Fleets with their members";
                fleet::Revisions => fleet::RevisionList: "query.fleet-revisions", FleetController, [Reader], "A fleet's revisions";
                fleet::FleetPlan => fleet::PlannedFleet: "query.fleet-plan", FleetController, [Reader, Coordinator], "What a change to a fleet would do";
                images::Images => images::ImageList:
                    "query.images", FleetController, [Reader], "Baked images, and whether they are current";
                reactor::Rules => Vec<reactor::RuleView>: "query.rules", Reactor,
                    [Reader], "The reactor's rules";
                reactor::Firings => reactor::FiringPage: "query.firings", Reactor,
                    [Reader], "What the rules have fired";
                reactor::Pending => reactor::PendingPage: "query.pending", Reactor, [Reader], "The counts and timers that rules hold";
                groups::GroupUserData => groups::ResolvedGroup: "query.user-data", FleetController, [Reader];
                resolve::Sites => resolve::SiteList: "call.resolver.sites", Resolver,
                    [Reader, Coordinator, Inventory, FleetController];
                resolve::ListMasters => Masters: "call.resolver.masters", Resolver, [Reader, Reactor];
                bridge::Ping => Vec<String>: "call.bridge.ping.{master}", Bridge, [Reader], |ask| ask.master;
                bridge::ListKeys => Vec<String>: "call.bridge.keys.{master}", Bridge, [Reader], |ask| ask.master;
            }
            passed {
                query::SealingKey => String: "query.sealing-key", Broker,
                    [Reader, Resolver, Coordinator, Executor, Reactor, FleetController], None,
                    "The key to seal secrets to";
                access::CanI => access::Verdict: "query.can-i", Coordinator,
                    [Reader], None, "What the access rules would say";
                access::ManageTokens => Vec<access::TokenView>: "call.access.tokens.{actor}", Coordinator,
                    [Person], None, "Add, list or revoke tokens";
                approval::Decide => approval::Proposal: "call.access.approval.{actor}", Coordinator, [Person], None, "Show, approve or reject a job that waits";
                reactor::Replay => (): "call.reactor.replay", Reactor,
                    [Client], Some(Right::Admin), "Run a failed firing again";
                bridge::PruneKeys => Vec<String>: "call.bridge.prune.{master}", Bridge, [Client], Some(Right::Admin), |ask| ask.master;
            }
            bus_only {
                resolve::Resolve => resolve::Resolved: "call.resolver.resolve", [Resolver], [Coordinator];
                resolve::Domains => Vec<Option<String>>: "call.resolver.domains", [Resolver], [Bridge];
                resolve::Pin => resolve::Pinned: "call.resolver.pin", [Resolver], [FleetController];
                resolve::CompareTemplates => Vec<query::Drift>: "call.resolver.compare", [Resolver], [Coordinator];
                resolve::ExplainTemplate => Vec<query::Explained>: "call.resolver.explain", [Resolver], [Coordinator];
                resolve::MigrateTemplates => Vec<TemplateId>: "call.resolver.migrate", [Resolver], [Coordinator];
                groups::ResolveGroup => groups::ResolvedGroup: "call.resolver.group", [Resolver], [FleetController];

                broker::Ask => Sealed<()>: "call.broker.{caller}", [Broker],
                    [Resolver, Executor, Registrar, Reactor, FleetController], |ask| ask.caller;
                broker::Reseal => Vec<Sealed<broker::Envelope>>: "call.keyring.reseal", [Broker],
                    [Resolver, Coordinator, Reactor, FleetController];
                broker::CheckRotation => broker::Rotation: "call.keyring.rotation", [Broker], [Reader];
                broker::ResealRecords => broker::Resealed: "call.reseal.{responder}",
                    [Resolver, Coordinator, Reactor, FleetController], [Broker], |ask| ask.responder;

                gateway::Authenticate => Option<gateway::Identity>: "call.access.authenticate", [Coordinator], [Gateway];
                gateway::Session => (): "call.access.session", [Coordinator], [Gateway];
                gateway::JobsInReach => query::JobPage: "call.access.jobs", [Coordinator], [Gateway];
                gateway::Recall => Option<gateway::Recalled>: "call.access.recall", [Coordinator], [Gateway];

                inventory::Locate => Vec<inventory::Located>: "call.inventory.locate", [Inventory], [Coordinator];
                inventory::Survey => inventory::Surveyed: "call.inventory.survey", [Inventory], [Coordinator];
                inventory::CheckNames => inventory::NameStatuses: "call.inventory.check-names", [Inventory], [Coordinator];
                inventory::ListShared => inventory::SharedListing: "call.inventory.listing", [Inventory], [FleetController];

                cloud::Prepare => cloud::Prepared: "call.{responder}.prepare", [Executor],
                    [Coordinator], |ask| ask.site.driver;
                cloud::Compare => Vec<cloud::Comparison>: "call.{responder}.compare", [Executor],
                    [Coordinator], |ask| ask.site.driver;
                cloud::List => cloud::Listing: "call.{responder}.list", [Executor],
                    [Reader, Coordinator, Inventory, FleetController], |ask| ask.site.driver;
                cloud::Act => cloud::Acted: "call.{responder}.act", [Executor],
                    [Coordinator], |ask| ask.site.driver;
                cloud::Console => cloud::ConsoleOutput: "call.{responder}.console", [Executor],
                    [Registrar], |ask| ask.site.driver;
                groups::DescribeGroup => groups::Group: "call.{responder}.group", [Executor],
                    [FleetController], |ask| ask.site.driver;
                groups::SignalHook => bool: "call.{responder}.hook", [Executor],
                    [FleetController], |ask| ask.site.driver;
                notices::Receive => notices::Received: "call.{responder}.receive", [Executor],
                    [FleetController], |ask| ask.site.driver;
                notices::Delete => (): "call.{responder}.delete", [Executor],
                    [FleetController], |ask| ask.site.driver;
                notices::CheckQueue => Vec<String>: "call.{responder}.queue", [Executor],
                    [FleetController], |ask| ask.site.driver;
                notices::FindNotices => Vec<notices::Notice>: "call.{responder}.notices", [Executor],
                    [FleetController], |ask| ask.site.driver;

                balancer::ChangeTarget => (): "call.{responder}.change-target", [Executor], [FleetController], |ask| ask.placement.driver;
                balancer::DescribeTargets => Vec<balancer::TargetState>: "call.{responder}.targets", [Executor], [Coordinator, FleetController], |ask| ask.placement.driver;
                balancer::CheckBalancer => (): "call.{responder}.balancer", [Executor], [FleetController], |ask| ask.placement.driver;
                bridge::AcceptKey => (): "call.bridge.accept-key.{master}", [Bridge], [Registrar], |ask| ask.master;
                bridge::DescribeMaster => bridge::Master: "call.bridge.describe.{master}", [Bridge], [Reader, Registrar, FleetController, Bridge], |ask| ask.master;
                bridge::RunJob => bridge::JobResult: "call.bridge.run.{master}", [Bridge], [Registrar, Reactor, FleetController], |ask| ask.master;
                bridge::CheckMinions => BTreeMap<String, String>: "call.bridge.check.{master}", [Bridge], [FleetController], |ask| ask.0.master;
                firing::HearingSince => Time: "call.bridge.hearing.{master}", [Bridge], [Reactor], |ask| ask.master;
                firing::ServingSince => Time: "call.serving.{responder}", [Coordinator, Gateway], [Reactor], |ask| ask.service;
                bridge::WatchJob => bridge::JobResult: "call.bridge.watch.{master}", [Bridge], [Reader], |ask| ask.master;
                baking::InspectBuilder => baking::Inspection:
                    "call.bridge.builder.{master}", [Bridge], [FleetController], |ask| ask.master;
                baking::ReadIngredients => baking::Reading:
                    "call.bridge.ingredients.{master}", [Bridge], [FleetController], |ask| ask.master;
                baking::FingerprintStates => Digest:
                    "call.bridge.fingerprint.{master}", [Bridge], [Registrar], |ask| ask.master;
                baking::CaptureImage => Option<String>:
                    "call.{responder}.capture", [Executor], [FleetController], |ask| ask.image.placement.driver;
                baking::DescribeImage => Option<String>:
                    "call.{responder}.image", [Executor], [FleetController], |ask| ask.0.placement.driver;
                baking::RemoveImage => ():
                    "call.{responder}.remove-image", [Executor], [FleetController], |ask| ask.0.placement.driver;
                baking::UseImage => (Sealed<cloud::LaunchSettings>, Digest):
                    "call.{responder}.use-image", [Executor], [Coordinator], |ask| ask.driver;
                baking::FindImage => Option<String>: "call.images.find", [FleetController], [Coordinator];
                baking::AwaitImage => (): "call.images.await", [FleetController], [Coordinator];
                baking::RenewWish => Option<baking::Wish>: "call.images.renew", [Coordinator], [FleetController];
                fleets::ChangeFleet => (): "call.fleets.change", [FleetController], [Coordinator];
                fleets::ReviewFleet => fleets::Review: "call.fleets.review", [FleetController], [Coordinator];
                fleets::TemplatesInUse => Vec<TemplateId>: "call.fleets.templates", [FleetController], [Resolver];
                groups::CheckGroups => Vec<groups::Check>: "query.check-groups", [FleetController], [Reader];
            }
        }
    };
}

use self::names::*;
use crate::Call;

macro_rules! implement {
    ($question:ty => $reply:ty: $subject:literal, [$($by:ident),+], [$($from:ident),+], $http:expr $(, |$it:ident| $token:expr)?) => {
        impl Call for $question {
            type Reply = $reply;

            const ROUTE: Route = Route {
                subject: concat!("natron.v1.", $subject),
                responders: &[$(Service::$by),+],
                callers: &[$(Service::$from),+],
                http: $http,
                schemas: |generator| {
                    [generator.subschema_for::<$question>(), generator.subschema_for::<query::Reply<$reply>>()]
                },
            };

            fn subject(&self) -> String {
                let subject = Self::ROUTE.subject.trim_end_matches(".{actor}");
                $(let $it = self; let subject = route::fill(subject, &$token);)?
                subject.into()
            }
        }
    };
}

macro_rules! summary {
    () => {
        None
    };
    ($summary:literal) => {
        Some($summary)
    };
}

macro_rules! declare {
    (
        reads { $($read:ty => $a:ty: $a_subject:literal, $a_by:ident, $a_from:tt $(, $a_summary:literal)? $(, |$a_it:ident| $a_token:expr)?;)+ }
        passed { $($passed:ty => $b:ty: $b_subject:literal, $b_by:ident, $b_from:tt, $right:expr $(, $b_summary:literal)? $(, |$b_it:ident| $b_token:expr)?;)+ }
        bus_only { $($other:ty => $c:ty: $c_subject:literal, $c_by:tt, $c_from:tt $(, |$it:ident| $token:expr)?;)+ }
    ) => {
        $(implement!($read => $a: $a_subject, [$a_by], $a_from, Some(Http { right: None, summary: summary!($($a_summary)?) }) $(, |$a_it| $a_token)?);)+
        $(implement!($passed => $b: $b_subject, [$b_by], $b_from, Some(Http { right: $right, summary: summary!($($b_summary)?) }) $(, |$b_it| $b_token)?);)+
        $(implement!($other => $c: $c_subject, $c_by, $c_from, None $(, |$it| $token)?);)+

        pub const ALL: &[Route] = &[$(<$read>::ROUTE,)+ $(<$passed>::ROUTE,)+ $(<$other>::ROUTE,)+];
    };
}

for_each_call!(declare);

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_calls_share_a_subject() {
        let subjects: std::collections::BTreeSet<_> = super::ALL.iter().map(|route| route.subject).collect();
        assert_eq!(subjects.len(), super::ALL.len());
    }
}
