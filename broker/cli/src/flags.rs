//! Flags that several commands share.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use tidegate_client::{ClientConfig, Credentials, Login, Properties, SaslMechanism, TokenSource};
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
    /// A Kafka client's properties file, for its TLS and login settings
    #[arg(long, global = true, env = "TIDEGATE_COMMAND_CONFIG", value_name = "FILE")]
    command_config: Option<PathBuf>,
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
    /// Log in with this OAuth token, or with the one in @FILE
    #[arg(long, global = true, env = "TIDEGATE_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

impl ClientFlags {
    /// What `--command-config` has.
    pub fn properties(&self) -> Result<Properties> {
        Ok(self
            .command_config
            .as_deref()
            .map(input::read_properties)
            .transpose()?
            .unwrap_or_default())
    }

    /// Whether TLS is asked for by a flag, and not only by a file that describes a Kafka listener.
    pub fn insists_on_tls(&self) -> bool {
        self.tls_ca.is_some()
    }

    /// The file's settings, with those of the flags on top.
    pub fn config(&self, mechanism: SaslMechanism) -> Result<ClientConfig> {
        let mut config = ClientConfig::from_properties(&self.properties()?)
            .map_err(|fault| anyhow!(fault))
            .with_context(|| {
                self.command_config.clone().unwrap_or_default().display().to_string()
            })?;
        if let Some(authority) = &self.tls_ca {
            config.tls = Some(config.tls.unwrap_or_default().trusting(authority));
        }
        config.tls = match (config.tls, &self.tls_cert, &self.tls_key) {
            (Some(tls), Some(chain), Some(key)) => Some(tls.with_identity(chain, key)),
            (tls, None, None) => tls,
            (None, Some(_), Some(_)) => {
                bail!(Mistake(
                    "--tls-cert needs --tls-ca, to check the broker's certificate".into()
                ))
            }
            _ => bail!(Mistake("--tls-cert and --tls-key go together".into())),
        };
        let read = |value: &str| input::expand(value, "".as_ref());
        config.login = match (&self.user, &self.password, &self.token) {
            (None, None, None) => config.login,
            (Some(user), Some(password), None) => Some(Login::Password(Credentials {
                mechanism,
                user: user.clone(),
                password: read(password)?,
            })),
            (None, None, Some(token)) => Some(Login::Token(
                TokenSource::Given(read(token)?.trim().into()),
                Properties::new(),
            )),
            (.., Some(_)) => bail!(Mistake("give either --token, or --user and --password".into())),
            _ => bail!(Mistake("--user and --password (or TIDEGATE_PASSWORD) go together".into())),
        };
        Ok(config)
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
