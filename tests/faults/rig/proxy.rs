use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::common::{Port, Valkey};

/// Stands between replicas and a Valkey, to delay or lose its replies, or to put another in its place.
pub struct Proxy {
    port: Port,
    orders: watch::Sender<Orders>,
}

#[derive(Clone, Copy)]
struct Orders {
    target: SocketAddr,
    delay: Duration,
    hold_replies: bool,
    /// A change of this ends the open connections.
    cuts: u64,
}

impl Proxy {
    pub fn to(valkey: &Valkey) -> Self {
        let port = Port::reserve();
        let listener = std::net::TcpListener::bind(port.address()).expect("the reserved port");
        listener.set_nonblocking(true).expect("a non-blocking socket");
        let (orders, followed) = watch::channel(Orders {
            target: valkey.port().address(),
            delay: Duration::ZERO,
            hold_replies: false,
            cuts: 0,
        });
        // A thread of its own, because tests block.
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("a runtime").block_on(accept(listener, followed));
        });
        Self { port, orders }
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.port)
    }

    /// For new connections. Open ones stay where they are, as they do when a DNS name moves.
    pub fn point_at(&self, valkey: &Valkey) {
        self.orders.send_modify(|orders| orders.target = valkey.port().address());
    }

    pub fn delay_replies(&self, delay: Duration) {
        self.orders.send_modify(|orders| orders.delay = delay);
    }

    /// Commands still reach the server and run.
    pub fn hold_replies(&self) {
        self.orders.send_modify(|orders| orders.hold_replies = true);
    }

    pub fn release_replies(&self) {
        self.orders.send_modify(|orders| orders.hold_replies = false);
    }

    /// Ends the open connections, with the replies that they hold. New ones work.
    pub fn lose_replies(&self) {
        self.orders.send_modify(|orders| (orders.cuts, orders.hold_replies) = (orders.cuts + 1, false));
    }
}

async fn accept(listener: std::net::TcpListener, mut orders: watch::Receiver<Orders>) {
    let listener = TcpListener::from_std(listener).expect("a listener");
    loop {
        tokio::select! {
            Ok((client, _)) = listener.accept() => drop(tokio::spawn(relay(client, orders.clone()))),
            changed = orders.changed() => if changed.is_err() { return },
        }
    }
}

async fn relay(mut client: TcpStream, mut orders: watch::Receiver<Orders>) -> anyhow::Result<()> {
    let Orders { target, cuts, .. } = *orders.borrow();
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let mut cut = orders.clone();
    let replies = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            let delay = orders.wait_for(|now| !now.hold_replies && now.cuts == cuts).await?.delay;
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            to_client.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        _ = cut.wait_for(|now| now.cuts != cuts) => Ok(()),
        _ = tokio::io::copy(&mut from_client, &mut to_server) => Ok(()),
        outcome = replies => outcome,
    }
}
