//! Sends what has changed to StatsD over TCP, as envoyproxy/ratelimit does, or to DogStatsD over UDP.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UdpSocket};
use tokio_util::sync::CancellationToken;

use super::mapper::Labels;
use super::{BUCKETS_MS, Mapper, RESPONSE_TIME, Stats, Timings};

const SEND_TIMEOUT: Duration = Duration::from_secs(3);
/// Fits the usual Ethernet frame.
const DATAGRAM_BYTES: usize = 1432;

#[derive(Debug)]
pub struct Statsd {
    pub host: String,
    pub port: u16,
    pub interval: Duration,
    pub tags: Labels,
    /// Set for DogStatsD.
    pub mogrifiers: Option<Mapper>,
}

#[derive(Default)]
struct Reading {
    counters: BTreeMap<String, u64>,
    timings: [Timings; BUCKETS_MS.len() + 1],
}

impl Statsd {
    /// Sends at each interval, and once more when told to stop.
    pub async fn run(self, stats: Arc<Stats>, stop: CancellationToken) {
        let (statsd, mut sent, mut failing) = (Arc::new(self), Arc::new(Reading::default()), false);
        loop {
            let is_last = stop.run_until_cancelled(tokio::time::sleep(statsd.interval)).await.is_none();
            let (sink, stats, before) = (statsd.clone(), stats.clone(), sent.clone());
            // With many names this takes long enough to hold up calls.
            let read = tokio::task::spawn_blocking(move || {
                let now = Reading { counters: stats.counters(), timings: stats.timings() };
                (sink.lines(&before, &now), now)
            });
            let Ok((lines, now)) = read.await else { return };
            let outcome = tokio::time::timeout(SEND_TIMEOUT, statsd.send(&lines)).await;
            match outcome.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(()) => (sent, failing) = (Arc::new(now), false),
                Err(error) if !std::mem::replace(&mut failing, true) => tracing::warn!(
                    "cannot send to StatsD at {}:{}: {error}; USE_STATSD=false turns it off",
                    statsd.host,
                    statsd.port
                ),
                Err(_) => {}
            }
            if is_last {
                return;
            }
        }
    }

    fn lines(&self, before: &Reading, now: &Reading) -> Vec<String> {
        let counters = now.counters.iter().filter_map(|(name, &count)| {
            // A count that has fallen was swept and started again.
            let more = count.checked_sub(before.counters.get(name).copied().unwrap_or(0)).unwrap_or(count);
            (more > 0).then(|| self.line(name, &format!("{more}|c")))?
        });
        // One sample stands for all calls of a bucket, so that a flush does not grow with the traffic.
        let timers = now.timings.iter().zip(before.timings).filter_map(|(now, before)| {
            let (calls, ms) =
                ((now.calls - before.calls) as f64, (now.micros - before.micros) as f64 / 1000.);
            (calls > 0.)
                .then(|| self.line(RESPONSE_TIME, &format!("{:.3}|ms|@{}", ms / calls, 1. / calls)))?
        });
        counters.chain(timers).collect()
    }

    fn line(&self, name: &str, value: &str) -> Option<String> {
        let Some(mogrifiers) = &self.mogrifiers else {
            let tags: String = self.tags.iter().map(|(tag, value)| format!(".__{tag}={value}")).collect();
            return Some(format!("{name}{tags}:{value}\n"));
        };
        let mapped = mogrifiers.map(name)?;
        let tags = self.tags.iter().chain(&mapped.labels);
        let tags: Vec<_> = tags.map(|(tag, value)| format!("{tag}:{}", value.replace(',', "_"))).collect();
        Some(format!(
            "{}:{value}{}{}\n",
            mapped.name,
            if tags.is_empty() { "" } else { "|#" },
            tags.join(",")
        ))
    }

    async fn send(&self, lines: &[String]) -> io::Result<()> {
        let address = (self.host.as_str(), self.port);
        if lines.is_empty() {
            return Ok(());
        }
        if self.mogrifiers.is_none() {
            return TcpStream::connect(address).await?.write_all(lines.concat().as_bytes()).await;
        }
        let peer = tokio::net::lookup_host(address).await?.min_by_key(|peer| peer.is_ipv6());
        let peer = peer.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let any: IpAddr =
            if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let (socket, mut datagram) = (UdpSocket::bind((any, 0)).await?, String::new());
        for (number, line) in lines.iter().enumerate() {
            datagram.push_str(line);
            if lines.get(number + 1).is_none_or(|next| datagram.len() + next.len() > DATAGRAM_BYTES) {
                socket.send_to(std::mem::take(&mut datagram).as_bytes(), peer).await?;
            }
        }
        Ok(())
    }
}
