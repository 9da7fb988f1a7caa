use std::sync::Arc;

/// A schema that another refers to.
#[derive(Clone, Debug)]
pub struct Import {
    /// An Avro type's full name, the path in a Protobuf `import`, or the address in a `$ref`.
    pub name: String,
    pub text: Arc<str>,
}
