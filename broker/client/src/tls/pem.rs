//! Reads certificates and keys from PEM files.

use std::path::Path;

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;

use super::{TlsError, reasons};

pub fn read_certificates(path: &Path) -> Result<Vec<X509>, TlsError> {
    let chain = X509::stack_from_pem(read_pem(path)?.as_bytes())
        .map_err(|errors| TlsError::new(path, reasons(&errors)))?;
    if chain.is_empty() {
        return Err(TlsError::new(path, "it holds no PEM certificate"));
    }
    Ok(chain)
}

pub fn read_key(path: &Path) -> Result<PKey<Private>, TlsError> {
    // Without a passphrase, OpenSSL would prompt on the terminal for an encrypted key.
    PKey::private_key_from_pem_passphrase(read_pem(path)?.as_bytes(), b"")
        .map_err(|_| TlsError::new(path, "it holds no unencrypted PEM key"))
}

/// Reads a PEM file, and removes what editors and `cat` leave in one but OpenSSL does not expect:
/// byte-order marks, indentation, empty lines, and two blocks joined on one line.
fn read_pem(path: &Path) -> Result<String, TlsError> {
    let bytes = std::fs::read(path).map_err(|cause| TlsError::new(path, cause))?;
    let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
    let text = text.replace("-----BEGIN", "\n-----BEGIN");
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}
