//! `tidegate secret`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use tidegate_proto::{CreateSecretRequest, DeleteSecretRequest, ListSecretsRequest};

use super::DryRun;
use crate::admin::{Admin, AdminCommand, all_pages};
use crate::input;

#[derive(clap::Args)]
pub struct Secrets {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Create a secret; its key can never be read back
    Create {
        name: String,
        /// A file whose bytes are the key; - is stdin [default: a random key]
        #[arg(long, value_name = "FILE")]
        key_file: Option<PathBuf>,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// List the secrets' names
    List,
    /// Delete a secret that no rule uses
    Delete {
        name: String,
        #[command(flatten)]
        dry_run: DryRun,
    },
}

impl AdminCommand for Secrets {
    async fn run(self, admin: &Admin) -> Result<()> {
        let mut plugins = admin.plugins().await?;
        match self.verb {
            Verb::Create { name, key_file, dry_run } => {
                let key = key_file.as_deref().map(input::read_bytes).transpose()?;
                let validate_only = dry_run.validate_only;
                plugins
                    .create_secret(CreateSecretRequest { name: name.clone(), key, validate_only })
                    .await?;
                dry_run.report(admin, &json!({"name": name}), &format!("Created secret {name}"));
            }
            Verb::List => {
                let all = all_pages!(plugins, list_secrets, ListSecretsRequest::default(), secrets);
                admin.output().list(&all, "name created_unix_ms");
            }
            Verb::Delete { name, dry_run } => {
                let validate_only = dry_run.validate_only;
                plugins
                    .delete_secret(DeleteSecretRequest { name: name.clone(), validate_only })
                    .await?;
                dry_run.report_deleted(admin, "secret", &name);
            }
        }
        Ok(())
    }
}
