//! What reports call a call: by its counters, and by its tenant and endpoint.

use crate::native::PathStyle;
use crate::{Call, CallError, Domain, DomainKind, STAND_IN};

/// How reports write the start of a stand-in.
const ANONYMOUS: &str = "anonymous:";
const ESCAPE: char = '\\';

/// The attributes that pick a counter, each with its [`value_text`].
pub type CounterValues = Vec<(String, String)>;

impl Domain {
    /// For each charge of [`Domain::plan`], in order. It costs a few plans, however many policies there are.
    pub fn counter_values(&self, call: &Call) -> Result<Vec<CounterValues>, CallError> {
        match self.kind() {
            DomainKind::Native(domain) => domain.counter_values(call),
            DomainKind::Envoy(domain) => Ok(domain.counter_values(call, &self.plan(call)?)),
        }
    }

    /// Gives `then` the first values of the attributes that the domain names, or `None` if it names no
    /// tenant. One that the call lacks is its stand-in or empty, and a `path` is normalised.
    pub fn tenant_and_endpoint<T>(&self, call: &Call, then: impl FnOnce(&[u8], &[u8]) -> T) -> Option<T> {
        let settings = self.settings();
        let style = PathStyle {
            ignore_case: settings.ignore_case,
            ignore_trailing_slash: settings.ignore_trailing_slash,
        };
        let tenant = first_value(call, settings.tenant_attribute.as_ref()?);
        Some(match settings.endpoint_attribute.as_deref() {
            None => then(tenant, b""),
            Some(name) => match first_value(call, name) {
                path @ [_, ..] if name == "path" => {
                    style.with_strict_reading(path, |path| then(tenant, path))
                }
                endpoint => then(tenant, endpoint),
            },
        })
    }
}

fn first_value<'t>(call: &Call<'_, 't>, name: &str) -> &'t [u8] {
    let found = match call {
        Call::Attributes { attributes, .. } => attributes.iter().find(|it| it.key == name.as_bytes()),
        Call::Descriptors { descriptors, .. } => {
            descriptors.iter().flat_map(|it| &it.entries).find(|it| it.key == name.as_bytes())
        }
    };
    found.map_or_else(|| call.stand_in(name.as_bytes()), |attribute| attribute.value)
}

pub(crate) fn pair(name: &[u8], value: &[u8]) -> (String, String) {
    (String::from_utf8_lossy(name).into(), value_text(value))
}

/// A value as reports write it. A stand-in is `anonymous:` and the address, and a caller's own value that
/// could be taken for one gets a backslash in front. Bytes that are not UTF-8 are replaced.
pub fn value_text(value: &[u8]) -> String {
    match (value, String::from_utf8_lossy(value)) {
        ([STAND_IN, address @ ..], _) => format!("{ANONYMOUS}{}", String::from_utf8_lossy(address)),
        (_, text) if looks_anonymous(&text) => format!("{ESCAPE}{text}"),
        (_, text) => text.into(),
    }
}

/// The reverse of [`value_text`].
pub fn value_bytes(text: &str) -> Vec<u8> {
    match text.strip_prefix(ANONYMOUS) {
        Some(address) => [&[STAND_IN], address.as_bytes()].concat(),
        None => text.strip_prefix(ESCAPE).filter(|rest| looks_anonymous(rest)).unwrap_or(text).into(),
    }
}

fn looks_anonymous(text: &str) -> bool {
    text.trim_start_matches(ESCAPE).starts_with(ANONYMOUS)
}
