//! The admin commands, one file for each noun.

pub mod acl;
pub mod attachment;
mod balance;
pub mod cluster;
pub mod dead_letters;
mod elections;
pub mod event;
pub mod group;
pub mod mirror;
pub mod plugin;
pub mod quota;
mod rehearsal;
pub mod remote;
pub mod schema;
pub mod secret;
pub mod topic;
pub mod user;
pub mod view;

use serde::Serialize;
use serde_json::{Value, json};

use crate::admin::Admin;

#[derive(Clone, Copy, clap::Args)]
pub struct DryRun {
    /// Run every check, and change nothing
    #[arg(long = "dry-run", visible_alias = "validate-only")]
    validate_only: bool,
}

impl DryRun {
    const NOTICE: &str = "Dry run, so nothing changed. Otherwise:";

    /// Reports a change. `sentence` describes it in the past tense.
    fn report(self, admin: &Admin, result: &impl Serialize, sentence: &str) {
        let prefix = if self.validate_only { format!("{} ", Self::NOTICE) } else { String::new() };
        admin.output().done(result, &format!("{prefix}{sentence}."));
    }

    /// Like [`Self::report`], with the verdicts of a rehearsal if `result` has them.
    fn report_rehearsed(self, admin: &Admin, result: &Value, sentence: &str) {
        admin.output().print(result, |result| {
            self.report(admin, result, sentence);
            rehearsal::print(&result["trial"]);
        });
    }

    fn report_deleted(self, admin: &Admin, noun: &str, name: &str) {
        self.report(admin, &json!({"deleted": name}), &format!("Deleted {noun} {name}"));
    }
}

/// The flags of a change to something that has a revision.
#[derive(Clone, Copy, clap::Args)]
pub struct Guard {
    #[command(flatten)]
    dry_run: DryRun,
    /// Fail unless it is still at this revision
    #[arg(long, value_name = "N")]
    expected_revision: Option<u64>,
}

/// Prints the revision of a list that has one revision as a whole.
fn print_revision(admin: &Admin, revision: u64) {
    admin.output().done(&json!({"revision": revision}), &revision.to_string());
}

/// Builds a request with the fields of a [`Guard`].
macro_rules! guarded {
    ($guard:expr, $request:ident { $($fields:tt)* }) => {
        $request {
            validate_only: $guard.dry_run.validate_only,
            expected_revision: $guard.expected_revision,
            $($fields)*
        }
    };
}

use guarded;
