//! `tidegate user`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tidegate_proto::{DeleteUserRequest, ListUsersRequest, PutUserRequest};

use super::{DryRun, Guard, guarded};
use crate::admin::{Admin, AdminCommand, all_pages};
use crate::input;
use crate::output::counted;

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
    /// Set the passwords of many users from a file, with NAME=PASSWORD on each line
    Import {
        /// - is stdin
        file: PathBuf,
        #[command(flatten)]
        dry_run: DryRun,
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
            Verb::Import { file, dry_run } => {
                let users = parse_users(&input::read_text(&file)?)
                    .with_context(|| file.display().to_string())?;
                // Every line is checked before any is applied.
                for validate_only in
                    [true, false].into_iter().take(if dry_run.validate_only { 1 } else { 2 })
                {
                    for (name, password) in &users {
                        let request = PutUserRequest {
                            name: name.clone(),
                            password: password.clone(),
                            validate_only,
                            expected_revision: None,
                        };
                        access.put_user(request).await.with_context(|| format!("user {name}"))?;
                    }
                }
                let sentence = format!("Set the passwords of {}", counted(users.len(), "user"));
                dry_run.report(admin, &json!({"users": Vec::from_iter(users.keys())}), &sentence);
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

/// It is not a properties file, because a backslash in a password must stay one. No error quotes a
/// line.
fn parse_users(text: &str) -> Result<BTreeMap<String, String>> {
    let mut users = BTreeMap::new();
    for (number, line) in input::numbered_lines(text).filter(|(_, line)| !line.starts_with('#')) {
        let pair = line.split_once('=').map(|(name, password)| (name.trim(), password.trim()));
        let (name, password) = (pair
            .filter(|(name, password)| !name.is_empty() && !password.is_empty()))
        .with_context(|| format!("line {number} is not NAME=PASSWORD"))?;
        let is_quoted = ['"', '\'']
            .iter()
            .any(|&quote| password.starts_with(quote) && password.ends_with(quote));
        ensure!(
            !is_quoted,
            "line {number} has quotes around its password; remove them, or use `tidegate user set`"
        );
        ensure!(
            users.insert(name.into(), password.into()).is_none(),
            "line {number} names a user a second time"
        );
    }
    ensure!(!users.is_empty(), "it names no user");
    Ok(users)
}

#[test]
fn a_list_of_users_keeps_each_password_as_it_is_written() {
    let users = parse_users("# teams\n\nann = a\\b=c#d \nbob=two words\n").unwrap();
    assert_eq!(Vec::from_iter(users.values()), [r"a\b=c#d", "two words"]);
    for text in ["ann:hunter2", "ann=\"hunter2\"", "ann=hunter2\nann=hunter3", "=hunter2", "\n"] {
        assert!(!parse_users(text).unwrap_err().to_string().contains("hunter"), "{text}");
    }
}
