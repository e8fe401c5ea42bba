//! Key pairs, and the Windows password that is encrypted to them.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeySize, Pkcs1PublicEncryptingKey, PrivateDecryptingKey, PublicEncryptingKey};
use base64::prelude::*;

use super::Params;
use super::error::{AwsError, Reply};
use super::filter::{Resource, select};
use super::model::KeyPair;
use super::region::Ec2;
use super::xml::{Xml, done, xml};

/// The administrator's password on every instance whose key pair the simulator made.
pub const WINDOWS_PASSWORD: &str = "testing-generated";

/// What PKCS#8 puts before the PKCS#1 form of a 2048-bit key, which is the form that EC2 hands out.
const PKCS8_HEADER_LENGTH: usize = 26;

impl KeyPair {
    /// A new pair, and its private key as PEM.
    pub fn generate(name: &str) -> Option<(Self, String)> {
        let private = PrivateDecryptingKey::generate(KeySize::Rsa2048).ok()?;
        let public_key = Some(private.public_key().as_der().ok()?.as_ref().to_vec());
        let block =
            pem::Pem::new("RSA PRIVATE KEY", private.as_der().ok()?.as_ref().get(PKCS8_HEADER_LENGTH..)?);
        let text = pem::encode_config(&block, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF));
        Some((Self { name: name.into(), public_key }, text))
    }

    pub fn encrypted_password(&self) -> Option<String> {
        let key =
            Pkcs1PublicEncryptingKey::new(PublicEncryptingKey::from_der(self.public_key.as_ref()?).ok()?)
                .ok()?;
        let mut buffer = vec![0; key.ciphertext_size()];
        Some(BASE64_STANDARD.encode(key.encrypt(WINDOWS_PASSWORD.as_bytes(), &mut buffer).ok()?))
    }

    fn xml(&self) -> Xml {
        let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, self.name.as_bytes());
        let octets: Vec<_> = hash.as_ref().iter().map(|octet| format!("{octet:02x}")).collect();
        xml! {
            "keyName" => self.name,
            "keyFingerprint" => octets.join(":"),
            "keyPairId" => format!("key-0{}", octets[..8].concat()),
        }
    }
}

impl Ec2<'_> {
    pub fn key_pair(&self, name: &str) -> Reply<&KeyPair> {
        let found = self.here.key_pairs.get(name).or_else(|| self.shared.key_pairs.get(name));
        found.ok_or_else(|| {
            AwsError::new("InvalidKeyPair.NotFound", format!("The key pair '{name}' does not exist"))
        })
    }

    fn register(&mut self, pair: KeyPair) -> Reply {
        if self.key_pair(&pair.name).is_ok() {
            return Err(AwsError::new(
                "InvalidKeyPair.Duplicate",
                format!("The keypair '{}' already exists.", pair.name),
            ));
        }
        Ok(self.here.key_pairs.entry(pair.name.clone()).or_insert(pair).xml())
    }

    pub fn create_key_pair(&mut self, params: &Params) -> Reply {
        let (pair, material) =
            KeyPair::generate(params.required("KeyName")?).ok_or(AwsError::from("InternalError"))?;
        Ok(self.register(pair)?.then(xml! { "keyMaterial" => material }))
    }

    pub fn import_key_pair(&mut self, params: &Params) -> Reply {
        if !BASE64_STANDARD
            .decode(params.required("PublicKeyMaterial")?)
            .is_ok_and(|key| key.starts_with(b"ssh-"))
        {
            return Err(AwsError::new("InvalidKey.Format", "Key is not in valid OpenSSH public key format"));
        }
        self.register(KeyPair { name: params.required("KeyName")?.into(), public_key: None })
    }

    pub fn delete_key_pair(&mut self, params: &Params) -> Reply {
        let name = params.required("KeyName")?;
        self.here.key_pairs.remove(name).or_else(|| self.shared.key_pairs.remove(name));
        Ok(done())
    }

    pub fn describe_key_pairs(&mut self, params: &Params) -> Reply {
        for name in params.list("KeyName") {
            self.key_pair(&name)?;
        }
        let all = self.here.key_pairs.values().chain(self.shared.key_pairs.values());
        select(all, params, usize::MAX)?.render("keySet", KeyPair::xml)
    }
}

impl Resource for KeyPair {
    const ID_PARAMETER: &str = "KeyName";
    const FILTERS: &[&str] = &["key-name"];

    fn id(&self) -> &str {
        &self.name
    }

    fn field(&self, _: &str) -> Option<String> {
        Some(self.name.clone())
    }
}
