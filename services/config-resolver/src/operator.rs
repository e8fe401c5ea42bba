//! How the operator's own maps come to be as trusted as their profiles, though they too travel over the bus.
//!
//! An operator is whoever can read the broker's sealing key, and so could open every secret anyway. The command line
//! lists what in a layer of settings needs trust, and seals that list from the sealing key to itself. Nobody
//! without the key can make such a box. It permits those very values and no others, and it stays in each
//! machine's declaration, so a retry needs no new one.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, TryStreamExt, stream};
use natron_bus::{Bus, XKey};
use natron_salt_config::{Node, Origin, file};
use natron_schemas::{
    Bytes, Code, Digest, Failure, Sealable, Sealed, Settings, codec, internal::broker::Envelope,
};
use natron_settings::sdb::addresses;
use serde_json::{Value as Json, json};

use crate::{
    entry::{ATTACHMENTS, BOXES, DEFAULTS, VARIABLES},
    keys::{self, Kind},
    permits::{Claim, Permits},
};

/// One for each layer that a declaration can be merged from.
const MAX_BOXES: usize = 4;
const AT_ONCE: usize = 32;
const TEMPLATE_KEYS: [&str; 3] = ["userdata_file", "script", "os"];

/// What in one layer needs trust.
#[derive(Default)]
struct Needs {
    permits: BTreeSet<Digest>,
    /// The first thing that would be refused without them, as opposed to a template that would only see less.
    refused: Option<String>,
}

impl Needs {
    fn add(&mut self, layer: &Node, files: &HashMap<String, String>) {
        for (key, node) in layer.entries() {
            if keys::kind_with(key, node) == Some(Kind::Trusted) {
                self.permits.insert(Claim::Setting(key, node).digest());
                self.refused.get_or_insert_with(|| format!("`{key}`"));
            }
            for address in addresses(node) {
                self.permits.insert(Claim::Address(address).digest());
                self.refused.get_or_insert_with(|| format!("the sdb:// address in `{key}`"));
            }
            let template = node.as_str().filter(|_| TEMPLATE_KEYS.contains(&key));
            if let Some((path, text)) = template.and_then(|path| files.get_key_value(path)) {
                self.permits.extend([Claim::Template(text), Claim::TemplatePath(path)].map(Claim::digest));
            }
            if key == "userdata_template" {
                self.permits.insert(Claim::Setting(key, node).digest());
            }
        }
    }
}

/// Adds to each of a request's `layers` the proof that it is the operator's. Without the sealing key there is no
/// proof, and what needs one is refused.
pub fn add_proof(mut layers: Vec<&mut Settings>, sealing_key: Option<&XKey>) -> Result<(), Failure> {
    let attached = layers.iter().filter_map(|layer| layer.get(ATTACHMENTS)?.as_object()).flatten();
    let text = |content: &Json| file::decode(content.as_str()?.as_bytes()).ok();
    let files = attached.filter_map(|(path, content)| Some((path.clone(), text(content)?))).collect();
    let mut made: HashMap<Digest, Json> = HashMap::new();
    for layer in &mut layers {
        let mut settings = Node::empty_map(&Origin::named(""));
        for (key, json) in layer.iter().filter(|(key, _)| *key != ATTACHMENTS) {
            settings.insert(key, Node::from_json(json, &Origin::named("")));
        }
        let mut needs = Needs::default();
        [Some(&settings), settings.get(DEFAULTS)]
            .into_iter()
            .flatten()
            .for_each(|part| needs.add(part, &files));
        let key = match (sealing_key, needs.refused) {
            (Some(key), _) if !needs.permits.is_empty() => key,
            (None, Some(what)) => return Err(not_an_operator(&what)),
            _ => continue,
        };
        let id = Digest::of(&needs.permits);
        if !made.contains_key(&id) {
            made.insert(id.clone(), seal(key, &needs.permits)?);
        }
        let variables = layer.entry(VARIABLES.to_owned()).or_insert_with(|| json!({}));
        if let Some(variables) = variables.as_object_mut() {
            variables.insert(BOXES.into(), json!({ id.as_str(): made[&id] }));
        }
    }
    Ok(())
}

fn not_an_operator(what: &str) -> Failure {
    let message = format!(
        "{what} may come only from a provider, a profile or an operator's own map, and this user cannot read the \
         sealing key of the bus's credential-broker; put it in a profile, run the command where the services run, \
         or name the key in natron.sealing_key_file"
    );
    Failure::new(Code::Forbidden, message)
}

fn seal(key: &XKey, permits: &BTreeSet<Digest>) -> Result<Json, Failure> {
    let list: Settings = permits.iter().map(|digest| (digest.to_string(), Json::Null)).collect();
    let envelope = Envelope { audience: Settings::AUDIENCE, value: Bytes(codec::encode(&list)) };
    Ok(json!(natron_bus::seal_to(key, &key.public_key(), &envelope)?))
}

fn boxes(layer: &Settings) -> impl Iterator<Item = Sealed<Settings>> {
    let all = layer.get(VARIABLES).and_then(|variables| variables.get(BOXES)?.as_object());
    let all = all.into_iter().flat_map(|all| all.values().take(MAX_BOXES));
    // A box opens only if it was made with the private half of `from` or of `to`. Here those are one.
    all.filter_map(|sealed| serde_json::from_value::<Sealed<Settings>>(sealed.clone()).ok())
        .filter(|sealed| sealed.from == sealed.to)
}

/// The boxes of a request that the broker could open.
#[derive(Default)]
pub struct Proofs(HashMap<Digest, Permits>);

impl Proofs {
    pub async fn open(bus: &Bus, layers: Vec<&Settings>) -> Result<Self, Failure> {
        let distinct: HashMap<_, _> =
            layers.into_iter().flat_map(boxes).map(|sealed| (Digest::of(&sealed), sealed)).collect();
        let open = |(id, sealed): (Digest, Sealed<Settings>)| async move {
            let list = match bus.open(&sealed).await {
                Ok(list) => list,
                // A forgery permits nothing.
                Err(failure) if failure.is(Code::BadRequest) => Settings::new(),
                Err(failure) => return Err(failure),
            };
            Ok((id, Permits(list.keys().cloned().map(Digest).collect())))
        };
        stream::iter(distinct).map(open).buffer_unordered(AT_ONCE).try_collect().await.map(Self)
    }

    /// What the boxes in `layer` permit.
    pub fn of(&self, layer: &Settings) -> Permits {
        let mut permits = Permits::default();
        boxes(layer)
            .filter_map(|sealed| self.0.get(&Digest::of(&sealed)))
            .for_each(|more| permits.extend(more));
        permits
    }
}
