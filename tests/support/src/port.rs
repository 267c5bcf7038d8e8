use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use tokio::net::TcpSocket;

/// A loopback port that stays ours until dropped, even while no server listens on it.
///
/// It is held by a socket that is bound but never listens. Linux hands such a port to nobody who asks for a
/// free one, refuses connections to it, and lets a server that sets `SO_REUSEADDR` listen on it by number.
/// So parallel tests cannot race for a port, and a server can restart on the one that it had.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _holder: TcpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let holder = TcpSocket::new_v4().expect("a socket");
        holder.set_reuseaddr(true).expect("SO_REUSEADDR");
        holder.bind((Ipv4Addr::LOCALHOST, 0).into()).expect("a free loopback port");
        Self { address: holder.local_addr().expect("the bound address"), _holder: holder }
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn is_listening(&self) -> bool {
        TcpStream::connect(self.address).is_ok()
    }
}

/// Prints `127.0.0.1:NUMBER`.
impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(formatter)
    }
}
