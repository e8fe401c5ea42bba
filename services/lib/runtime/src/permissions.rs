//! Who may do what on a locked-down bus.
//!
//! NATS checks the subject that a user publishes to, but neither the reply subject nor the body of a JetStream
//! request. Hence three rules. Only the coordinator may create streams, since a stream can copy any subject. A
//! queue is granted by its consumer's name and filter, never by its stream. And clients live in accounts of their
//! own, where a reply subject leads nowhere but back to them.
//!
//! Each worker gives its facts, and each executor asks the broker, on subjects that are its alone. The coordinator
//! and the broker go by those. In the same way a client can send requests under no name but its own.

use std::collections::BTreeSet;

use natron_bus::{Bucket, Stream};
use natron_schemas::{
    Driver,
    access::Actor,
    calls::{self, Route, Service},
    event::Kind,
    internal::{Worker, fleets},
    subject::{self, COMMAND, DEAD_LETTER, EVENT, FACT, LOG, REQUEST, SALT, overlap},
};
use serde::Serialize;

/// Where the reactor's `publish` action may publish, and every client may listen.
pub const RULE_OUTPUT: &str = "natron.rules.>";
/// The server's stand-in for the inbox of another account.
const IMPORTED_INBOX: &str = "_R_";
const INBOX: &str = "_INBOX";

/// Whether a reply may be sent there. Otherwise an asker could have a service publish where the asker may not.
pub fn is_inbox(subject: &str) -> bool {
    subject.split_once('.').is_some_and(|(first, _)| first.starts_with(INBOX) || first == IMPORTED_INBOX)
}

/// Outside `_INBOX.>`, which clients may read.
pub fn inbox_prefix(service: &str) -> String {
    format!("{INBOX}_{service}")
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Subjects {
    pub allow: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Permissions {
    pub publish: Subjects,
    pub subscribe: Subjects,
}

/// A user of the bus: a service, or a kind of client.
#[derive(Debug, Clone, Default)]
pub struct Role {
    pub name: String,
    pub is_client: bool,
    publishes: Vec<String>,
    listens: Vec<String>,
    answers: Vec<String>,
    /// The durable consumers that are this role's alone.
    owns: Vec<(Stream, &'static str)>,
    /// Its keys in the bucket of leases, which no other role may write.
    leases: Vec<String>,
}

fn below(prefix: &str) -> String {
    format!("{prefix}.>")
}

/// The calls of each role come from [`calls`]. What is listed here is its streams and buckets.
fn roles(clouds: &[Driver], people: &[String]) -> Vec<Role> {
    use Bucket::*;
    let events = |kinds: &[&str]| kinds.iter().map(|kind| format!("{EVENT}.*.{kind}")).collect::<Vec<_>>();
    let service = |service: Service| Role::service(service, service.name(), clouds);
    let worker = |service: Service, worker: Worker| {
        Role::service(service, &worker.to_string(), clouds)
            .publishes([worker.fact_subject(&format!("{FACT}.*"))])
    };
    let executor = |&driver: &Driver| {
        let cloud = driver.to_string();
        worker(Service::Executor, Worker::Executor(driver))
            .consumes_partitions(&cloud)
            .publishes(events(&["progress"]))
            .gets([Machines, Launches])
            .writes([Pace])
            .leases(&[&cloud])
    };
    let histories = [Stream::Events, Stream::Logs, Stream::Salt, Stream::Hooks, Stream::DeadLetters];
    let reader = Role { name: "reader".into(), is_client: true, ..Role::default() }
        .calls(Service::Reader, clouds)
        // Unless an account imports this, the server answers all its JetStream requests with "not enabled".
        .publishes(["$JS.API.INFO"])
        .publishes([below(natron_bus::discovery::PREFIX)])
        .publishes(
            histories
                .iter()
                .chain([&Stream::Requests])
                .map(|stream| format!("$JS.API.STREAM.INFO.{}", stream.name())),
        )
        .reads(histories)
        .gets([Machines])
        .listens([below(EVENT), below(LOG), below(SALT), below(subject::HOOK), RULE_OUTPUT.into()]);
    let before_executors = [
        service(Service::Resolver)
            .reads([Templates, Machines].map(Stream::Of))
            .writes([Blobs, Templates])
            .leases(&["templates"]),
        service(Service::Broker),
        service(Service::Coordinator)
            .consumes(Stream::Requests, "coordinator", below(REQUEST))
            .consumes(Stream::Facts, "coordinator", below(FACT))
            .publishes([below(REQUEST), below(COMMAND), below(FACT), below(EVENT), below(subject::HISTORY)])
            .publishes(Stream::WORK_QUEUES.map(Stream::name).iter().flat_map(|stream| {
                [format!("$JS.API.STREAM.MSG.GET.{stream}"), format!("$JS.API.STREAM.MSG.DELETE.{stream}")]
            }))
            .publishes(Stream::WITH_DURABLE_CONSUMERS.map(Stream::name).iter().flat_map(|stream| {
                [format!("$JS.API.CONSUMER.LIST.{stream}"), format!("$JS.API.CONSUMER.DELETE.{stream}.*")]
            }))
            .publishes(each_stream("CREATE").chain(each_stream("UPDATE")))
            .writes([Jobs, Machines, Launches, Access, Store, Fleets, Blobs])
            .reads([Jobs, Machines, Launches, Access, Fleets].map(Stream::Of))
            .reads([Stream::History, Stream::Events])
            .leases(&["session"]),
        worker(Service::Inventory, Worker::Inventory)
            .consumes_partitions(subject::INVENTORY_QUEUE)
            .publishes(events(&["orphan", "progress"]))
            .gets([Machines])
            .reads([Stream::Of(Machines)])
            .leases(&["inventory", "orphan"]),
    ];
    let after_executors = [
        worker(Service::Registrar, Worker::Registrar)
            .consumes_commands(subject::REGISTRAR_QUEUE)
            .publishes([below(LOG)])
            .publishes(events(&["progress"]))
            .listens([below(SALT)])
            .gets([Machines, Blobs])
            .writes([HostKeys])
            .leases(&["enrol", "installed"]),
        worker(Service::Bridge, Worker::Bridge)
            .consumes_commands(subject::BRIDGE_QUEUE)
            // A named master has consumers of its own.
            .consumes(Stream::Commands, "*", format!("{}.*", subject::queue(subject::BRIDGE_QUEUE)))
            .consumes(Stream::Events, "*", below(EVENT))
            .consumes(Stream::Events, "salt-bridge", below(EVENT))
            .publishes([below(SALT)])
            .publishes(events(&["progress", "state"]))
            .gets([Machines])
            .reads([Relay, Keys].map(Stream::Of))
            .writes([Keys])
            .leases(&["adopted-key", "salt-job", "session-key"]),
        service(Service::Reactor)
            .consumes_commands("reactor")
            .consumes(Stream::Events, "reactor-events", below(EVENT))
            .consumes(Stream::Salt, "reactor-salt", below(SALT))
            .consumes(Stream::Hooks, "reactor-hooks", below(subject::HOOK))
            .publishes([below(REQUEST), subject::queue("reactor"), RULE_OUTPUT.into()])
            .reads([Stream::Events, Stream::Salt, Stream::Hooks, Stream::Of(Reactor)])
            .writes([Reactor, Relay])
            .leases(&["reactor"]),
        worker(Service::FleetController, Worker::FleetController)
            .consumes_commands(fleets::QUEUE)
            .consumes_commands(fleets::MEMBER_QUEUE)
            .publishes([below(REQUEST)])
            .publishes(events(&["progress", "interrupting"]))
            .publishes(events(&Kind::of_fleets().map(Kind::name).collect::<Vec<_>>()))
            .gets([Machines])
            .reads([
                Stream::Events,
                Stream::Salt,
                Stream::Of(Fleets),
                Stream::Of(Images),
                Stream::Of(Machines),
            ])
            .writes([Fleets, Images])
            .leases(&["fleet", "groups", "image", "notice"]),
        service(Service::Gateway)
            .publishes([below(REQUEST), below(subject::HOOK)])
            .reads([Stream::Events, Stream::Logs])
            .gets([Machines]),
    ];
    let person = |name: &str| {
        Role { name: name.into(), ..reader.clone() }
            .calls(Service::Person, clouds)
            .publishes([Actor::named(name).sign(&format!("{REQUEST}.*"))])
    };
    // It may also go without a name.
    let unsigned = calls::ALL.iter().filter(|route| route.is_signed()).map(Route::unsigned);
    let client = person("client")
        .calls(Service::Client, clouds)
        .publishes([format!("{REQUEST}.*")])
        .publishes(unsigned);
    let clients = [client, reader.clone()].into_iter().chain(people.iter().map(|name| person(name)));
    let services = before_executors.into_iter().chain(clouds.iter().map(executor)).chain(after_executors);
    services.chain(clients).collect()
}

fn each_stream(verb: &str) -> impl Iterator<Item = String> {
    Stream::all().map(move |stream| format!("$JS.API.STREAM.{verb}.{}", stream.name()))
}

/// The users that stand for these services.
fn names_of(services: &[Service], clouds: &[Driver]) -> Vec<String> {
    let names = |service: &Service| match service {
        Service::Executor => clouds.iter().map(|driver| Worker::Executor(*driver).to_string()).collect(),
        other => vec![other.name().to_owned()],
    };
    services.iter().flat_map(names).collect()
}

impl Role {
    fn service(service: Service, name: &str, clouds: &[Driver]) -> Self {
        let mut role =
            Self { name: name.into(), answers: crate::discovery::subjects(name).into(), ..Self::default() };
        for route in calls::ALL.iter().filter(|route| route.responders.contains(&service)) {
            role.answers
                .extend(names_of(route.callers, clouds).iter().map(|caller| route.between(caller, name)));
            role.answers.extend(route.is_signed().then(|| below(route.unsigned())));
        }
        role.calls(service, clouds).publishes(["$JS.API.STREAM.INFO.*"]).gets([Bucket::Store])
    }

    /// The gateway makes every call that is offered over HTTP, under any name.
    fn calls(mut self, service: Service, clouds: &[Driver]) -> Self {
        let is_gateway = service == Service::Gateway;
        let may_call =
            |route: &&Route| route.callers.contains(&service) || (is_gateway && route.http.is_some());
        for route in calls::ALL.iter().filter(may_call) {
            for responder in names_of(route.responders, clouds) {
                let subject = route.between(&self.name, &responder);
                self.publishes.push(match (route.is_signed(), is_gateway) {
                    (false, _) => subject,
                    (true, false) => Actor::named(&self.name).sign(&subject),
                    (true, true) => below(&subject),
                });
            }
        }
        self
    }

    fn publishes(mut self, subjects: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.publishes.extend(subjects.into_iter().map(Into::into));
        self
    }

    fn listens(mut self, subjects: impl IntoIterator<Item = String>) -> Self {
        self.listens.extend(subjects);
        self
    }

    fn gets<const N: usize>(self, buckets: [Bucket; N]) -> Self {
        self.publishes(buckets.map(|bucket| format!("$JS.API.STREAM.MSG.GET.KV_{}", bucket.name())))
    }

    fn writes<const N: usize>(self, buckets: [Bucket; N]) -> Self {
        self.gets(buckets)
            .publishes(buckets.map(|bucket| bucket.subject(">")))
            .publishes(buckets.map(|bucket| format!("$JS.API.STREAM.PURGE.KV_{}", bucket.name())))
    }

    /// A note there can decide what its owner does, such as which droplets to delete. Nobody may purge the bucket.
    fn leases(mut self, prefixes: &[&str]) -> Self {
        self.leases.extend(prefixes.iter().map(|prefix| Bucket::Leases.subject(&below(prefix))));
        self.gets([Bucket::Leases]).publishes([Bucket::Leases.subject(">")])
    }

    /// Through nameless consumers, as a [`natron_bus::Reader`] does.
    fn reads<const N: usize>(self, streams: [Stream; N]) -> Self {
        self.publishes(streams.map(Stream::name).iter().flat_map(|stream| {
            [format!("CREATE.{stream}"), format!("INFO.{stream}.*"), format!("MSG.NEXT.{stream}.*")]
                .map(|request| format!("$JS.API.CONSUMER.{request}"))
        }))
    }

    fn consumes(mut self, stream: Stream, name: &'static str, filter: String) -> Self {
        if name != "*" {
            self.owns.push((stream, name));
        }
        let consumer = format!("{}.{name}", stream.name());
        self.publishes(taking_from(&consumer)).publishes([
            format!("$JS.API.CONSUMER.INFO.{consumer}"),
            // The filter's wildcard is plain text in the request's subject, which this wildcard matches.
            format!("$JS.API.CONSUMER.CREATE.{consumer}.{filter}"),
            format!("{DEAD_LETTER}.{name}"),
        ])
    }

    fn consumes_commands(self, queue: &'static str) -> Self {
        self.consumes(Stream::Commands, queue, subject::queue(queue))
    }

    /// A partition's consumer is named after its placement, which is not known in advance.
    fn consumes_partitions(self, queue: &str) -> Self {
        let partitions = format!("{}.*", subject::queue(queue));
        self.listens([partitions.clone()]).consumes(Stream::Commands, "*", partitions)
    }

    /// What is denied to every other role whose wildcards would allow it.
    fn exclusive(&self) -> Vec<String> {
        let queues =
            self.owns.iter().flat_map(|(stream, name)| taking_from(&format!("{}.{name}", stream.name())));
        queues.chain(self.leases.iter().cloned()).collect()
    }

    fn may_publish(&self, subject: &str) -> bool {
        self.publishes.iter().any(|own| overlap(own, subject))
    }

    fn inbox(&self) -> String {
        below(&if self.is_client { INBOX.into() } else { inbox_prefix(&self.name) })
    }

    fn permissions(&self, all: &[Self]) -> Permissions {
        let askers = all.iter().filter(|asker| self.answers.iter().any(|subject| asker.may_publish(subject)));
        let replies = askers.flat_map(|asker| {
            std::iter::once(asker.inbox()).chain(asker.is_client.then(|| below(IMPORTED_INBOX)))
        });
        let others = all.iter().filter(|other| other.name != self.name);
        let not_its_own = others.flat_map(Self::exclusive).filter(|subject| self.may_publish(subject));
        let heard = self.listens.iter().chain(&self.answers).cloned().chain([self.inbox()]);
        Permissions {
            publish: Subjects {
                allow: sorted(self.publishes.iter().cloned().chain(replies)),
                deny: sorted(not_its_own),
            },
            subscribe: Subjects { allow: sorted(heard), deny: Vec::new() },
        }
    }

    /// What a client's account imports from that of the services: what it asks, and what it hears.
    pub fn imports(&self) -> (Vec<String>, Vec<String>) {
        (sorted(self.publishes.iter().cloned()), sorted(self.listens.iter().cloned()))
    }
}

/// Every role, services first, with an executor for each of the clouds and a client for each of the people.
pub fn all(clouds: &[Driver], people: &[String]) -> Vec<(Role, Permissions)> {
    let roles = roles(clouds, people);
    roles.iter().map(|role| (role.clone(), role.permissions(&roles))).collect()
}

fn taking_from(consumer: &str) -> [String; 2] {
    [format!("$JS.API.CONSUMER.MSG.NEXT.{consumer}"), format!("$JS.ACK.{consumer}.>")]
}

fn sorted(subjects: impl Iterator<Item = String>) -> Vec<String> {
    subjects.collect::<BTreeSet<_>>().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn who_may_publish(subject: &str) -> Vec<String> {
        let matches = |patterns: &[String]| patterns.iter().any(|pattern| overlap(pattern, subject));
        let allowed = all(&[Driver::EC2, Driver::DIGITALOCEAN], &["ada".into()])
            .into_iter()
            .filter(|(_, may)| matches(&may.publish.allow) && !matches(&may.publish.deny));
        allowed.map(|(role, _)| role.name).collect()
    }

    #[test]
    fn what_matters_most_has_one_holder() {
        for (subject, holder) in [
            ("natron.v1.call.broker.minion-registrar", "minion-registrar"),
            ("natron.v1.call.broker.config-resolver", "config-resolver"),
            ("natron.v1.call.bridge.accept-key.*", "minion-registrar"),
            ("natron.v1.call.broker.ec2", "ec2-executor"),
            ("natron.v1.fact.*", "coordinator"),
            ("$KV.natron_leases.digitalocean.launch.*", "digitalocean-executor"),
            ("natron.v1.call.ec2.act", "coordinator"),
            ("natron.v1.command.ec2.*", "coordinator"),
            ("natron.v1.event.*.finished", "coordinator"),
            ("natron.v1.salt.>", "salt-bridge"),
            ("natron.v1.history.>", "coordinator"),
            ("natron.v1.call.access.session", "gateway"),
            ("$KV.natron_access.>", "coordinator"),
            ("$KV.natron_leases.session.*", "coordinator"),
            ("$KV.natron_machines.>", "coordinator"),
            ("$JS.API.STREAM.CREATE.*", "coordinator"),
            ("$JS.API.CONSUMER.MSG.NEXT.NATRON_COMMANDS.registrar", "minion-registrar"),
            ("$JS.API.CONSUMER.MSG.NEXT.NATRON_EVENTS.salt-bridge", "salt-bridge"),
        ] {
            assert_eq!(who_may_publish(subject), [holder], "{subject}");
        }
        for subject in ["$JS.API.STREAM.DELETE.*", "natron.v1.call.broker.executor"] {
            assert_eq!(who_may_publish(subject), [""; 0]);
        }
    }

    #[test]
    fn a_client_sends_under_no_name_but_its_own() {
        // The coordinator sends a request again, under its own actor, once it has been approved.
        let services = ["reactor", "fleet-controller", "gateway", "coordinator"];
        let clients =
            |subject| who_may_publish(subject).into_iter().filter(|name| !services.contains(&name.as_str()));
        assert!(clients("natron.v1.request.destroy.ada").eq(["ada"]));
        assert!(clients("natron.v1.request.destroy").eq(["client"]));
        assert_eq!(clients("natron.v1.request.destroy.ada.group=3Aops").count(), 0);
    }

    #[test]
    fn only_inboxes_get_replies() {
        assert!(["_INBOX.a", "_INBOX_coordinator.a.1", "_R_.a.b"].into_iter().all(is_inbox));
        assert!(!["natron.v1.fact.a", "$KV.natron_jobs.a", "a._INBOX.b", ""].into_iter().any(is_inbox));
    }
}
