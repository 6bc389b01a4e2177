//! What passes between a shim and its keeper: a kind, a length, and that many bytes.

use std::io::{self, Read};

pub const HEADER: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// To the keeper: bytes from the client.
    Stdin = b'i',
    /// To the keeper: the client has closed its end.
    StdinClosed = b'c',
    /// To the keeper: nobody reads stdout. The count of lines written, as eight bytes.
    StdoutClosed = b'h',
    /// To the shim: whole lines for the client.
    Stdout = b'o',
    /// To the shim: bytes that it may drop.
    Stderr = b'e',
    /// To the shim: the server's group leader as JSON, or `null`, to end if the keeper dies.
    Leader = b'l',
    /// To the shim: the status to exit with, as one byte.
    Exit = b'x',
}

pub fn header(kind: Kind, length: usize) -> [u8; HEADER] {
    let [a, b, c, d] =
        u32::try_from(length).expect("frames are cut well below 4 GiB").to_le_bytes();
    [kind as u8, a, b, c, d]
}

pub fn encode(kind: Kind, payload: &[u8]) -> Vec<u8> {
    [&header(kind, payload.len()), payload].concat()
}

pub fn parse_header(header: [u8; HEADER]) -> io::Result<(Kind, usize)> {
    use Kind::*;
    let [kind, length @ ..] = header;
    let kinds = [Stdin, StdinClosed, StdoutClosed, Stdout, Stderr, Leader, Exit];
    let kind =
        kinds.into_iter().find(|known| *known as u8 == kind).ok_or(io::ErrorKind::InvalidData)?;
    Ok((kind, u32::from_le_bytes(length) as usize))
}

/// Reads one whole frame, so that a keeper that dies in the middle of it tears no line.
pub fn read(stream: &mut impl Read, payload: &mut Vec<u8>) -> io::Result<Kind> {
    let mut header = [0; HEADER];
    stream.read_exact(&mut header)?;
    let (kind, length) = parse_header(header)?;
    payload.resize(length, 0);
    stream.read_exact(payload)?;
    Ok(kind)
}
