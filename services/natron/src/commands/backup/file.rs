//! A backup's file, which is a stored format: gzip around a header and then entries, each in msgpack.
//!
//! Gzip ends with a checksum and a length, so a file that is damaged or cut off fails before it has been read through.

use std::{
    fs::File,
    io::{BufRead, BufReader, BufWriter, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use natron_schemas::{Bytes, Time, codec};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

#[derive(Serialize, Deserialize)]
pub struct Header {
    /// That of the store.
    pub format: u32,
    pub taken: Time,
    pub installation: String,
    /// The public half.
    pub sealing_key: String,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub subject: String,
    pub body: Bytes,
}

/// The file appears only once it is whole, so an earlier backup of that name survives a failure.
pub struct Writer(GzEncoder<BufWriter<NamedTempFile>>);

impl Writer {
    pub fn beside(path: &Path, header: &Header) -> anyhow::Result<Self> {
        let path = std::path::absolute(path)?;
        let draft = NamedTempFile::new_in(path.parent().context("give a file's name")?)?;
        let mut writer = GzEncoder::new(BufWriter::new(draft), Compression::fast());
        writer.write_all(&codec::encode(header))?;
        Ok(Self(writer))
    }

    pub fn add(&mut self, entry: &Entry) -> std::io::Result<()> {
        self.0.write_all(&codec::encode(entry))
    }

    pub fn finish(self, path: &Path) -> anyhow::Result<()> {
        let draft = self.0.finish()?.into_inner()?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(())
    }
}

pub fn is_backup(path: &Path) -> bool {
    File::open(path)
        .is_ok_and(|file| rmp_serde::from_read::<_, Header>(GzDecoder::new(BufReader::new(file))).is_ok())
}

pub fn read(path: &Path) -> anyhow::Result<(Header, Vec<Entry>)> {
    let mut content = BufReader::new(GzDecoder::new(BufReader::new(File::open(path)?)));
    let header: Header = rmp_serde::from_read(&mut content)?;
    let mut entries = Vec::new();
    while !content.fill_buf()?.is_empty() {
        entries.push(rmp_serde::from_read(&mut content)?);
    }
    ensure!(content.into_inner().into_inner().fill_buf()?.is_empty(), "it has further bytes after its end");
    Ok((header, entries))
}
