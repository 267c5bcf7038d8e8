//! What sentinels and cluster nodes say about where the data is.

use quotaline_core::Partition;
use redis::{Value, cmd};

use super::keys::cluster_slot;
use super::node::Node;

/// A host and a port. An empty host means the informant's own.
pub(super) type Address = (String, u16);

/// The primary that a sentinel names, after the number of the last failover that it knows of.
pub(super) async fn primary(sentinel: &Node, master: &str) -> Result<(u64, Address), String> {
    let about_master = |cause| format!("{cause} (asked for the master {master:?})");
    // In this order, a failover between the two cannot lend its number to the old address.
    let state: std::collections::HashMap<String, String> =
        sentinel.ask(cmd("SENTINEL").arg("master").arg(master)).await.map_err(about_master)?;
    let address = sentinel.ask(cmd("SENTINEL").arg("get-master-addr-by-name").arg(master)).await;
    let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok());
    Ok((epoch.unwrap_or(0), address.map_err(about_master)?))
}

/// The owner of each partition that has one.
pub(super) async fn owners(member: &Node) -> Result<Vec<(Partition, Address)>, String> {
    let ranges: Vec<Vec<Value>> = member.ask(cmd("CLUSTER").arg("SLOTS")).await?;
    let owner = |partition| ranges.iter().find_map(|range| owner_in(range, cluster_slot(partition)));
    Ok(Partition::all().filter_map(|partition| Some((partition, owner(partition)?))).collect())
}

fn owner_in(range: &[Value], slot: u16) -> Option<Address> {
    let [Value::Int(first), Value::Int(last), Value::Array(primary), ..] = range else { return None };
    let (host, port) = match &primary[..] {
        _ if !(*first..=*last).contains(&slot.into()) => return None,
        [Value::BulkString(host), Value::Int(port), ..] => (str::from_utf8(host).ok()?, port),
        [Value::Nil, Value::Int(port), ..] => ("", port),
        _ => return None,
    };
    Some((host.into(), (*port).try_into().ok()?))
}
