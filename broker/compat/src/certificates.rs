//! Certificates for tests of TLS.

use std::fs;
use std::path::PathBuf;

use openssl::asn1::{Asn1Integer, Asn1Time};
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Private};
use openssl::pkey_ctx::PkeyCtx;
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509NameBuilder};
use tempfile::TempDir;

const DAY_SECONDS: i64 = 86_400;

#[derive(Clone, Copy, Debug)]
pub enum KeyType {
    P256,
    P384,
    P521,
    Ed25519,
    Ed448,
    Rsa(u32),
    RsaPss(u32),
}

/// What a certificate is like.
#[derive(Clone, Copy, Debug)]
pub struct Profile<'a> {
    pub key: KeyType,
    /// Of its signature, by OpenSSL's name. An issuer with an Edwards key uses none.
    pub hash: &'static str,
    /// Its DNS names and IP addresses. With no extension at all, the certificate is X.509 v1.
    pub hosts: &'a [&'a str],
    pub is_authority: bool,
    /// Negative for one that has expired.
    pub days_left: i64,
}

impl Profile<'_> {
    pub const USUAL: Self = Self {
        key: KeyType::P256,
        hash: "SHA256",
        hosts: &["127.0.0.1", "localhost"],
        is_authority: false,
        days_left: 2,
    };
}

/// A certificate authority of its own, with its PEM files in a folder.
pub struct Authority {
    certificate: X509,
    key: PKey<Private>,
    folder: TempDir,
}

impl Authority {
    pub fn generate() -> Self {
        let name = format!("test authority {}", fastrand::u32(..));
        Self::self_signed(&name, Profile { hosts: &[], is_authority: true, ..Profile::USUAL })
    }

    pub fn self_signed(name: &str, profile: Profile) -> Self {
        Self::signed_by(None, name, profile)
    }

    pub fn intermediate(&self, name: &str) -> Self {
        Self::signed_by(Some(self), name, Profile { is_authority: true, ..Profile::USUAL })
    }

    fn signed_by(issuer: Option<&Self>, name: &str, profile: Profile) -> Self {
        let (certificate, key) = certify(issuer, name, profile);
        let authority = Self { certificate, key, folder: TempDir::new().unwrap() };
        fs::write(authority.certificate(), authority.certificate.to_pem().unwrap()).unwrap();
        authority
    }

    /// The file that a client or a broker trusts.
    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("authority.pem")
    }

    /// One file with the authority's own key and certificate.
    pub fn identity(&self) -> PathBuf {
        self.save("identity", &self.certificate, &self.key)
    }

    /// One file with the key and the certificate of `CN=name`, good for loopback.
    pub fn issue(&self, name: &str) -> PathBuf {
        self.issue_with(name, Profile::USUAL)
    }

    pub fn issue_with(&self, name: &str, profile: Profile) -> PathBuf {
        let (certificate, key) = certify(Some(self), name, profile);
        self.save(name, &certificate, &key)
    }

    fn save(&self, name: &str, certificate: &X509, key: &PKey<Private>) -> PathBuf {
        let path = self.folder.path().join(format!("{name}.pem"));
        let parts = [key.private_key_to_pem_pkcs8().unwrap(), certificate.to_pem().unwrap()];
        fs::write(&path, parts.concat()).unwrap();
        path
    }
}

fn certify(issuer: Option<&Authority>, name: &str, profile: Profile) -> (X509, PKey<Private>) {
    let (key, mut subject) = (generate_key(profile.key), X509NameBuilder::new().unwrap());
    subject.append_entry_by_nid(Nid::COMMONNAME, name).unwrap();
    let subject = subject.build();
    let (issuer_name, signer) =
        issuer.map_or((&*subject, &key), |it| (it.certificate.subject_name(), &it.key));
    let in_days = |days| Asn1Time::from_unix(crate::now_ms() / 1000 + days * DAY_SECONDS).unwrap();
    let serial = Asn1Integer::from_bn(&BigNum::from_u32(fastrand::u32(1..)).unwrap()).unwrap();

    let mut builder = X509::builder().unwrap();
    builder.set_serial_number(&serial).unwrap();
    builder.set_subject_name(&subject).unwrap();
    builder.set_issuer_name(issuer_name).unwrap();
    builder.set_pubkey(&key).unwrap();
    builder.set_not_before(&in_days(-10)).unwrap();
    builder.set_not_after(&in_days(profile.days_left)).unwrap();
    if profile.is_authority || !profile.hosts.is_empty() {
        builder.set_version(2).unwrap();
    }
    if profile.is_authority {
        builder.append_extension(BasicConstraints::new().critical().ca().build().unwrap()).unwrap();
    }
    if !profile.hosts.is_empty() {
        let mut names = SubjectAlternativeName::new();
        for host in profile.hosts {
            if host.parse::<std::net::IpAddr>().is_ok() {
                names.ip(host)
            } else {
                names.dns(host)
            };
        }
        let names = names.build(&builder.x509v3_context(None, None)).unwrap();
        builder.append_extension(names).unwrap();
    }
    let hash = match signer.id() {
        Id::ED25519 | Id::ED448 => MessageDigest::null(),
        _ => MessageDigest::from_name(profile.hash).unwrap(),
    };
    builder.sign(signer, hash).unwrap();
    (builder.build(), key)
}

pub(crate) fn generate_key(key: KeyType) -> PKey<Private> {
    let on_curve = |curve| PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(curve)?)?);
    let rsa = |kind, bits| {
        let mut context = PkeyCtx::new_id(kind)?;
        context.keygen_init()?;
        context.set_rsa_keygen_bits(bits)?;
        context.keygen()
    };
    let generated = match key {
        KeyType::P256 => on_curve(Nid::X9_62_PRIME256V1),
        KeyType::P384 => on_curve(Nid::SECP384R1),
        KeyType::P521 => on_curve(Nid::SECP521R1),
        KeyType::Ed25519 => PKey::generate_ed25519(),
        KeyType::Ed448 => PKey::generate_ed448(),
        KeyType::Rsa(bits) => rsa(Id::RSA, bits),
        KeyType::RsaPss(bits) => rsa(Id::RSA_PSS, bits),
    };
    generated.unwrap()
}
