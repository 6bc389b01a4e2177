//! Just enough blocking HTTP/1.1 for both ends, with one exchange a connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use serde_json::Value;

use super::PATIENCE;

pub type Headers<'a> = &'a [(&'a str, &'a str)];

/// A request or a response, as text. A given `content-length` stands, so that it can be wrong.
pub(super) fn compose(first_line: &str, headers: Headers<'_>, body: &str) -> String {
    let length = body.len().to_string();
    let defaults = [("connection", "close"), ("content-length", &length)];
    let lines = overridden(&defaults, headers).into_iter();
    let lines: String = lines.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    format!("{first_line}\r\n{lines}\r\n{body}")
}

pub(super) fn overridden<'a>(
    defaults: &[(&'a str, &'a str)],
    given: Headers<'a>,
) -> Vec<(&'a str, &'a str)> {
    let kept = defaults.iter().filter(|(name, _)| given.iter().all(|(other, _)| other != name));
    kept.chain(given).copied().collect()
}

#[derive(Clone, Debug)]
pub struct Head {
    pub first_line: String,
    headers: Vec<(String, String)>,
}

impl Head {
    /// `None` if the other end has closed.
    pub(super) fn read(input: &mut impl BufRead) -> Option<Head> {
        let mut lines = input.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first_line = lines.next()?;
        let header = |line: String| {
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()))
        };
        Some(Head { first_line, headers: lines.filter_map(header).collect() })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut given = self.headers.iter().filter(|(other, _)| other == name);
        let first = given.next().map(|(_, value)| value.as_str());
        // Node joins the two, and then knows no such session.
        assert!(given.next().is_none(), "{name} is there twice");
        first
    }

    pub(super) fn length(&self) -> u64 {
        self.header("content-length").map_or(0, |length| length.parse().unwrap())
    }
}

/// A request that has been sent. Dropping it cuts the connection.
pub struct Pending(BufReader<TcpStream>);

impl Pending {
    /// `target` is a method and a path.
    pub(super) fn send(to: SocketAddr, target: &str, headers: Headers<'_>, body: &str) -> Pending {
        let host = to.to_string();
        let headers = overridden(&[("host", &host)], headers);
        let mut socket = TcpStream::connect(to).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = compose(&format!("{target} HTTP/1.1"), &headers, body);
        socket.write_all(request.as_bytes()).unwrap();
        Pending(BufReader::new(socket))
    }

    #[track_caller]
    pub fn response(mut self) -> Response {
        let head = Head::read(&mut self.0).expect("a response comes");
        let status = head.first_line.split(' ').nth(1).unwrap().parse().unwrap();
        let body: Box<dyn BufRead> = match head.header("transfer-encoding") {
            Some(_) => Box::new(BufReader::new(Chunks { input: self.0, left: 0 })),
            None => Box::new(self.0.take(head.length())),
        };
        Response { status, head, body }
    }
}

/// Its body is read only when asked for.
pub struct Response {
    pub status: u16,
    pub head: Head,
    body: Box<dyn BufRead>,
}

impl Response {
    pub fn text(self) -> String {
        io::read_to_string(self.body).unwrap()
    }

    /// The next message, whether the body is JSON or a stream of events.
    #[track_caller]
    pub fn message(&mut self) -> Value {
        if self.head.header("content-type") != Some("text/event-stream") {
            return serde_json::from_reader(&mut self.body).unwrap();
        }
        self.field("data").parse().unwrap()
    }

    /// The next value of this field in a stream of events. Comments must not keep a test waiting.
    #[track_caller]
    pub fn field(&mut self, name: &str) -> String {
        let (prefix, deadline) = (format!("{name}: "), Instant::now() + PATIENCE);
        let lines = (&mut self.body).lines().map(Result::unwrap);
        let mut lines = lines.take_while(|_| Instant::now() < deadline);
        let value = lines.find_map(|line| line.strip_prefix(&prefix).map(str::to_owned));
        value.expect("the stream has another event")
    }
}

struct Chunks {
    input: BufReader<TcpStream>,
    left: usize,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 {
            let mut lines = (&mut self.input).lines();
            let size = lines.find(|line| !line.as_ref().is_ok_and(String::is_empty)).transpose()?;
            self.left = size.map_or(0, |size| usize::from_str_radix(&size, 16).unwrap());
        }
        let count = (&mut self.input).take(self.left as u64).read(buffer)?;
        self.left -= count;
        Ok(count)
    }
}
