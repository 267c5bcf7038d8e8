//! Just enough of an HTTP/2 client to make one kind of unary gRPC call, or else to carry HTTP/1.1.
//!
//! A general client costs as much as the server that it measures, and here it must share a core with Valkey.
//! This one never decodes a header: a call failed if its stream ends without a verdict in the body.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};

use super::http1;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEADER: usize = 9;
const FIRST_WINDOW: i64 = 65_535;
const OUR_WINDOW: u32 = 1 << 30;

mod kind {
    pub const DATA: u8 = 0;
    pub const HEADERS: u8 = 1;
    pub const RST_STREAM: u8 = 3;
    pub const SETTINGS: u8 = 4;
    pub const PING: u8 = 6;
    pub const GOAWAY: u8 = 7;
    pub const WINDOW_UPDATE: u8 = 8;
}

mod flag {
    pub const ACK: u8 = 1;
    pub const END_STREAM: u8 = 1;
    pub const END_HEADERS: u8 = 4;
}

mod setting {
    pub const MAX_CONCURRENT_STREAMS: [u8; 2] = [0, 3];
    pub const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
}

/// A call's headers in HPACK. As with Envoy, the first call stores them and later ones refer to them.
#[derive(Clone)]
pub struct Headers {
    storing: Vec<u8>,
    referring: Vec<u8>,
}

impl Headers {
    pub fn new(path: &str, timeout: Duration) -> Self {
        const POST_AND_HTTP: [u8; 2] = [0x83, 0x86];
        const STORE: u8 = 0x40;
        const NEWEST_STORED: u8 = 0x80 | 62;

        let timeout = format!("{}m", timeout.as_millis());
        let headers = [
            (":path", path),
            (":authority", "bench"),
            ("te", "trailers"),
            ("content-type", "application/grpc"),
            ("grpc-timeout", &timeout),
        ];
        let mut storing = POST_AND_HTTP.to_vec();
        for (name, value) in headers {
            // Each text is under 127 bytes, so its length takes one.
            storing.extend([&[STORE, name.len() as u8], name.as_bytes()].concat());
            storing.extend([&[value.len() as u8], value.as_bytes()].concat());
        }
        let references = (0..headers.len() as u8).rev().map(|age| NEWEST_STORED + age);
        Self { storing, referring: POST_AND_HTTP.into_iter().chain(references).collect() }
    }
}

/// A call that has been sent.
pub struct Call {
    pub due: Instant,
    pub reply: Vec<u8>,
}

pub struct Connection {
    socket: TcpStream,
    /// `None` for HTTP/1.1, where calls are numbered like streams and end in order.
    headers: Option<Headers>,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    calls: HashMap<u32, Call>,
    max_calls: usize,
    next_stream: u32,
    send_window: i64,
    /// Bytes of replies that the server has not been given new room for.
    received: u32,
}

impl Connection {
    pub fn open(address: SocketAddr, headers: Option<Headers>, max_calls: usize) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let mut outgoing = Vec::new();
        if headers.is_some() {
            outgoing.extend(PREFACE);
            let settings = [&setting::INITIAL_WINDOW_SIZE[..], &OUR_WINDOW.to_be_bytes()].concat();
            put_frame(&mut outgoing, kind::SETTINGS, 0, 0, &settings);
            put_frame(&mut outgoing, kind::WINDOW_UPDATE, 0, 0, &OUR_WINDOW.to_be_bytes());
        }
        Ok(Self {
            socket,
            headers,
            incoming: Vec::new(),
            outgoing,
            calls: HashMap::new(),
            max_calls,
            next_stream: 1,
            send_window: FIRST_WINDOW,
            received: 0,
        })
    }

    pub fn in_flight(&self) -> usize {
        self.calls.len()
    }

    pub fn has_room_for(&self, body_length: usize) -> bool {
        self.calls.len() < self.max_calls && self.send_window >= body_length as i64
    }

    /// Queues a call, whose body must fit the 16 KiB of one frame.
    pub fn send(&mut self, body: &[u8], due: Instant) {
        if let Some(Headers { storing, referring }) = &self.headers {
            let headers = if self.next_stream == 1 { storing } else { referring };
            put_frame(&mut self.outgoing, kind::HEADERS, flag::END_HEADERS, self.next_stream, headers);
            put_frame(&mut self.outgoing, kind::DATA, flag::END_STREAM, self.next_stream, body);
            self.send_window -= body.len() as i64;
        } else {
            self.outgoing.extend_from_slice(body);
        }
        self.calls.insert(self.next_stream, Call { due, reply: Vec::new() });
        self.next_stream += 2;
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if !self.outgoing.is_empty() {
            let written = unless_blocked(self.socket.write(&self.outgoing))?;
            self.outgoing.drain(..written.unwrap_or(0));
        }
        Ok(())
    }

    pub fn interest(&self) -> PollFd<'_> {
        let writing = if self.outgoing.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        PollFd::new(self.socket.as_fd(), PollFlags::POLLIN | writing)
    }

    /// Reads what has arrived, and hands over each call that has ended.
    pub fn receive(&mut self, scratch: &mut [u8], mut ended: impl FnMut(Call)) -> io::Result<()> {
        match unless_blocked(self.socket.read(scratch))? {
            None => return Ok(()),
            Some(0) => return Err(io::Error::other("the server closed a connection")),
            Some(length) => self.incoming.extend_from_slice(&scratch[..length]),
        }
        let mut incoming = std::mem::take(&mut self.incoming);
        let mut used = 0;
        while self.headers.is_none()
            && let Some(response) = http1::first_response(&incoming[used..])
        {
            used += response.len();
            let oldest = self.next_stream - 2 * self.calls.len() as u32;
            self.calls.remove(&oldest).map(|call| Call { reply: response.into(), ..call }).map(&mut ended);
        }
        while self.headers.is_some()
            && let Some(frame) = Frame::parse(&incoming[used..])
        {
            used += FRAME_HEADER + frame.payload.len();
            self.handle(&frame)?.map(&mut ended);
        }
        incoming.drain(..used);
        self.incoming = incoming;
        if self.received > OUR_WINDOW / 2 {
            let room = std::mem::take(&mut self.received);
            put_frame(&mut self.outgoing, kind::WINDOW_UPDATE, 0, 0, &room.to_be_bytes());
        }
        Ok(())
    }

    fn handle(&mut self, frame: &Frame) -> io::Result<Option<Call>> {
        let &Frame { kind, flags, stream, payload } = frame;
        match kind {
            kind::DATA => {
                self.received += payload.len() as u32;
                self.calls.entry(stream).and_modify(|call| call.reply.extend_from_slice(payload));
            }
            kind::HEADERS if flags & flag::END_STREAM != 0 => return Ok(self.calls.remove(&stream)),
            kind::RST_STREAM => return Ok(self.calls.remove(&stream)),
            kind::SETTINGS if flags & flag::ACK == 0 => {
                for pair in
                    payload.chunks_exact(6).filter(|pair| pair[..2] == setting::MAX_CONCURRENT_STREAMS)
                {
                    self.max_calls = self.max_calls.min(number(&pair[2..]) as usize);
                }
                put_frame(&mut self.outgoing, kind::SETTINGS, flag::ACK, 0, &[]);
            }
            kind::PING if flags & flag::ACK == 0 => {
                put_frame(&mut self.outgoing, kind, flag::ACK, 0, payload)
            }
            kind::WINDOW_UPDATE if stream == 0 => self.send_window += i64::from(number(payload)),
            kind::GOAWAY => {
                let reason = String::from_utf8_lossy(payload.get(8..).unwrap_or_default());
                return Err(io::Error::other(format!("the server sent GOAWAY {reason}")));
            }
            _ => {}
        }
        Ok(None)
    }
}

struct Frame<'a> {
    kind: u8,
    flags: u8,
    stream: u32,
    payload: &'a [u8],
}

impl<'a> Frame<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk::<FRAME_HEADER>()?;
        let payload = rest.get(..number(&header[..3]) as usize)?;
        Some(Self { kind: header[3], flags: header[4], stream: number(&header[5..]), payload })
    }
}

fn put_frame(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    let [_, high, middle, low] = (payload.len() as u32).to_be_bytes();
    out.extend_from_slice(&[high, middle, low, kind, flags]);
    out.extend_from_slice(&stream.to_be_bytes());
    out.extend_from_slice(payload);
}

fn number(big_endian: &[u8]) -> u32 {
    big_endian.iter().fold(0, |sum, &byte| sum << 8 | u32::from(byte))
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
