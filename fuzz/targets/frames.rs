//! Any stream from the event socket gives the same events in packets of any size. The first byte is that size.

#![no_main]

#[allow(dead_code)]
#[path = "../../services/salt-bridge/src/master/frame.rs"]
mod frame;

fn decode(stream: &[u8], packet: usize) -> (Vec<Vec<u8>>, Result<(), frame::InvalidFrame>) {
    let (mut decoder, mut bodies) = (frame::Decoder::default(), Vec::new());
    let end = stream.chunks(packet).try_for_each(|bytes| {
        decoder.feed(bytes);
        while let Some(body) = decoder.next_body()? {
            bodies.push(body.to_vec());
        }
        Ok(())
    });
    (bodies, end)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [packet, stream @ ..] = input else { return };
    let whole = decode(stream, usize::MAX);
    assert_eq!(decode(stream, usize::from(*packet) + 1), whole);
    // Replies on the request port are unpacked with no frame around them.
    for packed in whole.0.iter().filter_map(|body| Some(frame::split(body)?.1)).chain([stream]) {
        if let Ok(data) = frame::unpack(packed) {
            assert!(
                data.to_string().len() <= 64 * (packed.len() + 1),
                "{} bytes grew too much",
                packed.len()
            );
        }
    }
});
