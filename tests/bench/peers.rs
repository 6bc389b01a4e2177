//! A client, a server and a relay that do as little as they can, so that the proxy shows.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

/// Payloads are source code, whose quotes and line breaks cost a parser more than filler does.
pub const SOURCE: &str = include_str!("overhead.rs");

pub const DELTAS: usize = 100_000;
const THREAD: &str = r#""threadId":"01a2add0-647a-7952-a6fe-1227d2484e7a""#;
const BUFFER: usize = 64 << 10;

pub struct Client {
    process: Child,
    answers: BufReader<ChildStdout>,
    line: Vec<u8>,
    last_id: u64,
}

impl Client {
    fn spawn(command: &mut Command) -> Client {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let answers = BufReader::with_capacity(BUFFER, process.stdout.take().unwrap());
        Client { process, answers, line: Vec::new(), last_id: 0 }
    }

    /// Of an app-server.
    pub fn host(command: &mut Command) -> Client {
        let mut host = Client::spawn(command);
        host.exchange(1, "initialize", r#"{"clientInfo":{"name":"bench"}}"#);
        host
    }

    pub fn turn(&mut self) -> Duration {
        let start = Instant::now();
        self.exchange(1, "turn/start", &format!("{{{THREAD}}}"));
        for _ in 0..DELTAS {
            self.line.clear();
            assert!(self.answers.read_until(b'\n', &mut self.line).unwrap() > 0);
        }
        start.elapsed()
    }

    pub fn connect(command: &mut Command) -> Client {
        let mut client = Client::spawn(command);
        client.exchange(
            1,
            "initialize",
            r#"{"protocolVersion":"2025-11-25","clientInfo":{"name":"bench"}}"#,
        );
        client.exchange(1, "tools/list", "{}");
        client
    }

    /// Sends `count` calls at once, each for a result of `size` bytes, and reads every answer.
    pub fn call(&mut self, count: usize, size: usize, payload: &str) -> Duration {
        let params =
            format!(r#"{{"name":"work","arguments":{{"size":{size},"content":{payload}}}}}"#);
        let time = self.exchange(count, "tools/call", &params);
        assert!(self.line.len() > size && self.line.ends_with(b"\"done\":true}}\n"));
        time
    }

    fn exchange(&mut self, count: usize, method: &str, params: &str) -> Duration {
        let mut requests = Vec::new();
        for _ in 0..count {
            self.last_id += 1;
            let id = self.last_id;
            writeln!(
                requests,
                r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#
            )
            .unwrap();
        }
        let start = Instant::now();
        self.process.stdin.as_mut().unwrap().write_all(&requests).unwrap();
        for _ in 0..count {
            self.line.clear();
            assert!(self.answers.read_until(b'\n', &mut self.line).unwrap() > 0);
        }
        start.elapsed()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill();
        self.process.wait().unwrap();
    }
}

fn unbuffered(stream: impl AsFd) -> File {
    stream.as_fd().try_clone_to_owned().unwrap().into()
}

fn number_after(line: &[u8], key: &[u8]) -> Option<usize> {
    let rest = &line[memchr::memmem::find(&line[..line.len().min(200)], key)? + key.len()..];
    Some(
        rest.iter()
            .take_while(|byte| byte.is_ascii_digit())
            .fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0')),
    )
}

#[derive(Default)]
pub struct Answers(HashMap<Option<usize>, String>);

impl Answers {
    /// A notification gets none.
    pub fn write(&mut self, request: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let make = |size: &Option<usize>| match size {
            None => r#"{"tools":[{"name":"work","inputSchema":{"type":"object"}}]}"#.to_owned(),
            Some(size) => {
                let text: String = SOURCE.chars().cycle().take(*size).collect();
                let text = serde_json::Value::from(text);
                format!(r#"{{"content":[{{"type":"text","text":{text}}}],"done":true}}"#)
            }
        };
        let result = self.0.entry(number_after(request, br#""size":"#)).or_insert_with_key(make);
        let id = number_after(request, br#""id":"#)?;
        writeln!(out, r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#).ok()
    }
}

/// Answers all the requests that one read brings in one write.
pub fn serve() {
    let (mut input, mut output) =
        (BufReader::with_capacity(BUFFER, unbuffered(io::stdin())), unbuffered(io::stdout()));
    let (mut line, mut batch, mut answers) = (Vec::new(), Vec::new(), Answers::default());
    while input.read_until(b'\n', &mut line).unwrap() > 0 {
        answers.write(&line, &mut batch);
        if input.buffer().is_empty() {
            output.write_all(&batch).unwrap();
            batch.clear();
        }
        if memchr::memmem::find(&line[..line.len().min(60)], b"turn/start").is_some() {
            stream_deltas(&mut output);
        }
        line.clear();
    }
}

/// A write each, as Codex does.
fn stream_deltas(output: &mut File) {
    let ids = r#""turnId":"01a2add0-65d6-7351-a27e-a82c199ccb88","itemId":"msg_1""#;
    let params = format!(r#"{{{THREAD},{ids},"delta":" word"}}"#);
    let delta = format!("{{\"method\":\"item/agentMessage/delta\",\"params\":{params}}}\n");
    (0..DELTAS).for_each(|_| output.write_all(delta.as_bytes()).unwrap());
}

pub fn relay(log: &str) {
    let log = File::options().append(true).create(true).open(log).unwrap();
    let copy = |from: &mut dyn Read, to: &mut dyn Write| {
        let mut buffer = vec![0; BUFFER];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            (&log).write_all(&buffer[..length]).unwrap();
            to.write_all(&buffer[..length]).unwrap();
        }
    };
    let mut server = Command::new(std::env::current_exe().unwrap());
    let mut server =
        server.arg("server").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut to_server, mut from_server) =
        (server.stdin.take().unwrap(), server.stdout.take().unwrap());
    thread::scope(|scope| {
        scope.spawn(move || copy(&mut unbuffered(io::stdin()), &mut to_server));
        copy(&mut from_server, &mut unbuffered(io::stdout()));
    });
    server.wait().unwrap();
}
