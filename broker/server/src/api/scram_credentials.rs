//! DescribeUserScramCredentials and AlterUserScramCredentials. The client hashes the password.

use std::collections::BTreeMap;

use tidegate_metadata::{Intent, UserEdit};
use tidegate_protocol::messages::alter_user_scram_credentials::*;
use tidegate_protocol::messages::describe_user_scram_credentials::*;
use tidegate_protocol::scram::{ScramCredential, ScramMechanism};
use tidegate_protocol::{ApiError, ErrorCode};

use super::{Api, Session, split};

impl Api for DescribeUserScramCredentialsRequest {
    fn entry_count(&self) -> usize {
        self.users.as_ref().map_or(0, Vec::len)
    }

    async fn handle(self, session: &mut Session) -> DescribeUserScramCredentialsResponse {
        let (error, users) = split(session.node().user_admin.list(&session.caller));
        let asked = self.users.filter(|asked| !asked.is_empty() && error.code.is_ok());
        let names: Vec<_> = asked.map_or_else(
            || users.keys().cloned().collect(),
            |asked| asked.into_iter().map(|user| user.name).collect(),
        );
        let results =
            names.into_iter().map(|user| {
                let (error, credentials) =
                    split(users.get(&user).map(|it| it.credentials.clone()).ok_or_else(|| {
                        ErrorCode::RESOURCE_NOT_FOUND.because("there is no such user")
                    }));
                let infos = credentials.into_iter().map(|(mechanism, iterations)| CredentialInfo {
                    mechanism: mechanism as i8,
                    iterations: iterations as i32,
                });
                DescribeUserScramCredentialsResult {
                    user,
                    error_code: error.code,
                    error_message: error.message,
                    credential_infos: infos.collect(),
                }
            });
        DescribeUserScramCredentialsResponse {
            error_code: error.code,
            error_message: error.message,
            results: results.collect(),
            ..Default::default()
        }
    }
}

impl Api for AlterUserScramCredentialsRequest {
    async fn handle(self, session: &mut Session) -> AlterUserScramCredentialsResponse {
        let mut by_user = BTreeMap::<String, Vec<Result<UserEdit, ApiError>>>::new();
        for deletion in self.deletions {
            by_user
                .entry(deletion.name)
                .or_default()
                .push(mechanism(deletion.mechanism).map(UserEdit::Remove));
        }
        for ScramCredentialUpsertion { name, mechanism: code, iterations, salt, salted_password } in
            self.upsertions
        {
            let credential = mechanism(code).map(|mechanism| {
                ScramCredential::from_salted_password(
                    mechanism,
                    &salted_password,
                    salt.into(),
                    iterations as u32,
                )
            });
            by_user.entry(name).or_default().push(credential.map(UserEdit::Set));
        }
        let mut results = Vec::new();
        for (user, edits) in by_user {
            let altering = async {
                session
                    .node()
                    .user_admin
                    .alter(
                        &session.caller,
                        &user,
                        edits.into_iter().collect::<Result<_, _>>()?,
                        None,
                        Intent::Apply,
                    )
                    .await
            };
            let (error, ()) = split(altering.await);
            results.push(AlterUserScramCredentialsResult {
                user,
                error_code: error.code,
                error_message: error.message,
            });
        }
        AlterUserScramCredentialsResponse { results, ..Default::default() }
    }
}

fn mechanism(code: i8) -> Result<ScramMechanism, ApiError> {
    ScramMechanism::from_code(code)
        .ok_or_else(|| ErrorCode::UNSUPPORTED_SASL_MECHANISM.because("Unknown SCRAM mechanism"))
}
