//! One request over ZeroMQ's wire protocol (ZMTP 3.1, REQ, no security).
//!
//! The `zeromq` crate takes a heartbeat for an error, and Salt sends one whenever an answer takes ten seconds.

use anyhow::{Result, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;

const GREETING_START: &[u8] = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x01NULL";
const GREETING_LENGTH: usize = 64;
const READY: &[u8] = b"\x05READY\x0bSocket-Type\0\0\0\x03REQ";
const MAX_FRAME_BYTES: u64 = 64 << 20;

pub async fn request(mut peer: impl AsyncRead + AsyncWrite + Unpin, body: &[u8]) -> Result<Vec<u8>> {
    let mut greeting = GREETING_START.to_vec();
    greeting.resize(GREETING_LENGTH, 0);
    peer.write_all(&greeting).await?;
    peer.read_exact(&mut greeting).await?;
    ensure!(greeting[0] == 0xff && greeting[10] >= 3, "it does not speak ZeroMQ");
    peer.write_all(&frame(COMMAND, READY)).await?;
    let (_, handshake) = read_frame(&mut peer).await?;
    ensure!(handshake.starts_with(b"\x05READY"), "it refused the handshake");

    peer.write_all(&[frame(MORE, b""), frame(0, body)].concat()).await?;
    loop {
        let (flags, content) = read_frame(&mut peer).await?;
        if flags & (COMMAND | MORE) == 0 {
            return Ok(content);
        }
        // After its time to live, a ping has a context that the pong must repeat.
        if let (true, Some([_, _, context @ ..])) = (flags & COMMAND != 0, content.strip_prefix(b"\x04PING"))
        {
            peer.write_all(&frame(COMMAND, &[b"\x04PONG", context].concat())).await?;
        }
    }
}

fn frame(flags: u8, content: &[u8]) -> Vec<u8> {
    match u8::try_from(content.len()) {
        Ok(length) => [&[flags, length], content].concat(),
        Err(_) => [&[flags | LONG][..], &(content.len() as u64).to_be_bytes(), content].concat(),
    }
}

async fn read_frame(peer: &mut (impl AsyncRead + Unpin)) -> Result<(u8, Vec<u8>)> {
    let flags = peer.read_u8().await?;
    let length = if flags & LONG == 0 { peer.read_u8().await?.into() } else { peer.read_u64().await? };
    ensure!(length <= MAX_FRAME_BYTES, "it announced an answer of {length} bytes");
    let mut content = vec![0; length.try_into()?];
    peer.read_exact(&mut content).await?;
    Ok((flags, content))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_heartbeat_before_the_answer_is_answered() {
        let (client, mut server) = tokio::io::duplex(4096);
        let answer = [7; 300];
        let script = [
            [GREETING_START, &[0; 48]].concat(),
            frame(COMMAND, b"\x05READY"),
            frame(COMMAND, b"\x04PING\0\0hi"),
            frame(MORE, b""),
            frame(0, &answer),
        ];
        server.write_all(&script.concat()).await.unwrap();
        assert_eq!(request(client, b"ask").await.unwrap(), answer);

        let mut sent = Vec::new();
        server.read_to_end(&mut sent).await.unwrap();
        assert!(sent.ends_with(b"\x01\x00\x00\x03ask\x04\x07\x04PONGhi"), "{sent:?}");
    }
}
