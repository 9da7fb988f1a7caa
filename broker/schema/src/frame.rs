//! How a record names its schema, as Confluent's serializers write it.

/// The header that may name the schema of a record's key.
pub const KEY_SCHEMA_HEADER: &str = "__key_schema_id";
/// The same for its value.
pub const VALUE_SCHEMA_HEADER: &str = "__value_schema_id";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaKey {
    Id(u32),
    Guid([u8; 16]),
}

/// A key or a value that names a schema.
pub struct Framed<'a> {
    pub schema: SchemaKey,
    /// What follows the id, if that is in a header. For Protobuf, it names the message.
    pub(crate) rest_of_header: Option<&'a [u8]>,
    pub(crate) payload: &'a [u8],
}

impl<'a> Framed<'a> {
    /// `header` is the record's last schema header. As in deserializers, it wins over a prefix.
    pub fn parse(header: Option<&'a [u8]>, bytes: &'a [u8]) -> Option<Self> {
        let (schema, rest) = match header.unwrap_or(bytes).split_first()? {
            (0, rest) => rest
                .split_first_chunk()
                .map(|(id, rest)| (SchemaKey::Id(u32::from_be_bytes(*id)), rest))?,
            (1, rest) => {
                rest.split_first_chunk().map(|(guid, rest)| (SchemaKey::Guid(*guid), rest))?
            }
            _ => return None,
        };
        let payload = if header.is_some() { bytes } else { rest };
        Some(Self { schema, rest_of_header: header.map(|_| rest), payload })
    }
}
