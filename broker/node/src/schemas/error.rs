use tidegate_metadata::{RegistryFault, RegistryRefusal};
use tidegate_protocol::{ApiError, ErrorCode};

#[derive(Clone, Debug)]
pub enum RegistryError {
    Refused(RegistryRefusal),
    /// What can go wrong in any call, such as a missing right or a lost quorum.
    Failed(ApiError),
}

pub(super) type Result<T> = std::result::Result<T, RegistryError>;

impl RegistryError {
    /// Whether newer metadata might hold what was looked for.
    pub(super) fn is_missing(&self) -> bool {
        use RegistryFault::{NoSchema, NoSubject, NoVersion};
        matches!(self, Self::Refused(it) if matches!(it.fault, NoSubject | NoVersion | NoSchema))
    }
}

impl From<RegistryRefusal> for RegistryError {
    fn from(refusal: RegistryRefusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<ApiError> for RegistryError {
    fn from(error: ApiError) -> Self {
        Self::Failed(error)
    }
}

/// For a front end that has no codes of its own for the registry.
impl From<RegistryError> for ApiError {
    fn from(error: RegistryError) -> Self {
        use RegistryFault::*;
        let RegistryRefusal { fault, message } = match error {
            RegistryError::Refused(refusal) => refusal,
            RegistryError::Failed(error) => return error,
        };
        let code = match fault {
            NoSubject | NoVersion | NoSchema | NoSubjectConfig | NoSubjectMode
            | SubjectSoftDeleted | VersionSoftDeleted => ErrorCode::RESOURCE_NOT_FOUND,
            InvalidSchema | InvalidSubject => ErrorCode::INVALID_REQUEST,
            SubjectNotSoftDeleted
            | VersionNotSoftDeleted
            | Incompatible
            | NotPermitted
            | StillReferenced => ErrorCode::POLICY_VIOLATION,
        };
        code.because(message)
    }
}
