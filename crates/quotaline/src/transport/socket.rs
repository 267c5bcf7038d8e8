//! A listening socket, TCP or Unix.

use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use socket2::{Domain, SockRef, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

use crate::config::Address;

/// Room for every worker of a fleet of gateways to reconnect at once. The system may lower it.
const BACKLOG: i32 = 4096;
/// Finds a vanished peer in about two minutes. HTTP/2 pings would cost each call three locks and clock reads.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));

pub type Stream = Either<TcpStream, UnixStream>;

/// The other end of a connection.
#[derive(Clone, Copy, Debug)]
pub enum Peer {
    Ip(IpAddr),
    Unix,
    Unknown,
}

impl Peer {
    pub(super) fn of(stream: &Stream) -> Self {
        match stream {
            Either::Left(tcp) => tcp.peer_addr().map_or(Self::Unknown, |it| Self::Ip(it.ip().to_canonical())),
            Either::Right(_) => Self::Unix,
        }
    }
}

pub enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

impl Socket {
    pub fn bind(address: &Address) -> io::Result<Self> {
        if let Address::Unix(path) = address {
            return Ok(Self::Unix(bind_unix(path)?, path.clone()));
        }
        let mut outcome = Err(io::Error::other("the host has no address"));
        for candidate in address.sockets()? {
            outcome = bind_tcp(candidate);
            // Moving on from a port that is taken would leave two servers answering under one name.
            if !outcome.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AddrInUse) {
                break;
            }
        }
        outcome.map(Self::Tcp)
    }

    /// With the port that the system picked, if it was asked to.
    pub fn address(&self) -> io::Result<Address> {
        match self {
            Self::Tcp(listener) => listener.local_addr().map(Address::from),
            Self::Unix(_, path) => Ok(Address::Unix(path.clone())),
        }
    }

    pub async fn accept(&self) -> io::Result<Stream> {
        match self {
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                // These fail only if the peer has gone already, which the first read will show.
                _ = stream.set_nodelay(true);
                _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
                Ok(Either::Left(stream))
            }
            Self::Unix(listener, _) => Ok(Either::Right(listener.accept().await?.0)),
        }
    }
}

/// Has the current thread's scheduler watch the stream, in place of the one that accepted it.
pub fn adopt(stream: Stream) -> io::Result<Stream> {
    Ok(match stream {
        Either::Left(tcp) => Either::Left(TcpStream::from_std(tcp.into_std()?)?),
        Either::Right(unix) => Either::Right(UnixStream::from_std(unix.into_std()?)?),
    })
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            _ = fs::remove_file(path);
        }
    }
}

fn bind_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Takes over the socket file of a server that was killed, but no other file.
fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
        fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_unix_socket_replaces_only_a_dead_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("grpc.sock");
        let address = Address::Unix(path.clone());

        fs::write(&path, "someone's file").unwrap();
        assert!(Socket::bind(&address).is_err());
        fs::remove_file(&path).unwrap();

        // Shut down, since a process that another test forks can hold the descriptor for a moment.
        let dead = std::os::unix::net::UnixListener::bind(&path).unwrap();
        _ = SockRef::from(&dead).shutdown(std::net::Shutdown::Both);
        drop(dead);
        let live = Socket::bind(&address).unwrap();
        assert!(Socket::bind(&address).is_err());
        drop(live);
        assert!(!path.exists());
    }

    #[tokio::test]
    async fn a_port_in_use_is_an_error() {
        let first = Socket::bind(&Address::loopback(0)).unwrap();
        let Address::Tcp { port, .. } = first.address().unwrap() else { panic!("not TCP") };
        let error = Socket::bind(&Address::Tcp { host: "localhost".into(), port }).err().unwrap();
        assert_eq!(error.kind(), io::ErrorKind::AddrInUse);
    }
}
