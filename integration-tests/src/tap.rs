//! Sits between one process and its NATS server, and stops that process's effects at a chosen one.
//!
//! It lets a test kill the real binary at an exact point, with no hook in the product.

use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use natron_bus::{CancellationToken, lock};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

/// Given the subjects of the effects that have passed and that of the next, whether to stop before it.
type Rule = Box<dyn Fn(&[String], &str) -> bool + Send + Sync>;

pub struct Tap {
    port: u16,
    shared: Arc<Shared>,
    _listener: AbortOnDropHandle<()>,
}

struct Shared {
    rule: Rule,
    passed: Mutex<Vec<String>>,
    stopped: CancellationToken,
}

impl Tap {
    pub async fn start(
        server: u16,
        rule: impl Fn(&[String], &str) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let shared = Arc::new(Shared {
            rule: Box::new(rule),
            passed: Mutex::default(),
            stopped: CancellationToken::new(),
        });
        let relayed = shared.clone();
        let listen = async move {
            while let Ok((client, _)) = listener.accept().await {
                // It ends with an error when either side hangs up.
                let _ = relay(client, server, &relayed).await;
            }
        };
        Ok(Self { port, shared, _listener: AbortOnDropHandle::new(tokio::spawn(listen)) })
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// Resolves once the rule has stopped an effect. Nothing passes after that.
    pub async fn stopped(&self) {
        self.shared.stopped.cancelled().await;
    }

    pub fn passed(&self) -> Vec<String> {
        lock(&self.shared.passed).clone()
    }
}

/// A write, a message, a reply or an acknowledgement, as opposed to a read or a question.
fn is_effect(subject: &str, body: &[u8]) -> bool {
    let is_question =
        ["$JS.API.", "natron.v1.call.", "natron.v1.query."].iter().any(|start| subject.starts_with(start));
    let is_sign_of_life = body == b"+WPI\r\n" || (subject.starts_with("_INBOX") && body == b"\r\n");
    !is_question && !is_sign_of_life
}

async fn relay(client: TcpStream, server: u16, shared: &Shared) -> Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, server)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.into_split(), server.into_split());
    let outward = async {
        let mut from_client = BufReader::new(from_client);
        loop {
            let mut line = String::new();
            anyhow::ensure!(from_client.read_line(&mut line).await? > 0, "closed");
            let mut body = Vec::new();
            if let ["PUB" | "HPUB", subject, .., length] = line.split_whitespace().collect::<Vec<_>>()[..] {
                body.resize(length.parse::<usize>()? + 2, 0);
                from_client.read_exact(&mut body).await?;
                if is_effect(subject, &body) && !shared.stopped.is_cancelled() {
                    let mut passed = lock(&shared.passed);
                    if (shared.rule)(&passed, subject) {
                        shared.stopped.cancel()
                    } else {
                        passed.push(subject.into())
                    }
                }
            }
            if !shared.stopped.is_cancelled() {
                to_server.write_all(&[line.as_bytes(), &body].concat()).await?;
            }
        }
    };
    tokio::select! {
        ended = outward => ended,
        copied = tokio::io::copy(&mut from_server, &mut to_client) => Ok(copied.map(drop)?),
    }
}
