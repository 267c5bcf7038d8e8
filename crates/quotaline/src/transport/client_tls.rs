//! TLS for the gRPC calls that we make ourselves.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustls::RootCertStore;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

/// PEM files.
pub struct ClientTls {
    /// In place of the system's roots.
    pub ca: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// What the server's certificate must be valid for, in place of its host.
    pub server_name: Option<String>,
}

impl ClientTls {
    /// Reads the files as they are now.
    pub fn config(&self) -> Result<ClientTlsConfig> {
        let read =
            |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let mut config = match &self.ca {
            Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(path)?)),
            None => {
                let mut system = RootCertStore::empty();
                system.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                ClientTlsConfig::new().trust_anchors(system.roots)
            }
        };
        if let Some((cert, key)) = &self.identity {
            config = config.identity(Identity::from_pem(read(cert)?, read(key)?));
        }
        Ok(self.server_name.iter().fold(config, ClientTlsConfig::domain_name))
    }
}
