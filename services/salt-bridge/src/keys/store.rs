//! The master's key store: files, or with `mmap_key` whatever its wheel functions reach.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
    sync::Arc,
};

use natron_schemas::{Failure, Time};

use super::ownership::{Held, PublicKey};
use crate::master::{Config, Master, blocking};

/// The store, locked against every other bridge on this host until it is dropped or the process dies.
pub struct KeyStore<'a> {
    master: &'a Master,
    config: Arc<Config>,
    _lock: File,
}

impl<'a> KeyStore<'a> {
    /// None if this host has no key store.
    pub async fn lock(master: &'a Master) -> Result<Option<Self>, Failure> {
        let config = Arc::new(master.config().await?);
        let opened = config.clone();
        let lock = blocking(move || {
            let locked = File::open(&opened.keys).and_then(|folder| folder.lock().map(|()| folder));
            optional(locked).map_err(|error| opened.explain("open the key store", &opened.keys, &error))
        });
        Ok(lock.await?.map(|_lock| Self { master, config, _lock }))
    }

    pub async fn read(&self, minion: &str) -> Result<Held, Failure> {
        if !self.config.keys_are_files {
            let found = self.master.wheel("key.print", minion).await?;
            let key = |folder: &str| found[folder][minion].as_str().map(|text| PublicKey(text.into()));
            let rejected = key("minions_rejected").is_some();
            return Ok(Held { accepted: key("minions"), pending: key("minions_pre"), rejected });
        }
        let config = self.config.clone();
        let minion = minion.to_owned();
        blocking(move || {
            let key = |folder: &str| {
                let path = config.keys.join(folder).join(&minion);
                let bytes =
                    optional(fs::read(&path)).map_err(|error| config.explain("read", &path, &error))?;
                Ok(bytes.map(|bytes| PublicKey(String::from_utf8_lossy(&bytes).into())))
            };
            let rejected = key("minions_rejected")?.is_some();
            Ok(Held { accepted: key("minions")?, pending: key("minions_pre")?, rejected })
        })
        .await
    }

    /// The accepted ids that are `name`, alone or with a domain.
    pub async fn accepted_under(&self, name: &str) -> Result<Vec<String>, Failure> {
        let mut ids = self.accepted(name).await?;
        ids.retain(|id| id.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')));
        Ok(ids)
    }

    /// The accepted ids that start with `prefix`, in order.
    pub async fn accepted(&self, prefix: &str) -> Result<Vec<String>, Failure> {
        let mut ids: Vec<String> = if self.config.keys_are_files {
            let config = self.config.clone();
            let path = self.config.keys.join("minions");
            blocking(move || {
                let files =
                    optional(fs::read_dir(&path)).map_err(|error| config.explain("list", &path, &error))?;
                Ok(files
                    .into_iter()
                    .flatten()
                    .flatten()
                    .flat_map(|file| file.file_name().into_string())
                    .collect())
            })
            .await?
        } else {
            let found = self.master.wheel("key.print", &format!("{prefix}*")).await?;
            found["minions"].as_object().into_iter().flatten().map(|(id, _)| id.clone()).collect()
        };
        ids.retain(|id| id.starts_with(prefix));
        ids.sort();
        Ok(ids)
    }

    /// No wheel function stores a given key, so other stores are only cleared for [`KeyStore::accept_pending`].
    /// They get the file too: Salt 3008.4 checks each request of a minion against it, whatever the store.
    pub async fn put(&self, minion: &str, key: PublicKey, held: &Held) -> Result<(), Failure> {
        let other = |held: &Option<PublicKey>| held.as_ref().is_some_and(|held| *held != key);
        if !self.config.keys_are_files && (other(&held.accepted) || other(&held.pending)) {
            self.delete(minion).await?;
        }
        self.tell_peers("accept", minion, Some(&key)).await?;
        let config = self.config.clone();
        let minion = minion.to_owned();
        blocking(move || {
            let path = config.keys.join("minions").join(&minion);
            write_key(&config.keys, &path, &key).map_err(|error| config.explain("write", &path, &error))?;
            unlink(
                &config,
                ["minions_pre", "minions_denied"].map(|folder| config.keys.join(folder).join(&minion)),
            )
        })
        .await
    }

    /// A cluster with no shared folder copies a key from the event that `salt-key` would fire. It comes before the change
    /// here, which is what makes a repeat unnecessary.
    async fn tell_peers(&self, act: &str, minion: &str, key: Option<&PublicKey>) -> Result<(), Failure> {
        if !self.config.has_isolated_peers {
            return Ok(());
        }
        let stamp = crate::master::stamp(Time::now());
        let event =
            serde_json::json!({"result": true, "act": act, "id": minion, "pub": key, "_stamp": stamp});
        self.master.fire("salt/key", &event).await
    }

    pub async fn accept_pending(&self, minion: &str) -> Result<(), Failure> {
        self.master.wheel("key.accept", minion).await.map(drop)
    }

    pub async fn delete(&self, minion: &str) -> Result<(), Failure> {
        self.tell_peers("delete", minion, None).await?;
        if !self.config.keys_are_files {
            self.master.wheel("key.delete", minion).await?;
        }
        let config = self.config.clone();
        let minion = minion.to_owned();
        blocking(move || {
            // Grains, pillar and mine data would otherwise pass to the next machine with this id.
            let _ = fs::remove_dir_all(config.cache.join("minions").join(&minion));
            for bank in ["grains", "pillar", "mine"] {
                let _ = fs::remove_file(config.cache.join(bank).join(format!("{minion}.p")));
            }
            let folders = ["minions_denied", "minions_pre", "minions"];
            unlink(&config, folders.map(|folder| config.keys.join(folder).join(&minion)))
        })
        .await
    }
}

/// Why keys could not be accepted, found without changing anything.
pub fn check(config: &Config) -> Result<(), Failure> {
    use nix::unistd::{AccessFlags, access};
    let accepted = config.keys.join("minions");
    [&config.keys].into_iter().chain(config.keys_are_files.then_some(&accepted)).try_for_each(|folder| {
        let usable = access(folder, AccessFlags::R_OK | AccessFlags::W_OK | AccessFlags::X_OK);
        usable.map_err(|errno| config.explain("write keys to", folder, &errno.into()))
    })
}

/// The master must never see half a key, and it may run as another user than the bridge.
fn write_key(store: &Path, path: &Path, key: &PublicKey) -> io::Result<()> {
    let draft = store.join(".natron-key");
    let owner = store.metadata()?;
    let hand_over = |file: &File| {
        if nix::unistd::geteuid().is_root() {
            fchown(file, Some(owner.uid()), Some(owner.gid()))
        } else {
            Ok(())
        }
    };
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        fs::create_dir(folder)?;
        hand_over(&File::open(folder)?)?;
    }
    optional(fs::remove_file(&draft))?;
    let mut file = File::create_new(&draft)?;
    file.write_all(key.0.as_bytes())?;
    file.set_permissions(fs::Permissions::from_mode(0o644))?;
    hand_over(&file)?;
    file.sync_all()?;
    fs::rename(&draft, path)
}

fn unlink(config: &Config, paths: impl IntoIterator<Item = PathBuf>) -> Result<(), Failure> {
    paths.into_iter().try_for_each(|path| {
        optional(fs::remove_file(&path)).map(drop).map_err(|error| config.explain("remove", &path, &error))
    })
}

fn optional<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
