//! Certificates for tests of TLS.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// A certificate authority of its own, with its PEM files in a folder.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub fn generate() -> Self {
        let mut params = named("test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: TempDir::new().unwrap() };
        fs::write(authority.certificate(), authority.issuer.pem()).unwrap();
        authority
    }

    /// The file that a client or a broker trusts.
    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("authority.pem")
    }

    /// One file with the key and the certificate of `CN=name`, good for loopback.
    pub fn issue(&self, name: &str) -> PathBuf {
        let (key, path) =
            (KeyPair::generate().unwrap(), self.folder.path().join(format!("{name}.pem")));
        let certificate = named(name).signed_by(&key, &self.issuer).unwrap();
        fs::write(&path, key.serialize_pem() + &certificate.pem()).unwrap();
        path
    }
}

fn named(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["127.0.0.1".into(), "localhost".into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}
