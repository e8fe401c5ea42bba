//! Gzip, for sealed values that would otherwise not fit in a request, such as a map of thousands of machines.
//!
//! Gzip's first two bytes are all that marks such a value. That is a stored format: saved plans hold sealed values
//! of both kinds, and no migration can reach those.

use std::{
    borrow::Cow,
    io::{Read, Write},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use natron_schemas::{Code, Failure};

/// As for a map's file. It also bounds what a small message can unpack to.
const MAX_UNPACKED: usize = 16 << 20;
/// No msgpack map, array or string starts so.
const MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The body as it is if it has at most `room` bytes. The result can still be larger than that.
pub fn pack(body: Vec<u8>, room: usize) -> Result<Vec<u8>, Failure> {
    if body.len() <= room {
        return Ok(body);
    }
    if body.len() > MAX_UNPACKED {
        return Err(too_large());
    }
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    let packed = packer.write_all(&body).and_then(|()| packer.finish());
    packed.map_err(|error| Failure::new(Code::Internal, format!("could not compress a value: {error}")))
}

pub fn unpack(body: &[u8]) -> Result<Cow<'_, [u8]>, Failure> {
    if !body.starts_with(&MAGIC) {
        return Ok(body.into());
    }
    let mut unpacked = Vec::new();
    match GzDecoder::new(body).take(MAX_UNPACKED as u64 + 1).read_to_end(&mut unpacked) {
        Ok(length) if length > MAX_UNPACKED => Err(too_large()),
        Ok(_) => Ok(unpacked.into()),
        Err(error) => Err(Failure::new(Code::BadRequest, format!("a compressed value is damaged: {error}"))),
    }
}

fn too_large() -> Failure {
    let message = format!("the machines and their settings come to over {} MiB", MAX_UNPACKED >> 20);
    Failure::new(Code::TooLarge, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_does_not_fit_is_packed() {
        let body = b"\x81a body ".repeat(1000);
        assert_eq!(pack(body.clone(), body.len()).unwrap(), body);
        let packed = pack(body.clone(), 1000).unwrap();
        assert!(packed.len() < 1000);
        assert_eq!(unpack(&packed).unwrap(), body);
    }

    #[test]
    fn a_small_body_cannot_unpack_past_the_limit() {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(&vec![0; MAX_UNPACKED + 1]).unwrap();
        assert!(unpack(&packer.finish().unwrap()).unwrap_err().is(Code::TooLarge));
    }
}
