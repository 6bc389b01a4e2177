//! The keeper's end of its socket: one task for each shim or command.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::outbox::{Backlog, Gathered, Outbox, RECHECK};
use super::{Inbox, Input, READ_SIZE};
use crate::control::frame::{self, HEADER, Kind};
use crate::control::{Hello, LONGEST_REQUEST, PROTOCOL, Reply, Request, line};
use crate::journal::ClientId;
use crate::sys::socket;

/// A peer that says nothing for this long must not keep the keeper alive.
const PATIENCE: Duration = Duration::from_secs(15);

/// The way to an attached shim.
pub struct Shim {
    outbox: Outbox,
    gathered: Gathered,
    /// Its server's backlog, which stops the reading of this shim.
    pub server_backlog: Arc<Backlog>,
    admitted: Option<oneshot::Sender<ClientId>>,
}

impl Shim {
    pub fn admit(&mut self, client: ClientId) {
        self.outbox.send(line(&Reply::Ok(None)), 0);
        self.admitted.take().map(|admitted| admitted.send(client));
    }

    pub fn backlog(&self) -> &Arc<Backlog> {
        &self.outbox.backlog
    }

    pub fn gather(&mut self, line: &str) {
        self.gathered.push(line, HEADER);
        if self.gathered.bytes.len() > 1 << 20 {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if self.gathered.lines > 0 {
            let Gathered { mut bytes, lines } = std::mem::take(&mut self.gathered);
            let header = frame::header(Kind::Stdout, bytes.len() - HEADER);
            bytes[..HEADER].copy_from_slice(&header);
            self.outbox.send(bytes, lines);
        }
    }

    pub fn send(&mut self, kind: Kind, payload: &[u8]) {
        self.flush();
        if kind != Kind::Stderr || !self.backlog().is_full() {
            self.outbox.send(frame::encode(kind, payload), 0);
        }
    }
}

pub async fn serve(stream: UnixStream, inbox: Inbox) {
    if socket::peer_is_owner(&stream) {
        let (reader, writer) = stream.into_split();
        // A peer that breaks the protocol is only hung up on: there is nobody else to tell.
        let _ =
            converse(BufReader::with_capacity(HEADER + READ_SIZE, reader), writer, &inbox).await;
    }
    let _ = inbox.send(Input::Finished).await;
}

async fn converse(
    mut reader: BufReader<OwnedReadHalf>,
    mut writer: OwnedWriteHalf,
    inbox: &Inbox,
) -> Result<()> {
    let hello: Hello = read_line(&mut reader).await?;
    writer.write_all(&line(&Hello::ours())).await?;
    ensure!(hello.protocol == PROTOCOL);
    match read_line(&mut reader).await? {
        Request::Order(order) => {
            let (reply, replied) = oneshot::channel();
            let _ = inbox.send(Input::Order(order, reply)).await;
            writer.write_all(&line(&replied.await?)).await?;
        }
        Request::Attach(launch) => {
            let (admitted, admission) = oneshot::channel();
            let server_backlog = Arc::<Backlog>::default();
            let shim = Shim {
                outbox: Outbox::spawn(writer, Arc::default()),
                gathered: Gathered::default(),
                server_backlog: server_backlog.clone(),
                admitted: Some(admitted),
            };
            let _ = inbox.send(Input::Attach(launch, shim)).await;
            let client = admission.await?;
            let lines_written = read_frames(reader, client, &server_backlog, inbox).await.ok();
            let _ = inbox.send(Input::ClientGone(client, lines_written)).await;
        }
    }
    Ok(())
}

async fn read_line<T: DeserializeOwned>(reader: &mut BufReader<OwnedReadHalf>) -> Result<T> {
    let mut line = Vec::new();
    timeout(PATIENCE, reader.take(LONGEST_REQUEST).read_until(b'\n', &mut line)).await??;
    Ok(serde_json::from_slice(&line)?)
}

/// Returns the count of lines that the shim wrote before its stdout closed.
async fn read_frames(
    mut reader: BufReader<OwnedReadHalf>,
    client: ClientId,
    server_backlog: &Backlog,
    inbox: &Inbox,
) -> Result<u64> {
    loop {
        // A shim that has died is read to its end, or a stuck server would hide its death.
        while server_backlog.is_full()
            && !reader.get_ref().ready(Interest::READABLE).await?.is_read_closed()
        {
            sleep(RECHECK).await;
        }
        let mut header = [0; HEADER];
        reader.read_exact(&mut header).await?;
        let (kind, length) = frame::parse_header(header)?;
        ensure!(length <= READ_SIZE);
        let mut payload = vec![0; length];
        reader.read_exact(&mut payload).await?;
        let input = match kind {
            Kind::Stdin => Input::FromClient(client, payload),
            Kind::StdinClosed => Input::StdinClosed(client),
            Kind::StdoutClosed => return Ok(u64::from_le_bytes(payload[..].try_into()?)),
            _ => continue,
        };
        let _ = inbox.send(input).await;
    }
}
