//! A listener's certificates, kept in step with their files.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use rustls::client::verify_server_name;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig, ServerConnection};
use tokio_rustls::TlsAcceptor;

use crate::config::TlsFiles;

/// Reading three small files again is cheap, and unlike a watch it follows every kind of symlink swap.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct Certificates {
    files: TlsFiles,
    loaded: ArcSwap<Loaded>,
}

struct Loaded {
    pem: Pem,
    acceptor: TlsAcceptor,
}

#[derive(PartialEq)]
struct Pem {
    cert: Vec<u8>,
    key: Vec<u8>,
    client_ca: Option<Vec<u8>>,
}

impl Certificates {
    pub fn load(files: &TlsFiles) -> Result<Self> {
        let loaded = Loaded::new(Pem::read(files)?, files)?;
        Ok(Self { files: files.clone(), loaded: ArcSwap::from_pointee(loaded) })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.loaded.load().acceptor.clone()
    }

    /// After a handshake, whether the client is the one that the settings name, if they name one.
    pub fn check_client(&self, connection: &ServerConnection) -> Result<()> {
        let Some(name) = self.files.client_name.as_deref() else { return Ok(()) };
        let certificate = connection.peer_certificates().and_then(<[_]>::first).context("no certificate")?;
        Ok(verify_server_name(&ParsedCertificate::try_from(certificate)?, &name.try_into()?)?)
    }

    /// Never ends. Open connections keep the certificate that they began with.
    pub async fn follow_files(self: Arc<Self>, listener: &'static str) {
        let mut last_error = None;
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let this = Arc::clone(&self);
            let Ok(outcome) = tokio::task::spawn_blocking(move || this.reload()).await else { continue };
            let outcome = outcome.map_err(|error| format!("{error:#}"));
            match &outcome {
                Ok(true) => tracing::info!(listener, "reloaded the TLS certificates"),
                Err(error) if last_error.as_ref() != Some(error) => {
                    tracing::warn!(listener, error, "keeping the old TLS certificates");
                }
                Ok(false) | Err(_) => {}
            }
            last_error = outcome.err();
        }
    }

    /// Whether anything changed.
    fn reload(&self) -> Result<bool> {
        let pem = Pem::read(&self.files)?;
        let changed = pem != self.loaded.load().pem;
        if changed {
            self.loaded.store(Arc::new(Loaded::new(pem, &self.files)?));
        }
        Ok(changed)
    }
}

impl Pem {
    fn read(files: &TlsFiles) -> Result<Self> {
        let read =
            |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let client_ca = files.client_ca.as_deref().map(read).transpose()?;
        Ok(Self { cert: read(&files.cert)?, key: read(&files.key)?, client_ca })
    }
}

impl Loaded {
    fn new(pem: Pem, files: &TlsFiles) -> Result<Self> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let clients = match pem.client_ca.as_ref().zip(files.client_ca.as_ref()) {
            None => WebPkiClientVerifier::no_client_auth(),
            Some((authorities, path)) => {
                WebPkiClientVerifier::builder_with_provider(roots(authorities, path)?, Arc::clone(&provider))
                    .build()?
            }
        };
        let (cert_path, key_path) = (files.cert.display(), files.key.display());
        let chain = certificates(&pem.cert, &files.cert)?;
        // The parser's own error can quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(&pem.key)
            .ok()
            .with_context(|| format!("{key_path} holds no unencrypted private key in PEM format"))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain, key)
            .with_context(|| format!("cannot use the certificate {cert_path} with the key {key_path}"))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { pem, acceptor: Arc::new(config).into() })
    }
}

fn certificates(pem: &[u8], path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "{} is not a list of certificates in PEM format", path.display());
    Ok(found)
}

fn roots(pem: &[u8], path: &Path) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem, path)? {
        roots.add(certificate).with_context(|| format!("{} holds a bad certificate", path.display()))?;
    }
    Ok(Arc::new(roots))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_half_replaced_pair_keeps_the_old_one() {
        let folder = tempfile::tempdir().unwrap();
        let files = TlsFiles {
            cert: folder.path().join("tls.crt"),
            key: folder.path().join("tls.key"),
            client_ca: None,
            client_name: None,
        };
        let [old, new] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
        fs::write(&files.cert, old.cert.pem()).unwrap();
        fs::write(&files.key, old.signing_key.serialize_pem()).unwrap();
        let certificates = Certificates::load(&files).unwrap();
        let first = certificates.acceptor();
        let serves_first = || Arc::ptr_eq(certificates.acceptor().config(), first.config());
        assert!(!certificates.reload().unwrap());

        fs::write(&files.cert, new.cert.pem()).unwrap();
        assert!(certificates.reload().unwrap_err().to_string().contains("tls.key"));
        assert!(serves_first());

        fs::write(&files.key, new.signing_key.serialize_pem()).unwrap();
        assert!(certificates.reload().unwrap());
        assert!(!serves_first());
    }
}
