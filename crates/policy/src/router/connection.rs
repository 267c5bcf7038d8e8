//! `valkey_connection`: a URL, or `host:port` with the options of a .NET connection string.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::Problem;

/// The credentials go into the URL, so that they are not sent to a host that takes this one's place.
pub(super) fn url(connection: &str) -> Result<String, Box<Problem>> {
    let parts = || connection.split(',').map(str::trim).filter(|part| !part.is_empty());
    if parts().next().is_some_and(|first| first.split('=').next().is_some_and(|it| it.contains("://"))) {
        return Ok(connection.to_owned());
    }
    let [host] = Vec::from_iter(parts().filter(|part| !part.contains('=')))[..] else {
        let hint = "write HOST:PORT; for Cluster or Sentinel, remove this and use [valkey] in the main file";
        return Err(Problem::error("expected exactly one address").hint(hint).into());
    };
    let option = |name: &str| {
        let mut options = parts().filter_map(|part| part.split_once('='));
        options.rfind(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map_or("", |(_, value)| value.trim())
    };
    if !option("serviceName").is_empty() {
        let hint = "remove this, and use [valkey] in the main file";
        return Err(Problem::error("Sentinel cannot be set up from here").hint(hint).into());
    }
    let scheme = if option("ssl").eq_ignore_ascii_case("true") { "rediss" } else { "redis" };
    let [user, password] = ["user", "password"].map(|it| utf8_percent_encode(option(it), NON_ALPHANUMERIC));
    let credentials =
        if option("password").is_empty() { String::new() } else { format!("{user}:{password}@") };
    Ok(format!("{scheme}://{credentials}{host}/{}", option("defaultDatabase")))
}
