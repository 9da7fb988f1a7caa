//! Kafka's `ssl.*` settings, which mean the same for a listener and for a client.

use std::fmt;
use std::path::Path;

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;

use super::TlsError;
use super::stores::{Format, Store};
use crate::Properties;

const KEYSTORE: &str = "ssl.keystore.location";
const KEY_FILE: &str = "ssl.key.location";
const TRUSTSTORE: &str = "ssl.truststore.location";
const INLINE_CHAIN: &str = "ssl.keystore.certificate.chain";
const INLINE_KEY: &str = "ssl.keystore.key";
const INLINE_TRUSTED: &str = "ssl.truststore.certificates";
const HOST_CHECK: &str = "ssl.endpoint.identification.algorithm";

/// The stores are read each time that they are asked for, so that renewed ones are picked up.
#[derive(Clone, Default)]
pub struct TlsProperties {
    settings: Properties,
    /// What the user writes before each name, for errors.
    prefix: &'static str,
}

/// A key, and its certificate chain. The key's own certificate is first.
pub struct Identity {
    pub(super) chain: Vec<X509>,
    pub(super) key: PKey<Private>,
    /// The file or the setting that has the chain.
    pub(super) source: String,
}

impl Identity {
    /// The chain, and the key without encryption.
    pub(crate) fn to_pem(&self) -> Result<(String, String), TlsError> {
        let key = self.key.private_key_to_pem_pkcs8()?;
        Ok((to_pem(&self.chain)?, String::from_utf8_lossy(&key).into()))
    }
}

impl fmt::Debug for TlsProperties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.settings.keys()).finish()
    }
}

impl TlsProperties {
    /// Takes the settings whose names are `prefix` and then `ssl.`.
    pub fn new(all: &Properties, prefix: &'static str) -> Self {
        let own = all.iter().filter_map(|(key, value)| {
            let key = key.strip_prefix(prefix).filter(|key| key.starts_with("ssl."))?;
            Some((key.to_owned(), value.trim().to_owned()))
        });
        Self { settings: own.collect(), prefix }
    }

    pub fn trusting(self, file: &Path) -> Self {
        self.replacing(&["ssl.truststore."], &[(TRUSTSTORE, file)])
    }

    pub fn with_identity(self, chain: &Path, key: &Path) -> Self {
        self.replacing(&["ssl.keystore.", "ssl.key."], &[(KEYSTORE, chain), (KEY_FILE, key)])
    }

    fn replacing(mut self, prefixes: &[&str], files: &[(&str, &Path)]) -> Self {
        self.settings.retain(|key, _| !prefixes.iter().any(|prefix| key.starts_with(prefix)));
        self.settings
            .extend(files.iter().map(|(key, it)| ((*key).into(), it.display().to_string())));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.settings.values().all(String::is_empty)
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// An empty value turns the check off.
    pub(super) fn checks_host(&self) -> bool {
        self.settings.get(HOST_CHECK).is_none_or(|value| !value.is_empty())
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        [KEYSTORE, KEY_FILE, TRUSTSTORE].into_iter().filter_map(|key| self.get(key)).map(Path::new)
    }

    /// `None` if no trust store is set.
    pub fn trusted(&self) -> Result<Option<Vec<X509>>, TlsError> {
        let trusted =
            self.read("truststore", TRUSTSTORE, INLINE_TRUSTED, |store| store.trusted())?;
        Ok(trusted.map(|(certificates, _)| certificates))
    }

    pub fn trusted_or_system(&self) -> Result<Vec<X509>, TlsError> {
        if let Some(trusted) = self.trusted()? {
            return Ok(trusted);
        }
        let found = rustls_native_certs::load_native_certs().certs;
        let trusted: Vec<_> = found.iter().filter_map(|der| X509::from_der(der).ok()).collect();
        let none = format!("this system trusts no authority; set {}{TRUSTSTORE}", self.prefix);
        Some(trusted).filter(|all| !all.is_empty()).ok_or(TlsError::Setting(none))
    }

    /// `None` if no key store is set.
    pub fn identity(&self) -> Result<Option<Identity>, TlsError> {
        let key_file = if self.get(KEY_FILE).is_some() { KEY_FILE } else { KEYSTORE };
        let chain = self.read("keystore", KEYSTORE, INLINE_CHAIN, |store| store.chain())?;
        let key = |store: &Store<'_>| store.key(self.get("ssl.key.password"));
        match (chain, self.read("keystore", key_file, INLINE_KEY, key)?) {
            (None, None) => Ok(None),
            (Some((mut chain, source)), Some((key, key_source))) => {
                let is_own = |it: &X509| it.public_key().is_ok_and(|it| it.public_eq(&key));
                let own = chain.iter().position(is_own).ok_or_else(|| TlsError::Store {
                    cause: format!("its key fits no certificate in {source}"),
                    name: key_source,
                })?;
                chain[..=own].rotate_right(1);
                Ok(Some(Identity { chain, key, source }))
            }
            _ => Err(TlsError::Setting(format!("{INLINE_CHAIN} and {INLINE_KEY} go together"))),
        }
    }

    /// The same settings with the stores' contents in place of their files, for another machine.
    pub fn inlined(&self) -> Result<Properties, TlsError> {
        let mut settings = self.settings.clone();
        let stores = ["ssl.truststore.", "ssl.keystore.", "ssl.key."];
        settings.retain(|key, _| !stores.iter().any(|prefix| key.starts_with(prefix)));
        if let Some(trusted) = self.trusted()? {
            settings.insert(INLINE_TRUSTED.into(), to_pem(&trusted)?);
        }
        if let Some((chain, key)) = self.identity()?.as_ref().map(Identity::to_pem).transpose()? {
            settings.extend([(INLINE_CHAIN.into(), chain), (INLINE_KEY.into(), key)]);
        }
        Ok(settings)
    }

    /// Reads a store from the setting `inline`, or else from the file in the setting `file`. Also
    /// returns which of them it was.
    fn read<T>(
        &self,
        kind: &str,
        file: &str,
        inline: &str,
        take: impl FnOnce(&Store<'_>) -> Result<T, String>,
    ) -> Result<Option<(T, String)>, TlsError> {
        let (name, bytes) = match (self.get(inline), self.get(file)) {
            (Some(text), _) => (format!("{}{inline}", self.prefix), Ok(text.into())),
            (None, Some(path)) => (path.into(), std::fs::read(path)),
            (None, None) => return Ok(None),
        };
        let (password, stated) = (format!("ssl.{kind}.password"), format!("ssl.{kind}.type"));
        let reading = || {
            let store = Store {
                bytes: bytes.map_err(|cause| cause.to_string())?,
                password: self.get(&password).unwrap_or_default(),
                password_setting: format!("{}{password}", self.prefix),
            };
            let is_pem = store.format()? == Format::Pem;
            match self.get(&stated).map(str::to_ascii_uppercase).as_deref() {
                Some("PEM") if !is_pem => Err(format!("it is not PEM, as {stated} says")),
                Some(it @ ("JKS" | "PKCS12")) if is_pem && file != KEY_FILE => {
                    Err(format!("it is not {it}, as {stated} says"))
                }
                None | Some("PEM" | "JKS" | "PKCS12") => take(&store),
                Some(_) => Err(format!("{stated} must be PEM, JKS or PKCS12")),
            }
        };
        match reading() {
            Ok(contents) => Ok(Some((contents, name))),
            Err(cause) => Err(TlsError::Store { name, cause }),
        }
    }
}

fn to_pem(certificates: &[X509]) -> Result<String, TlsError> {
    let blocks = certificates.iter().map(|it| it.to_pem()).collect::<Result<Vec<_>, _>>()?;
    Ok(String::from_utf8_lossy(&blocks.concat()).into())
}
