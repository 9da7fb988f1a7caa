//! How the command line reports a failure.

use std::error::Error;
use std::fmt;

use tonic::{Code, Status};

/// A mistake in the flags that clap cannot detect. The program exits with status 2, as it does for
/// clap's errors.
#[derive(Debug)]
pub struct Mistake(pub String);

impl fmt::Display for Mistake {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Error for Mistake {}

/// `apply --fail-on-drift` has found a difference. The program exits with status 3.
#[derive(Debug)]
pub struct Drift;

impl fmt::Display for Drift {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the cluster differs from the files")
    }
}

impl Error for Drift {}

/// For an addition to a command's output. It is left out while a broker of an earlier release
/// keeps the cluster from giving it.
pub fn if_supported<T>(reply: Result<tonic::Response<T>, Status>) -> Result<Option<T>, Status> {
    match reply {
        Err(it) if matches!(it.code(), Code::Unimplemented | Code::FailedPrecondition) => Ok(None),
        reply => Ok(Some(reply?.into_inner())),
    }
}

/// Joins the chain of causes into one line, leaving out any cause that repeats the one before.
pub fn explain(error: &anyhow::Error) -> String {
    let mut causes: Vec<_> = error.chain().map(describe_cause).collect();
    causes.dedup_by(|cause, earlier| earlier.ends_with(&*cause));
    causes.join(": ")
}

/// Describes one cause in an error chain. A status from the broker is already a whole sentence. A
/// status that has a source was made on this side, and means that the call broke off.
fn describe_cause(cause: &(dyn Error + 'static)) -> String {
    match cause.downcast_ref::<Status>() {
        Some(status) if status.source().is_none() => status.message().into(),
        Some(_) => "the call broke off; check that --admin is an admin port, and whether it needs \
                    --tls-ca or --tls-cert"
            .into(),
        None => cause.to_string(),
    }
}
