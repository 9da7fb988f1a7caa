//! What ties a field to its names in other versions of its schema.

/// A field of an Avro record or of a Protobuf message, with one of its aliases or with its number.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldLink {
    pub record: String,
    pub name: String,
    pub to: Link,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    Alias(String),
    Number(u32),
}
