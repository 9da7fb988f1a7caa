//! `tidegate user`.

use std::path::PathBuf;

use anyhow::Result;
use tidegate_proto::{DeleteUserRequest, ListUsersRequest, PutUserRequest};

use super::{Guard, guarded};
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
        guard: Guard,
    },
    /// List users
    List,
    /// Delete a user, but not its ACLs
    Delete {
        name: String,
        #[command(flatten)]
        guard: Guard,
    },
}

impl AdminCommand for Users {
    async fn run(self, admin: &Admin) -> Result<()> {
        let mut access = admin.access().await?;
        match self.verb {
            Verb::Set { name, password_file, guard } => {
                let sentence = format!("Set the password of {name}");
                let password = input::read_text(&password_file)?.trim_end_matches('\n').into();
                let request = guarded!(guard, PutUserRequest { name, password });
                guard.dry_run.report(
                    admin,
                    &access.put_user(request).await?.into_inner().user,
                    &sentence,
                );
            }
            Verb::List => {
                let all = all_pages!(access, list_users, ListUsersRequest::default(), users);
                admin.output().list(&all, "name mechanisms revision");
            }
            Verb::Delete { name, guard } => {
                access
                    .delete_user(guarded!(guard, DeleteUserRequest { name: name.clone() }))
                    .await?;
                guard.dry_run.report_deleted(admin, "user", &name);
            }
        }
        Ok(())
    }
}
