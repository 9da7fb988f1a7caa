//! Reads certificates and keys from PEM text, and from PKCS#12 and JKS stores.

use std::sync::LazyLock;

use jks::{KeyStore, KeyStoreError, KeyStoreOptions};
use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::provider::Provider;
use openssl::x509::{X509, X509VerifyResult};
use regex::{Captures, Regex};

use super::reasons;

const JKS_MAGIC: &[u8] = b"\xFE\xED\xFE\xED";
const JCEKS_MAGIC: &[u8] = b"\xCE\xCE\xCE\xCE";
const DER_SEQUENCE: u8 = 0x30;

/// A store's bytes, and its password.
pub(super) struct Store<'a> {
    pub bytes: Vec<u8>,
    pub password: &'a str,
    /// The setting that gives the password.
    pub password_setting: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Pem,
    Pkcs12,
    Jks,
}

impl Store<'_> {
    /// Java too goes by the contents, and so reads PKCS#12 where the type says JKS.
    pub fn format(&self) -> Result<Format, String> {
        match &self.bytes[..] {
            bytes if bytes.starts_with(JKS_MAGIC) => Ok(Format::Jks),
            bytes if bytes.starts_with(JCEKS_MAGIC) => {
                Err("it is a JCEKS store; convert it to PKCS#12 with keytool -importkeystore"
                    .into())
            }
            [DER_SEQUENCE, 0x80..=0xFF, ..] => Ok(Format::Pkcs12),
            _ => Ok(Format::Pem),
        }
    }

    /// As in Java, a store's own certificate is trusted, and the rest of its chain is not.
    pub fn trusted(&self) -> Result<Vec<X509>, String> {
        let trusted = match self.format()? {
            Format::Pem => {
                X509::stack_from_pem(self.pem().as_bytes()).map_err(|it| reasons(&it))?
            }
            Format::Pkcs12 => {
                let (_, chain, others) = self.pkcs12()?;
                chain.into_iter().take(1).chain(others).collect()
            }
            Format::Jks => {
                let store = self.jks()?;
                let first_of = |alias: &String| match store.get_trusted_certificate_entry(alias) {
                    Ok(entry) => Some(entry.certificate),
                    Err(_) => store
                        .get_private_key_entry_certificate_chain(alias)
                        .ok()?
                        .into_iter()
                        .next(),
                };
                from_der(store.aliases().iter().filter_map(first_of))?
            }
        };
        Some(trusted).filter(|all| !all.is_empty()).ok_or("it holds no certificate".into())
    }

    /// The certificates that may belong to the store's key.
    pub fn chain(&self) -> Result<Vec<X509>, String> {
        match self.format()? {
            Format::Pem => self.trusted(),
            Format::Pkcs12 => Ok(self.pkcs12()?.1),
            Format::Jks => {
                let (store, alias) = self.jks_with_key()?;
                let chain = store.get_private_key_entry_certificate_chain(&alias);
                from_der(chain.map_err(|error| error.to_string())?.into_iter())
            }
        }
    }

    /// `key_password` is `ssl.key.password`. Without it, the key has the store's password.
    pub fn key(&self, key_password: Option<&str>) -> Result<PKey<Private>, String> {
        let password = key_password.unwrap_or(self.password);
        let wrong_password =
            || "its key is encrypted, and ssl.key.password is missing or wrong".into();
        match self.format()? {
            // Without a passphrase, OpenSSL would prompt on the terminal for an encrypted key.
            Format::Pem => {
                let pem = self.pem();
                PKey::private_key_from_pem_passphrase(pem.as_bytes(), password.as_bytes()).map_err(
                    |_| match pem.contains("ENCRYPTED") {
                        true => wrong_password(),
                        false => "it holds no PEM key".into(),
                    },
                )
            }
            Format::Pkcs12 => self.pkcs12()?.0.ok_or("it holds no key".into()),
            Format::Jks => {
                let (store, alias) = self.jks_with_key()?;
                let entry = store.get_private_key_entry(&alias, password.as_bytes());
                let der = entry.map_err(|_| wrong_password())?.private_key;
                PKey::private_key_from_der(&der).map_err(|errors| reasons(&errors))
            }
        }
    }

    /// Lays each block out as OpenSSL expects. Editors and `cat` leave byte-order marks,
    /// indentation and empty lines in a file, and a properties file joins all lines into one.
    fn pem(&self) -> String {
        static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
            let cipher = r"(?:Proc-Type:\s*4,ENCRYPTED\s*DEK-Info:\s*(\S+))?";
            let block = format!(r"-----BEGIN ([^-]+)-----\s*{cipher}([^-]*)-----END [^-]+-----");
            Regex::new(&block).expect("it is valid")
        });
        let lay_out = |block: Captures<'_>| {
            let cipher = block.get(2).map(|it| it.as_str());
            let cipher = cipher.map(|it| format!("Proc-Type: 4,ENCRYPTED\nDEK-Info: {it}\n\n"));
            let body: Vec<_> = block[3].chars().filter(|c| !c.is_whitespace()).collect();
            let lines: String =
                body.chunks(64).flat_map(|line| line.iter().chain(&['\n'])).collect();
            let (kind, cipher) = (&block[1], cipher.unwrap_or_default());
            format!("-----BEGIN {kind}-----\n{cipher}{lines}-----END {kind}-----\n")
        };
        BLOCK.captures_iter(&String::from_utf8_lossy(&self.bytes)).map(lay_out).collect()
    }

    /// Returns the key, its chain, and the other certificates.
    fn pkcs12(&self) -> Result<Pkcs12Contents, String> {
        // Java 8's keytool encrypts certificates with RC2. TLS has its own list of ciphers.
        static OLD_CIPHERS: LazyLock<Result<Provider, ErrorStack>> =
            LazyLock::new(|| Provider::try_load(None, "legacy", true));
        LazyLock::force(&OLD_CIPHERS);
        let store = Pkcs12::from_der(&self.bytes)
            .map_err(|_| "it is binary, but neither PKCS#12 nor JKS; convert it to PEM")?;
        let parsed = store.parse2(self.password).map_err(|_| self.wrong_password())?;
        let (mut chain, mut others) =
            (Vec::from_iter(parsed.cert), Vec::from_iter(parsed.ca.into_iter().flatten()));
        let has_issued =
            |issuer: &X509, subject: &X509| issuer.issued(subject) == X509VerifyResult::OK;
        while let Some(last) = chain.last().filter(|last| !has_issued(last, last))
            && let Some(issuer) = others.iter().position(|other| has_issued(other, last))
        {
            chain.push(others.remove(issuer));
        }
        Ok((parsed.pkey, chain, others))
    }

    fn jks(&self) -> Result<KeyStore, String> {
        let in_utf16 = |password: &[u8]| {
            String::from_utf8_lossy(password).encode_utf16().flat_map(u16::to_be_bytes).collect()
        };
        let options = KeyStoreOptions {
            ordered_aliases: true,
            password_bytes: in_utf16,
            ..Default::default()
        };
        let mut store = KeyStore::with_options(options);
        match store.load(&self.bytes[..], self.password.as_bytes()) {
            // Given no password, Java does not check the store's digest either.
            Err(KeyStoreError::InvalidDigest) if self.password.is_empty() => Ok(store),
            Err(KeyStoreError::InvalidDigest) => Err(self.wrong_password()),
            Err(error) => Err(format!("it is a damaged JKS store: {error}")),
            Ok(()) => Ok(store),
        }
    }

    /// Also returns the first alias that has a key.
    fn jks_with_key(&self) -> Result<(KeyStore, String), String> {
        let store = self.jks()?;
        let alias = store.aliases().into_iter().find(|alias| store.is_private_key_entry(alias));
        Ok((store, alias.ok_or("it holds no key")?))
    }

    fn wrong_password(&self) -> String {
        format!("{} is missing or wrong, or the store is damaged", self.password_setting)
    }
}

type Pkcs12Contents = (Option<PKey<Private>>, Vec<X509>, Vec<X509>);

fn from_der(certificates: impl Iterator<Item = jks::Certificate>) -> Result<Vec<X509>, String> {
    certificates.map(|it| X509::from_der(&it.content).map_err(|errors| reasons(&errors))).collect()
}
