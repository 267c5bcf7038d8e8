//! Calls that do nothing but wait, for longer than any round lasts.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use prost::Message;
use quotaline_proto::v1::CheckLimitRequest;

use super::connection::{Connection, Headers};
use super::messages::{Method, framed};

const DEVICES: u64 = 1_000;
const CALLS_ON_A_CONNECTION: u64 = 4_000;
const MAX_WAIT: Duration = Duration::from_secs(86_400);

/// They wait until this is dropped.
pub struct Crowd(Vec<Connection>);

impl Crowd {
    pub const RULES: &str = r#"[[policy]]
domain = "crowd"
name = "device"
per = ["url"]
limits = [{ rate = "1/10m", algorithm = "token-bucket" }]
"#;

    /// Sends enough calls that `waiting` of them have to wait. The first for each device passes at once.
    pub fn gather(address: SocketAddr, waiting: u64) -> io::Result<Self> {
        let (mut crowd, mut scratch) = (Self(Vec::new()), vec![0; 1 << 16]);
        for call in 0..waiting + DEVICES {
            if call % CALLS_ON_A_CONNECTION == 0 {
                let headers = Method::Check.grpc_path().map(|path| Headers::new(path, MAX_WAIT));
                crowd.0.push(Connection::open(address, headers, usize::MAX)?);
            }
            let (connection, body) = (&mut crowd.0[(call / CALLS_ON_A_CONNECTION) as usize], request(call));
            let since = Instant::now();
            while !connection.has_room_for(body.len()) {
                if since.elapsed() > super::LONGEST_SILENCE {
                    return Err(io::Error::other("the server takes no more waiting calls"));
                }
                connection.flush()?;
                connection.receive(&mut scratch, drop)?;
            }
            connection.send(&body, since);
            connection.flush()?;
        }
        Ok(crowd)
    }

    /// Sends what the sockets had no room for.
    pub fn flush(&mut self) -> io::Result<()> {
        self.0.iter_mut().try_for_each(Connection::flush)
    }
}

fn request(call: u64) -> Vec<u8> {
    let request = CheckLimitRequest {
        domain: "crowd".into(),
        attributes: [("url".into(), format!("http://device-{}.test/diagnostics", call % DEVICES))].into(),
        max_wait: MAX_WAIT.try_into().ok(),
        ..Default::default()
    };
    framed(&request.encode_to_vec())
}
