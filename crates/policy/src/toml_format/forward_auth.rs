//! The `[domain.NAME.forward_auth]` table.

use std::path::Path;
use std::time::Duration;

use ipnet::IpNet;
use toml::de::DeTable;

use super::reader::{Field, Reader};
use crate::Period;
use crate::forward_auth::{ForwardAuth, Jwt, KeySource, Part};
use crate::native::parse_network;

const KEY_SOURCES: [&str; 4] = ["secret_env", "secret_file", "public_key_file", "jwks_url"];
const JWKS_REFRESH: Duration = Duration::from_secs(300);

impl Reader<'_> {
    pub(super) fn forward_auth(&mut self, field: Field) -> Option<ForwardAuth> {
        let table = self.table(field, "start it with [domain.NAME.forward_auth]")?;
        self.check_keys(table, &["attributes", "trusted_proxies", "ipv6_prefix", "jwt"]);
        let mut settings = ForwardAuth::default();
        if let Some(field) = Field::of(table, "trusted_proxies") {
            settings.trusted_proxies = field.items().filter_map(|item| self.proxy(item)).collect();
        }
        if let Some(field) = Field::of(table, "ipv6_prefix") {
            match self.integer::<i64>(field) {
                Some(bits @ 1..=128) => settings.ipv6_prefix = bits as u8,
                Some(_) => self.report(field, "the number is out of range", "use 1 to 128"),
                None => {}
            }
        }
        let jwt = Field::of(table, "jwt");
        settings.jwt = jwt.and_then(|field| self.jwt(field));
        let hint = "write attributes = { key = \"header:x-api-key\" }";
        let attributes = Field::of(table, "attributes").and_then(|field| self.table(field, hint));
        for field in attributes.into_iter().flat_map(Field::all) {
            self.check_name(field, field.key);
            let Some(part) = self.part(field) else { continue };
            if matches!(part, Part::Claim(_)) && jwt.is_none() {
                let hint = "say which tokens to believe under [domain.NAME.forward_auth.jwt]";
                self.report(field, "a claim can only come from a verified token", hint);
            }
            settings.attributes.retain(|(name, _)| name != field.key);
            settings.attributes.push((field.key.into(), part));
        }
        Some(settings)
    }

    fn proxy(&mut self, field: Field) -> Option<IpNet> {
        let text = self.text(field)?;
        let network = parse_network(text);
        if network.is_none() {
            let hint = "write an address, or a network such as \"10.0.0.0/8\"";
            self.report(field, format!("`{text}` is not a network"), hint);
        }
        network
    }

    fn part(&mut self, field: Field) -> Option<Part> {
        let text = self.text(field)?;
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        let part = match (&*kind.trim().to_lowercase(), name.trim()) {
            (kind, "") => Part::PLAIN.into_iter().find(|(plain, _)| *plain == kind).map(|(_, part)| part),
            ("header", name) => return self.header_name(field, name).map(Part::Header),
            ("claim", name) => Some(Part::Claim(name.into())),
            _ => None,
        };
        if part.is_none() {
            let hint = "use method, path, host, address, header:NAME or claim:NAME";
            self.report(field, format!("`{text}` is not a part of a request"), hint);
        }
        part
    }

    fn header_name(&mut self, field: Field, name: &str) -> Option<String> {
        let is_sound = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !(1..=256).contains(&name.len()) || !name.bytes().all(is_sound) {
            self.report(
                field,
                format!("`{name}` is not the name of a header"),
                "write one such as x-api-key",
            );
            return None;
        }
        Some(name.to_ascii_lowercase())
    }

    fn jwt(&mut self, field: Field) -> Option<Jwt> {
        let table = self.table(field, "start it with [domain.NAME.forward_auth.jwt]")?;
        if table.contains_key("secret") {
            // Not reported at its own line, which the report would quote.
            self.report(field, "a secret does not belong among the rules", "use secret_env or secret_file");
            return None;
        }
        self.check_keys(
            table,
            &[&KEY_SOURCES[..], &["jwks_refresh", "issuer", "audience", "header"]].concat(),
        );
        let [issuers, audiences] = ["issuer", "audience"].map(|key| {
            let Some(values) = Field::of(table, key) else {
                let hint = format!("give the {key} that tokens must name, or [] if they name none");
                self.report(field, format!("`{key}` is missing"), hint);
                return Vec::new();
            };
            values.items().filter_map(|item| self.text(item).map(str::to_owned)).collect()
        });
        let header = match Field::of(table, "header") {
            Some(field) => self.text(field).and_then(|name| self.header_name(field, name)),
            None => Some("authorization".into()),
        };
        let (keys, location) = (self.key_source(field, table)?, self.location(field.value.span()));
        Some(Jwt { keys, issuers, audiences, header: header?, location })
    }

    fn key_source(&mut self, jwt: Field, table: &DeTable) -> Option<KeySource> {
        let given: Vec<_> = KEY_SOURCES.iter().filter_map(|key| Field::of(table, key)).collect();
        let [field] = given[..] else {
            self.report(
                jwt,
                "it needs one source of keys",
                format!("give one of {}", KEY_SOURCES.join(", ")),
            );
            return None;
        };
        let (text, refresh) = (self.text(field)?, Field::of(table, "jwks_refresh"));
        if let Some(refresh) = refresh.filter(|_| field.key != "jwks_url") {
            self.report(refresh, "it has no use without jwks_url", "files are read again every second");
        }
        let file = Path::new(&self.source.name).with_file_name("").join(text);
        Some(match field.key {
            "secret_env" => KeySource::SecretEnv(text.into()),
            "secret_file" => KeySource::SecretFile(file),
            "public_key_file" => KeySource::PublicKeyFile(file),
            _ => KeySource::Jwks {
                url: text.trim().into(),
                refresh: refresh.map_or(Some(JWKS_REFRESH), |field| self.refresh(field))?,
            },
        })
    }

    fn refresh(&mut self, field: Field) -> Option<Duration> {
        let period = self.text(field)?.parse::<Period>().ok().map(|period| Duration::from(period.length));
        let period = period.filter(|period| period.as_secs() >= 1);
        if period.is_none() {
            self.report(field, "it is not a period of a second or more", "write one such as \"5m\"");
        }
        period
    }
}

#[cfg(test)]
mod tests {
    use crate::{Source, load};

    #[test]
    fn a_mistake_is_named() {
        const CHECKS: &str = "issuer = 'i', audience = []";
        for (line, expected) in [
            ("trusted_proxies = ['gateway']", "`gateway` is not a network"),
            ("ipv6_prefix = 129", "use 1 to 128"),
            ("attributes = { user = 'cookie:id' }", "`cookie:id` is not a part of a request"),
            ("attributes = { user = 'header:' }", "`header:` is not a part of a request"),
            ("attributes = { user = 'header:x y' }", "`x y` is not the name of a header"),
            ("attributes = { user = 'claim:sub' }", "only come from a verified token"),
            ("jwt = { secret_env = 'S', issuer = 'i' }", "`audience` is missing"),
            ("jwt = { secret = 'open sesame' }", "use secret_env or secret_file"),
            (&format!("jwt = {{ {CHECKS} }}"), "it needs one source of keys"),
            (
                &format!("jwt = {{ {CHECKS}, secret_env = 'S', jwks_url = 'u' }}"),
                "it needs one source of keys",
            ),
            (&format!("jwt = {{ {CHECKS}, jwks_url = 'u', jwks_refresh = '50ms' }}"), "a second or more"),
        ] {
            let source = Source::new("rules.toml", format!("[domain.api.forward_auth]\n{line}"));
            let problems = load(None, &[source]).unwrap_err().to_string();
            assert!(problems.starts_with("rules.toml:2: ") && problems.contains(expected), "{problems}");
        }
    }
}
