use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::common::Port;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// PEM text.
pub struct Identity {
    pub cert: String,
    pub key: String,
}

impl Authority {
    pub fn named(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Good for a client, and for a server on loopback.
    pub fn issue(&self) -> Identity {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        Identity { cert: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }
}

/// The files for mutual TLS between replicas and stores, and among the stores.
pub struct StoreTls {
    directory: TempDir,
}

impl StoreTls {
    pub fn new() -> Self {
        let (authority, directory) = (Authority::named("stores"), TempDir::new().unwrap());
        let Identity { cert, key } = authority.issue();
        for (name, pem) in [("ca", authority.pem()), ("cert", cert), ("key", key)] {
            std::fs::write(directory.path().join(name), pem).unwrap();
        }
        Self { directory }
    }

    /// Of `ca`, `cert` or `key`.
    pub fn path(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    /// For a server. It keeps its plain port, by which the test gives it orders.
    pub fn arguments(&self, port: &Port) -> Vec<String> {
        let options = [
            ("--tls-port", port.number().to_string()),
            ("--tls-ca-cert-file", self.path("ca")),
            ("--tls-cert-file", self.path("cert")),
            ("--tls-key-file", self.path("key")),
            ("--tls-replication", "yes".into()),
        ];
        options.into_iter().flat_map(|(name, value)| [name.into(), value]).collect()
    }

    /// For a replica's `[valkey]` table.
    pub fn settings(&self) -> String {
        ["ca", "cert", "key"].map(|name| format!("tls_{name} = '{}'\n", self.path(name))).concat()
    }
}
