//! What reports call a call: by its counters, and by its tenant and endpoint.

use crate::native::PathStyle;
use crate::{Call, CallError, Domain, DomainKind};

/// The attributes that pick a counter, each with its value. Bytes that are not UTF-8 are replaced.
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
    /// tenant. One that the call lacks is empty, and a `path` is normalised.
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
    found.map_or(b"", |attribute| attribute.value)
}

pub(crate) fn pair(name: &[u8], value: &[u8]) -> (String, String) {
    (String::from_utf8_lossy(name).into(), String::from_utf8_lossy(value).into())
}
