//! Flags that several commands share.

use std::path::PathBuf;

use anyhow::{Result, bail};
use tidegate_client::TlsFiles;
use tidegate_plugin_api::Limits;

use crate::error::Mistake;
use crate::input;
use crate::output::Output;

/// How any client command prints, and how it proves who it is.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Output and connection")]
pub struct ClientFlags {
    /// How to print the result
    #[arg(long, short, global = true, value_enum, default_value = "table")]
    pub output: Output,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, global = true, env = "TIDEGATE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A client certificate, for mutual TLS
    #[arg(long, global = true, env = "TIDEGATE_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The key of the client certificate
    #[arg(long, global = true, env = "TIDEGATE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Log in as this user
    #[arg(long, global = true, env = "TIDEGATE_USER", value_name = "NAME")]
    user: Option<String>,
    /// The user's password, or @FILE to read it from a file
    #[arg(long, global = true, env = "TIDEGATE_PASSWORD", hide_env_values = true)]
    password: Option<String>,
}

impl ClientFlags {
    pub fn tls(&self) -> Result<Option<TlsFiles>> {
        let identity = match (&self.tls_cert, &self.tls_key) {
            (Some(cert), Some(key)) => Some((cert.clone(), key.clone())),
            (None, None) => None,
            _ => bail!(Mistake("--tls-cert and --tls-key go together".into())),
        };
        if identity.is_some() && self.tls_ca.is_none() {
            bail!(Mistake("--tls-cert needs --tls-ca, to check the broker's certificate".into()));
        }
        Ok(self.tls_ca.clone().map(|ca| TlsFiles { ca, identity }))
    }

    /// The user and the password.
    pub fn login(&self) -> Result<Option<(String, String)>> {
        match (&self.user, &self.password) {
            (Some(user), Some(password)) => {
                Ok(Some((user.clone(), input::expand(password, "".as_ref())?)))
            }
            (None, None) => Ok(None),
            _ => bail!(Mistake("--user and --password (or TIDEGATE_PASSWORD) go together".into())),
        }
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct LimitFlags {
    /// The running time of one call [default: 250]
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout_ms: Option<u32>,
    /// The memory of one instance [default: 64]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    pub memory_mib: Option<u32>,
}

impl LimitFlags {
    pub fn or(self, fallback: Limits) -> Limits {
        Limits {
            timeout_ms: self.timeout_ms.unwrap_or(fallback.timeout_ms),
            memory_mib: self.memory_mib.unwrap_or(fallback.memory_mib),
        }
    }
}
