//! A client's settings, and the connections that they make.

use std::time::Duration;

use tokio::runtime::Handle;
use tonic::transport::Endpoint;

use crate::call::LONGEST;
use crate::{Client, ClientTlsConfig, Error, OnOutage};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
/// A peer that is silent this long is pinged, and after as long again its connection is replaced.
const SILENCE: Duration = Duration::from_secs(10);

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    address: String,
    on_outage: OnOutage,
    timeout: Duration,
    tls: Option<ClientTlsConfig>,
}

impl Builder {
    pub(crate) fn new(address: String, on_outage: OnOutage) -> Self {
        Self { address, on_outage, timeout: DEFAULT_TIMEOUT, tls: None }
    }

    /// How long a request may take, connecting included, on top of its `max_wait`. One second by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(LONGEST), ..self }
    }

    /// Uses TLS, and trusts only the authorities in `tls`.
    pub fn tls(self, tls: ClientTlsConfig) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Connects on first use, so the server need not be up. The client's tasks run on the current runtime.
    pub fn build(self) -> Result<Client, Error> {
        let runtime = Handle::try_current().map_err(|error| Error::Settings(error.to_string()))?;
        if self.timeout.is_zero() {
            return Err(Error::Settings("the timeout must be above zero".into()));
        }
        let endpoint = self.endpoint().map_err(Error::Settings)?;
        let endpoint =
            endpoint.connect_timeout(SILENCE).http2_keep_alive_interval(SILENCE).keep_alive_timeout(SILENCE);
        Ok(Client::from_endpoint(&endpoint, self.timeout, self.on_outage, runtime))
    }

    fn endpoint(&self) -> Result<Endpoint, String> {
        let address = self.address.trim();
        let (scheme, uri) = match address.split_once("://") {
            _ if address.starts_with("unix:") => ("unix", address.to_owned()),
            Some((scheme, _)) => (scheme, address.to_owned()),
            None if self.tls.is_some() => ("https", format!("https://{address}")),
            None => ("http", format!("http://{address}")),
        };
        let is_whole = |endpoint: &Endpoint| {
            let Some(authority) = endpoint.uri().authority() else { return false };
            !authority.host().is_empty()
                && (authority.port().is_some() || authority.host() == authority.as_str())
        };
        let malformed = "the address must be HOST:PORT, http://HOST:PORT, https://HOST:PORT or unix:PATH";
        let endpoint =
            Endpoint::from_shared(uri).ok().filter(|it| scheme == "unix" || is_whole(it)).ok_or(malformed)?;
        match (scheme, &self.tls) {
            ("https", tls) => {
                endpoint.tls_config(tls.clone().unwrap_or_else(system_authorities)).map_err(|error| {
                    std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
                })
            }
            ("http" | "unix", None) => Ok(endpoint),
            // tonic would ignore the TLS settings, and send plain text.
            ("http" | "unix", Some(_)) => {
                Err("with TLS, the address must be HOST:PORT or https://HOST:PORT".into())
            }
            _ => Err(malformed.into()),
        }
    }
}

fn system_authorities() -> ClientTlsConfig {
    let mut store = rustls::RootCertStore::empty();
    store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ClientTlsConfig::new().trust_anchors(store.roots)
}
