//! Converts between Protobuf and its standard JSON, with the field names of the schema.

use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::Value;

use super::Schema;
use crate::zigzag;

impl Schema {
    /// Reads the list of positions that names a message. An empty list names the first.
    pub fn take_message(&self, input: &mut &[u8]) -> Result<MessageDescriptor, String> {
        let missing = || "it names a message that the schema lacks".to_owned();
        let mut found: Option<MessageDescriptor> = None;
        for _ in 0..zigzag::read(input)?.cast_unsigned() {
            let position = usize::try_from(zigzag::read(input)?).map_err(|_| missing())?;
            let next = match &found {
                Some(outer) => outer.child_messages().nth(position),
                None => self.file.messages().nth(position),
            };
            found = Some(next.ok_or_else(missing)?);
        }
        found.or_else(|| self.file.messages().next()).ok_or_else(missing)
    }

    /// Writes the first message, after the list that names it.
    pub fn encode(&self, value: &Value, output: &mut Vec<u8>) -> Result<(), String> {
        let first = self.file.messages().next().ok_or("the schema has no message")?;
        let message = DynamicMessage::deserialize(first, value).map_err(|it| it.to_string())?;
        output.push(0);
        output.extend(message.encode_to_vec());
        Ok(())
    }
}

pub(crate) fn decode(kind: MessageDescriptor, payload: &[u8]) -> Result<String, String> {
    let message = DynamicMessage::decode(kind, payload).map_err(|it| it.to_string())?;
    let options =
        SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false);
    let mut json = serde_json::Serializer::new(Vec::new());
    message.serialize_with_options(&mut json, &options).map_err(|it| it.to_string())?;
    String::from_utf8(json.into_inner()).map_err(|it| it.to_string())
}
