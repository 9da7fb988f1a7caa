//! `tidegate user`.

use std::path::PathBuf;

use anyhow::Result;
use tidegate_proto::{DeleteUserRequest, ListUsersRequest, PutUserRequest};

use super::DryRun;
use crate::admin::{Admin, AdminCommand, all_pages};
use crate::input;

#[derive(clap::Args)]
pub struct Users {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Create a user, or give one a new password
    #[command(visible_alias = "create")]
    Set {
        name: String,
        /// The file with the new password; - is stdin
        #[arg(long, value_name = "FILE", default_value = "-")]
        password_file: PathBuf,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// List users
    List,
    /// Delete a user, but not its ACLs
    Delete {
        name: String,
        #[command(flatten)]
        dry_run: DryRun,
    },
}

impl AdminCommand for Users {
    async fn run(self, admin: &Admin) -> Result<()> {
        let mut access = admin.access().await?;
        match self.verb {
            Verb::Set { name, password_file, dry_run } => {
                let sentence = format!("Set the password of {name}");
                let password = input::read_text(&password_file)?.trim_end_matches('\n').into();
                let request =
                    PutUserRequest { name, password, validate_only: dry_run.validate_only };
                dry_run.report(
                    admin,
                    &access.put_user(request).await?.into_inner().user,
                    &sentence,
                );
            }
            Verb::List => {
                let all = all_pages!(access, list_users, ListUsersRequest::default(), users);
                admin.output().list(&all, "name mechanisms");
            }
            Verb::Delete { name, dry_run } => {
                let validate_only = dry_run.validate_only;
                access.delete_user(DeleteUserRequest { name: name.clone(), validate_only }).await?;
                dry_run.report_deleted(admin, "user", &name);
            }
        }
        Ok(())
    }
}
