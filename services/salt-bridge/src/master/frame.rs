//! The messages on the master's sockets: the msgpack map `{head, body}`, after a four-byte length in
//! some patch releases.

use std::io::ErrorKind;

use rmpv::ValueRef;
use serde_json::Value;

/// Far above any event that a master passes on.
const MAX_FRAME_BYTES: usize = 256 << 20;
/// As rmpv counts, which is two for each level.
const MAX_DEPTH: usize = 120;
/// msgpack for "a map of two". No length below [`MAX_FRAME_BYTES`] starts with this byte.
const BARE_START: u8 = 0x82;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Prefixed,
    Bare,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the master sent something that is not an event frame")]
pub struct InvalidFrame;

/// An event's body: its tag, two newlines, and its data.
pub fn body(tag: &str, data: &Value) -> Vec<u8> {
    [tag.as_bytes(), b"\n\n", &natron_schemas::codec::encode(data)].concat()
}

/// The tag, and the data still packed.
pub fn split(body: &[u8]) -> Option<(&str, &[u8])> {
    let end = body.windows(2).position(|pair| pair == b"\n\n")?;
    Some((str::from_utf8(&body[..end]).ok()?, &body[end + 2..]))
}

pub fn encode(body: &[u8], framing: Framing) -> Vec<u8> {
    let message =
        rmpv::Value::Map(vec![("head".into(), rmpv::Value::Map(vec![])), ("body".into(), body.into())]);
    let message = natron_schemas::codec::encode(&message);
    match framing {
        Framing::Bare => message,
        Framing::Prefixed => [&(message.len() as u32).to_be_bytes(), message.as_slice()].concat(),
    }
}

/// Cuts a stream into bodies. It tells the framing of each message from its first byte.
#[derive(Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    consumed: usize,
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        self.buffer.extend_from_slice(bytes);
    }

    pub fn next_body(&mut self) -> Result<Option<&[u8]>, InvalidFrame> {
        let pending = &self.buffer[self.consumed..];
        let (mut rest, announced) = match pending.split_first_chunk() {
            None => return Ok(None),
            Some(([BARE_START, _, _, _], _)) => (pending, None),
            Some((length, rest)) => (rest, Some(u32::from_be_bytes(*length) as usize)),
        };
        match announced {
            Some(length) if length > MAX_FRAME_BYTES => return Err(InvalidFrame),
            Some(length) if length > rest.len() => return Ok(None),
            _ => {}
        }
        let available = rest.len();
        let message = match rmpv::decode::read_value_ref_with_max_depth(&mut rest, MAX_DEPTH) {
            Ok(message) => message,
            Err(error) => {
                let more_to_come = announced.is_none() && error.kind() == ErrorKind::UnexpectedEof;
                return if more_to_come && available <= MAX_FRAME_BYTES {
                    Ok(None)
                } else {
                    Err(InvalidFrame)
                };
            }
        };
        if announced.is_some_and(|length| length != available - rest.len()) {
            return Err(InvalidFrame);
        }
        self.consumed = self.buffer.len() - rest.len();
        body_of(message).map(Some).ok_or(InvalidFrame)
    }
}

fn body_of(message: ValueRef<'_>) -> Option<&[u8]> {
    let ValueRef::Map(fields) = message else { return None };
    fields.into_iter().find_map(|field| match field {
        (ValueRef::String(name), ValueRef::Binary(body)) if name.as_bytes() == b"body" => Some(body),
        _ => None,
    })
}

/// Python's msgpack as JSON. Bytes and keys become text, and extension types become null.
pub fn unpack(mut packed: &[u8]) -> Result<Value, rmpv::decode::Error> {
    rmpv::decode::read_value_ref_with_max_depth(&mut packed, MAX_DEPTH).map(to_json)
}

fn to_json(value: ValueRef<'_>) -> Value {
    let key = |key| match key {
        // As JSON, each level of keys within keys would double the backslashes of the one below.
        ValueRef::Array(_) | ValueRef::Map(_) => key.to_string(),
        scalar => match to_json(scalar) {
            Value::String(text) => text,
            other => other.to_string(),
        },
    };
    match value {
        ValueRef::Nil | ValueRef::Ext(..) => Value::Null,
        ValueRef::Boolean(truth) => truth.into(),
        ValueRef::Integer(number) => number.as_i64().map_or_else(|| number.as_u64().into(), Value::from),
        ValueRef::F32(number) => number.into(),
        ValueRef::F64(number) => number.into(),
        ValueRef::String(text) => String::from_utf8_lossy(text.as_bytes()).into(),
        ValueRef::Binary(bytes) => String::from_utf8_lossy(bytes).into(),
        ValueRef::Array(items) => items.into_iter().map(to_json).collect(),
        ValueRef::Map(fields) => {
            fields.into_iter().map(|(name, value)| (key(name), to_json(value))).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    const RECORDED: &[u8] = b"\x82\xa4head\x80\xa4body\xc4\x0bt/len\n\n\x81\xa1a\x01";

    fn decode(stream: &[u8], packet: usize) -> Result<Vec<Vec<u8>>, InvalidFrame> {
        let mut decoder = Decoder::default();
        let mut bodies = Vec::new();
        for bytes in stream.chunks(packet) {
            decoder.feed(bytes);
            while let Some(body) = decoder.next_body()? {
                bodies.push(body.to_vec());
            }
        }
        Ok(bodies)
    }

    #[test]
    fn frames_are_as_a_master_writes_them() {
        let body = body("t/len", &json!({"a": 1}));
        assert_eq!(encode(&body, Framing::Bare), RECORDED);
        assert_eq!(encode(&body, Framing::Prefixed), [b"\0\0\0\x19", RECORDED].concat());
        let (tag, data) = split(&body).unwrap();
        assert_eq!((tag, unpack(data).unwrap()), ("t/len", json!({"a": 1})));
    }

    #[test]
    fn a_wrong_length_is_refused() {
        assert_eq!(decode(&[b"\0\0\0\x18", RECORDED].concat(), 7), Err(InvalidFrame));
        assert_eq!(decode(b"\x7f\xff\xff\xff", 7), Err(InvalidFrame));
    }

    #[test]
    fn endless_nesting_is_refused() {
        assert!(unpack(&[0x91; 100_000]).is_err());
    }

    #[test]
    fn keys_within_keys_grow_no_faster_than_their_depth() {
        let nested = [&[0x81; 20][..], &[0xc0; 21]].concat();
        assert!(unpack(&nested).unwrap().to_string().len() < 400);
    }

    #[test]
    fn python_values_that_json_lacks_become_text() {
        assert_eq!(
            unpack(b"\x82\x01\xc4\x02hi\xc3\xa1\xff").unwrap(),
            json!({"1": "hi", "true": "\u{fffd}"})
        );
    }

    fn framing() -> impl Strategy<Value = Framing> {
        prop_oneof![Just(Framing::Bare), Just(Framing::Prefixed)]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(4505),
            failure_persistence: None,
            ..ProptestConfig::with_cases(500)
        })]

        #[test]
        fn any_mix_of_framings_survives_any_packet_size(
            frames in vec((vec(any::<u8>(), 0..400), framing()), 0..8),
            packet in 1..600_usize,
        ) {
            let stream: Vec<u8> = frames.iter().flat_map(|(body, framing)| encode(body, *framing)).collect();
            let bodies: Vec<_> = frames.into_iter().map(|(body, _)| body).collect();
            prop_assert_eq!(decode(&stream, packet), Ok(bodies));
        }

        #[test]
        fn damage_gives_the_same_result_in_any_packet_size(
            framing in framing(),
            damage in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
            packet in 1..40_usize,
        ) {
            let mut stream = encode(&body("a/b", &json!({"c": [1, {"d": null}]})), framing).repeat(3);
            for (place, byte) in damage {
                *place.get_mut(&mut stream) = byte;
            }
            let whole = decode(&stream, stream.len());
            for (_, data) in whole.iter().flatten().filter_map(|body| split(body)) {
                let _ = unpack(data);
            }
            prop_assert_eq!(decode(&stream, packet), whole);
        }
    }
}
