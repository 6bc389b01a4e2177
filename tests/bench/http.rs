//! `serve --url` beside the direct way to the same server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use crate::home::{Home, LANEWATCH};
use crate::measure::{ROUNDS, alternate, compare, report_memory, timed};
use crate::peers::Answers;

const SESSIONS: usize = 200;
const CALL: &str = r#"{"name":"work","arguments":{"size":8}}"#;

/// A thread for each connection, which does no more than find the id. It stays busy for
/// `work` on each request.
pub fn serve(work: Duration) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    eprintln!("http://{}/mcp", listener.local_addr().unwrap());
    for stream in listener.incoming().flatten() {
        stream.set_nodelay(true).unwrap();
        thread::spawn(move || {
            let (mut input, mut answers) = (BufReader::new(&stream), Answers::default());
            while let Some((_, request)) = read_message(&mut input) {
                let (start, mut body) = (std::time::Instant::now(), Vec::new());
                let status = answers.write(&request, &mut body).map_or(202, |()| 200);
                while start.elapsed() < work {}
                let head = format!("HTTP/1.1 {status} OK\r\nmcp-session-id: 1");
                write_message(&stream, &head, &body);
            }
        });
    }
}

fn write_message(mut stream: &TcpStream, head: &str, body: &[u8]) {
    let length = body.len();
    let head =
        format!("{head}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n");
    let _ = stream.write_all(&[head.as_bytes(), body].concat());
}

/// Its session and its body.
fn read_message(input: &mut impl BufRead) -> Option<(Option<String>, Vec<u8>)> {
    let (mut session, mut length, mut line) = (None, 0, String::new());
    while input.read_line(&mut line).ok().filter(|read| *read > 0)? > 2 {
        match line.trim_end().split_once(": ") {
            Some(("content-length", digits)) => length = digits.parse().ok()?,
            Some(("mcp-session-id", id)) => session = Some(id.to_owned()),
            _ => {}
        }
        line.clear();
    }
    let mut body = Vec::new();
    input.take(length).read_to_end(&mut body).ok()?;
    Some((session, body))
}

struct Client {
    stream: BufReader<TcpStream>,
    head: String,
    last_id: u64,
}

impl Client {
    fn connect(address: &str, login: usize) -> Client {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        let head = format!(
            "POST /mcp HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {login:032}\r\n\
             accept: application/json, text/event-stream"
        );
        let mut client = Client { stream: BufReader::new(stream), head, last_id: 0 };
        let session = client.request("initialize", r#"{"protocolVersion":"2025-11-25"}"#);
        client.head += &format!("\r\nmcp-session-id: {}", session.unwrap());
        client.request("tools/list", "{}");
        client
    }

    fn request(&mut self, method: &str, params: &str) -> Option<String> {
        self.last_id += 1;
        let id = self.last_id;
        let body =
            format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#);
        write_message(self.stream.get_ref(), &self.head, body.as_bytes());
        let (session, answer) = read_message(&mut self.stream).unwrap();
        assert!(memchr::memmem::find(&answer, br#""result":"#).is_some());
        session
    }
}

pub fn round_trips() {
    for work in ["0", "100", "500"] {
        let home = Home::new();
        let start = |program: &std::ffi::OsStr, arguments: &[&str]| {
            let mut child =
                home.command(program, arguments).stderr(Stdio::piped()).spawn().unwrap();
            let mut line = String::new();
            BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
            (child, line.split('/').nth(2).unwrap().to_owned())
        };
        let (mut server, direct) =
            start(std::env::current_exe().unwrap().as_ref(), &["http", work]);
        let url = format!("http://{direct}/mcp");
        let (mut proxy, through) =
            start(LANEWATCH.as_ref(), &["serve", "--listen", "0", "--url", &url]);

        let mut clients = [&direct, &through].map(|address| Client::connect(address, 0));
        let call = |client: &mut Client| timed(|| _ = client.request("tools/call", CALL));
        let name = format!("serve --url, a server that works {work} µs");
        compare(&name, "direct", alternate(&mut clients, (ROUNDS, 500), call));

        if work == "100" {
            let mut crowd: Vec<_> = (1..=SESSIONS).map(|n| Client::connect(&through, n)).collect();
            thread::scope(|scope| {
                for client in &mut crowd {
                    scope.spawn(|| (0..20).for_each(|_| _ = client.request("tools/call", CALL)));
                }
            });
            report_memory(&format!("serve, {SESSIONS} busy sessions"), &[proxy.id()]);
        }
        home.stop();
        server.kill().unwrap();
        [&mut server, &mut proxy].into_iter().for_each(|child| _ = child.wait());
    }
}
