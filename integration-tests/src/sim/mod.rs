//! Simulated clouds on loopback: EC2's query API, STS, Auto Scaling, SQS, target groups, Route 53, instance metadata,
//! [`digitalocean`] and
//! [`openstack`] at one endpoint.
//!
//! It models what moto lacks: ClientTokens, token buckets, eventual consistency, boot time, capacity, and
//! calls that go wrong on demand. The access key gives the account and the signature's scope gives the
//! region. By default everything is instant and nothing is throttled.
//!
//! [`Sim`]'s methods are in `seed` (what exists first), `inspect` (what happened), `scaling`, `notices` and here.

mod addresses;
mod balancers;
mod blueprint;
mod catalogue;
mod cloud;
mod describe;
pub mod digitalocean;
mod error;
mod faults;
mod filter;
mod identity;
mod images;
mod inspect;
mod instances;
mod interfaces;
mod key_pairs;
mod launch;
mod metadata;
mod model;
mod modify;
mod network;
mod notices;
pub mod openstack;
mod params;
mod queue;
mod region;
mod route53;
mod scaling;
mod seed;
mod server;
mod storage;
mod tags;
mod throttle;
mod xml;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
    time::Duration,
};

use natron_bus::lock;

pub use self::{
    balancers::TargetGroup,
    error::AwsError,
    faults::{Call, Calls, Garble, Hold},
    identity::TEMPORARY_SECRET,
    key_pairs::WINDOWS_PASSWORD,
    model::{
        Address, Association, Instance, Interface, InterfaceAttachment, Place, SpotRequest, State, Tags,
        Volume, VolumeAttachment,
    },
    notices::QUEUE,
    params::Params,
};
use self::{
    cloud::Cloud,
    faults::Fault,
    region::{Capacity, Power},
};

/// The account of the instance role, and of every access key that no other account has.
pub const ACCOUNT: &str = "123456789012";

/// An image that exists in every region.
pub const IMAGE: &str = "ami-0a1b2c3d4e5f60718";

/// An instance or a droplet, as far as its operating system can tell.
#[derive(Clone, Debug)]
pub struct Host {
    pub id: String,
    pub size: String,
    pub image: String,
    /// The public one first, if there is one.
    pub addresses: Vec<IpAddr>,
}

/// Gives instances something to run on. No method may block or call the simulator.
pub trait Hosts: Send + Sync {
    fn boot(&self, host: &Host);
    fn halt(&self, host: &Host);

    /// Copies the disk of a host that has been halted. Hosts of that image then boot from the copy.
    fn capture(&self, _host: &Host, _image: &str) {}

    /// What it has written to its serial console, if it has one.
    fn console(&self, _id: &str) -> Option<String> {
        None
    }
}

#[derive(Clone, Debug)]
pub struct Behaviour {
    /// From launch or start to `running`.
    pub boot_time: Duration,
    /// From the call to `terminated` or `stopped`.
    pub shutdown_time: Duration,
    /// How long a new instance stays unknown to other calls, and a change of its tags unseen.
    pub consistency_lag: Duration,
    /// How much earlier than the truth instances and droplets say that they were launched.
    pub launch_age: Duration,
    /// Whether EC2's published token buckets apply.
    pub throttled: bool,
    /// The most that a caller who pages gets at once.
    pub page_size: usize,
    /// Whether a listing of groups begins with an empty page, as it may.
    pub short_pages: bool,
    /// Until a change in Route 53 has reached every name server.
    pub dns_delay: Duration,
    /// Whether a launch of spot instances finds no capacity.
    pub lacks_spot: bool,
    /// How long role credentials last.
    pub credential_lifetime: Duration,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self {
            boot_time: Duration::ZERO,
            shutdown_time: Duration::ZERO,
            consistency_lag: Duration::ZERO,
            launch_age: Duration::ZERO,
            throttled: false,
            page_size: 1000,
            short_pages: true,
            dns_delay: Duration::ZERO,
            lacks_spot: false,
            credential_lifetime: Duration::from_secs(3600),
        }
    }
}

/// A running simulator. It has a thread of its own, so it serves blocking and async tests alike.
/// Dropping it halts its guests.
pub struct Sim {
    core: Arc<Core>,
    address: SocketAddr,
    runtime: Option<tokio::runtime::Runtime>,
}

struct Core {
    cloud: Mutex<Cloud>,
    hosts: Mutex<Option<Arc<dyn Hosts>>>,
}

impl Core {
    /// Brings the cloud up to the present, runs `act` on it, and tells the hosts what changed, in order.
    fn with<T>(&self, act: impl FnOnce(&mut Cloud) -> T) -> T {
        let mut cloud = lock(&self.cloud);
        cloud.advance();
        let result = act(&mut cloud);
        let changes = std::mem::take(&mut cloud.shared.power_changes);
        let hosts = lock(&self.hosts);
        drop(cloud);
        for (hosts, change) in
            hosts.iter().flat_map(|hosts| changes.iter().map(move |change| (hosts, change)))
        {
            match change {
                Power::On(host) => hosts.boot(host),
                Power::Off(host) => hosts.halt(host),
                Power::Capture(host, image) => hosts.capture(host, image),
            }
        }
        result
    }
}

impl Sim {
    pub fn start() -> anyhow::Result<Self> {
        Self::start_on(0)
    }

    pub fn start_on(port: u16) -> anyhow::Result<Self> {
        let cloud = Mutex::new(Cloud::new(addresses::Loopback::claim()?));
        let core = Arc::new(Core { cloud, hosts: Mutex::default() });
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.set_nodelay(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        let address = socket.local_addr()?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = {
            let _inside = runtime.enter();
            socket.listen(4096)?
        };
        let router = metadata::router()
            .merge(digitalocean::router())
            .merge(openstack::router())
            .route("/2013-04-01/{*path}", axum::routing::any(route53::serve))
            .fallback(server::query);
        runtime.spawn(axum::serve(listener, router.with_state(core.clone())).into_future());
        runtime.spawn(keep_time(core.clone()));
        Ok(Self { core, address, runtime: Some(runtime) })
    }

    /// The URL of EC2, STS and instance metadata alike.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The environment that sends an AWS SDK here and nowhere else.
    pub fn env(&self) -> [(&'static str, String); 2] {
        [("AWS_ENDPOINT_URL", self.endpoint()), ("AWS_EC2_METADATA_SERVICE_ENDPOINT", self.endpoint())]
    }

    pub fn set_hosts(&self, hosts: Arc<dyn Hosts>) {
        *lock(&self.core.hosts) = Some(hosts);
    }

    /// `sim.behave(|cloud| cloud.throttled = true)`
    pub fn behave(&self, change: impl FnOnce(&mut Behaviour)) {
        self.core.with(|cloud| change(&mut cloud.shared.behaviour));
    }

    fn inject(&self, calls: impl Into<Calls>, fault: Fault) {
        self.core.with(|cloud| cloud.faults.push((calls.into(), fault)));
    }

    /// Answers with this error, or error code, instead of acting.
    pub fn refuse(&self, calls: impl Into<Calls>, error: impl Into<AwsError>) {
        self.inject(calls, Fault::Refuse(error.into()));
    }

    /// Answers as if IAM forbade the call.
    pub fn deny(&self, calls: impl Into<Calls>) {
        self.inject(calls, Fault::Deny);
    }

    /// Answers as if this instance, droplet or address did not exist: a listing leaves it out, and a call that
    /// names it does not find it.
    pub fn omit(&self, calls: impl Into<Calls>, id: impl ToString) {
        self.inject(calls, Fault::Omit(Some(id.to_string())));
    }

    /// As [`Sim::omit`], for all of them.
    pub fn omit_all(&self, calls: impl Into<Calls>) {
        self.inject(calls, Fault::Omit(None));
    }

    /// Acts, then sends a reply that is not whole.
    pub fn garble(&self, calls: impl Into<Calls>, how: Garble) {
        self.inject(calls, Fault::Garble(how));
    }

    /// Acts, then breaks the connection.
    pub fn lose_reply(&self, calls: impl Into<Calls>) {
        self.inject(calls, Fault::LoseReply);
    }

    /// Acts at once and answers after `delay`.
    pub fn answer_late(&self, calls: impl Into<Calls>, delay: Duration) {
        self.inject(calls, Fault::AnswerLate(delay));
    }

    /// Stops calls just before their effect.
    pub fn hold_before(&self, calls: impl Into<Calls>) -> Hold {
        let (hold, gate) = Hold::new();
        self.inject(calls, Fault::HoldBefore(gate));
        hold
    }

    /// Stops calls between their effect and their reply.
    pub fn hold_after(&self, calls: impl Into<Calls>) -> Hold {
        let (hold, gate) = Hold::new();
        self.inject(calls, Fault::HoldAfter(gate));
        hold
    }

    /// Leaves room for only so many live instances of a size, in one zone or in each whole region.
    /// A launch that allows it gets part of what it asked for.
    pub fn limit_capacity(&self, size: &str, zone: Option<&str>, instances: usize) {
        let limit = Capacity { size: size.into(), zone: zone.map(Into::into), instances };
        self.core.with(|cloud| cloud.shared.capacity.push(limit));
    }

    /// Refuses launches past so many live instances in an account and region.
    pub fn limit_quota(&self, instances: usize) {
        self.core.with(|cloud| cloud.shared.quota = Some(instances));
    }

    /// As [`Sim::limit_quota`], for the sizes that start with `family`.
    pub fn limit_family_quota(&self, family: &str, instances: usize) {
        self.core.with(|cloud| cloud.shared.family_quotas.insert(family.into(), instances));
    }

    /// The next `count` instances go from `pending` to `terminated`, with a reason such as `Client.InternalError`.
    pub fn doom_next(&self, count: usize, reason: &str) {
        self.core.with(|cloud| cloud.shared.dooms.extend(vec![reason.to_owned(); count]));
    }

    /// Lifts every fault and limit.
    pub fn heal(&self) {
        self.core.with(|cloud| {
            cloud.faults.clear();
            cloud.identities.revoked.clear();
            cloud.shared.capacity.clear();
            cloud.shared.dooms.clear();
            cloud.shared.quota = None;
            cloud.shared.family_quotas.clear();
        });
    }

    pub fn revoke_key(&self, access_key: &str) {
        self.core.with(|cloud| cloud.identities.revoked.insert(access_key.into()));
    }

    /// Ends all role credentials issued so far, earlier than their holders were told.
    pub fn expire_credentials(&self) {
        let now = jiff::Timestamp::now();
        self.core
            .with(|cloud| cloud.identities.sessions.values_mut().for_each(|session| session.expires = now));
    }

    /// Terminates an instance as someone at the console would. False if there is no such live instance.
    pub fn terminate(&self, id: &str) -> bool {
        self.end(id, "Client.UserInitiatedShutdown")
    }

    /// Terminates an instance as a spot interruption would.
    pub fn interrupt(&self, id: &str) -> bool {
        self.end(id, "Server.SpotInstanceTermination")
    }

    /// Ends an instance or a droplet and leaves no trace of it, as EC2 does an hour after the end.
    pub fn forget(&self, id: &str) {
        self.terminate(id);
        self.core.with(|cloud| {
            cloud.team.remove(id, &mut cloud.shared);
            for region in cloud.regions.values_mut() {
                region.instances.remove(id);
            }
        });
    }

    pub fn backdate(&self, id: &str, age: Duration) {
        self.core.with(|cloud| cloud.instance_mut(id).map(|it| it.launched -= age));
    }

    /// Tags an instance as someone at the console would.
    pub fn set_tag(&self, id: &str, key: &str, value: &str) {
        self.core.with(|cloud| cloud.instance_mut(id).map(|it| it.tags.insert(key.into(), value.into())));
    }

    fn end(&self, id: &str, reason: &str) -> bool {
        let Some(instance) = self.instance(id).filter(Instance::is_live) else { return false };
        let place = Place { account: instance.account, region: instance.region };
        self.core.with(|cloud| cloud.at(place).begin(id, State::ShuttingDown, Some(reason)));
        true
    }
}

/// Guests must boot and halt on time even when nobody calls.
async fn keep_time(core: Arc<Core>) {
    loop {
        tokio::time::sleep(Duration::from_millis(25)).await;
        core.with(|_| ());
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        let running = self.instances().into_iter().filter(|instance| instance.state == State::Running);
        let droplets = self.droplets().into_iter().map(|droplet| droplet.host());
        if let Some(hosts) = lock(&self.core.hosts).take() {
            running.map(|instance| instance.host()).chain(droplets).for_each(|host| hosts.halt(&host));
        }
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
