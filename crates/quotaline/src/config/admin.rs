//! The settings of the admin port and of its records. `docs/admin.md` describes them for users.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use quotaline_records::AlertRule;
use url::Url;

use super::reader::Reader;
use super::schema::read_password;
use super::value::{self, Mistake, Parsed};
use super::{Address, Secret};

/// Shorter ones could be guessed, as nothing slows the guessing.
const MIN_TOKEN_CHARACTERS: usize = 16;
const ADDRESS: &str = "listen.admin";

#[derive(Clone, Debug, PartialEq)]
pub struct Admin {
    pub address: AdminAddress,
    pub tokens: Vec<Token>,
    /// `None` is an SQLite file in the state directory.
    pub database: Option<DatabaseUrl>,
    /// Whether every replica opens the same SQLite file.
    pub database_is_shared: bool,
    pub violation_retention: Duration,
    pub alerts: Alerts,
}

impl Default for Admin {
    fn default() -> Self {
        let rule = AlertRule { threshold: 5, window: Duration::from_secs(3600) };
        Self {
            address: AdminAddress::Usual,
            tokens: Vec::new(),
            database: None,
            database_is_shared: false,
            violation_retention: Duration::from_secs(7 * 86_400),
            alerts: Alerts { rule, interval: Duration::from_secs(300), webhook_url: None },
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum AdminAddress {
    /// If it is taken, the server runs without the port.
    Usual,
    /// If it is taken, the server does not start.
    Given(Address),
    Off,
}

impl AdminAddress {
    pub fn usual() -> Address {
        Address::loopback(6070)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub secret: Secret,
}

/// A later one may do all that an earlier one may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Viewer,
    Admin,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Admin => "admin",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum DatabaseUrl {
    Sqlite(PathBuf),
    /// With its password.
    Postgres(Secret),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Alerts {
    pub rule: AlertRule,
    pub interval: Duration,
    pub webhook_url: Option<Secret>,
}

pub(super) fn read(reader: &mut Reader, admin: &mut Admin) {
    let address = |text: &str| if value::is_off(text) { Ok(None) } else { value::address(text).map(Some) };
    match reader.get(ADDRESS, address) {
        Some(Some(Address::Unix(path))) => {
            admin.address = AdminAddress::Given(Address::Unix(reader.resolve(ADDRESS, path)));
        }
        Some(given) => admin.address = given.map_or(AdminAddress::Off, AdminAddress::Given),
        None => {}
    }
    let names = reader.names_under("admin.tokens");
    if let AdminAddress::Given(Address::Tcp { host, .. }) = &admin.address
        && names.is_empty()
        && !is_loopback(host)
    {
        let hint = "add [admin.tokens.NAME] with a `token` and a `role`, or listen on 127.0.0.1";
        reader.reject(ADDRESS, "reaches beyond this machine, and there are no tokens", hint);
    }
    names.into_iter().for_each(|name| read_token(reader, name, &mut admin.tokens));
    read_database(reader, admin);
    read_alerts(reader, admin);
}

/// Whether a name or an IP address, without brackets or a port, can only be this machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn read_token(reader: &mut Reader, name: String, tokens: &mut Vec<Token>) {
    let table = format!("admin.tokens.{name}");
    let [role_key, key, file_key] = ["role", "token", "token_file"].map(|key| format!("{table}.{key}"));
    let roles = [Role::Viewer, Role::Admin].map(|role| (role.name(), role));
    let role = reader.get(&role_key, |text| value::one_of(text, &roles));
    let secret = read_password(reader, &key);
    let given_key = if reader.layer(&file_key) > reader.layer(&key) { &file_key } else { &key };
    reader.require(&table, &role_key);
    reader.require(&table, given_key);
    let Some((role, secret)) = role.zip(secret) else { return };
    let hint = "make one with `openssl rand -hex 24`";
    if secret.expose().len() < MIN_TOKEN_CHARACTERS {
        reader.reject(given_key, &format!("gives a token of under {MIN_TOKEN_CHARACTERS} characters"), hint);
    } else if !secret.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
        reader.reject(given_key, "gives a token with a space, or a character that is not ASCII", hint);
    } else if let Some(twin) = tokens.iter().find(|other| other.secret == secret) {
        reader.reject(given_key, &format!("gives the same token as `{}`", twin.name), hint);
    }
    tokens.push(Token { name, role, secret });
}

fn read_database(reader: &mut Reader, admin: &mut Admin) {
    let password = read_password(reader, "database.password");
    admin.database = match reader.get("database.url", |text| database_url(text, password.as_ref())) {
        Some(DatabaseUrl::Sqlite(path)) => Some(DatabaseUrl::Sqlite(reader.resolve("database.url", path))),
        url => url,
    };
    let booleans = [("true", true), ("false", false)];
    reader.set(&mut admin.database_is_shared, "database.shared", |text| value::one_of(text, &booleans));
    reader.require("database.password", "database.url");
    reader.require("database.password_file", "database.url");
}

fn database_url(text: &str, password: Option<&Secret>) -> Parsed<DatabaseUrl> {
    let text = text.trim();
    let example = "write it as in postgres://user@host:5432/database, or sqlite:PATH";
    if let Some(path) = text.strip_prefix("sqlite:") {
        return match path.strip_prefix("//").unwrap_or(path) {
            "" | ":memory:" => Err(Mistake::new("names no file", example)),
            path if path.contains('?') => {
                Err(Mistake::new("has options, which SQLite needs none of", example))
            }
            path => Ok(DatabaseUrl::Sqlite(path.into())),
        };
    }
    // Left as they are, `/`, `?` and `#` in a password would make a part of it the host, which is logged.
    let advice = "percent-encode any `/`, `?`, `#` or `@` in a password, or use `database.password`";
    let hint = if text.contains('@') { advice } else { example };
    let mut url = Url::parse(text).map_err(|cause| Mistake::new(format!("is not a URL: {cause}"), hint))?;
    if !matches!(url.scheme(), "postgres" | "postgresql") {
        return Err(Mistake::new("is neither PostgreSQL's nor SQLite's", example));
    }
    if url[url::Position::BeforePath..].contains('@') {
        return Err(Mistake::new("has an `@` after its host", advice));
    }
    if let Some(password) = password {
        // This beats a password before the host.
        url.query_pairs_mut().append_pair("password", password.expose());
    }
    Ok(DatabaseUrl::Postgres(Secret::new(url)))
}

fn read_alerts(reader: &mut Reader, Admin { alerts, violation_retention, .. }: &mut Admin) {
    reader.set(violation_retention, "violations.retention", value::positive_duration);
    reader.set(&mut alerts.rule.threshold, "alerts.threshold", |text| {
        value::number(text, 1..=1_000_000_000).map(|number| number as u64)
    });
    reader.set(&mut alerts.rule.window, "alerts.window", value::positive_duration);
    reader.set(&mut alerts.interval, "alerts.interval", value::positive_duration);
    alerts.webhook_url = reader.get("alerts.webhook_url", webhook_url);
    for (shorter, longer, keys) in [
        (alerts.rule.window, *violation_retention, ["alerts.window", "violations.retention"]),
        (alerts.interval, alerts.rule.window, ["alerts.interval", "alerts.window"]),
    ] {
        if let Some(key) = keys.iter().find(|key| shorter > longer && reader.is_given(key)) {
            let hint = format!("`{}` must be no longer than `{}`", keys[0], keys[1]);
            reader.reject(key, "would let violations pass without an alert", &hint);
        }
    }
}

fn webhook_url(text: &str) -> Parsed<Secret> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(Secret::new)
        .ok_or_else(|| Mistake::new("is not a web address", "start it with https:// or http://"))
}
