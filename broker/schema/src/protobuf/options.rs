//! Prints options and their values, always in the same order.

use protox::prost_reflect::{DynamicMessage, Kind, Value};

/// Each option as `NAME = VALUE`.
pub(super) fn list(options: &DynamicMessage) -> Vec<String> {
    entries(options, ['(', ')'], " =")
}

/// `brackets` go around the name of an extension.
fn entries(message: &DynamicMessage, [open, close]: [char; 2], separator: &str) -> Vec<String> {
    let fields = message.fields().map(|(it, value)| (it.name().to_owned(), it.kind(), value));
    let extensions = (message.extensions())
        .map(|(it, value)| (format!("{open}{}{close}", it.full_name()), it.kind(), value));
    let entries = fields.chain(extensions).flat_map(|(name, kind, value)| {
        values(value, &kind).into_iter().map(move |value| format!("{name}{separator} {value}"))
    });
    entries.collect()
}

/// A list or a map gives one for each of its items.
fn values(value: &Value, kind: &Kind) -> Vec<String> {
    vec![match value {
        Value::List(items) => return items.iter().flat_map(|it| values(it, kind)).collect(),
        Value::Map(map) => {
            let field = kind.as_message().and_then(|entry| entry.get_field(2));
            let kind = field.map_or(Kind::Bytes, |field| field.kind());
            let entry = |(key, value)| {
                let key = values(&Value::from(Clone::clone(key)), &kind).concat();
                format!("{{ key: {key} value: {} }}", values(value, &kind).concat())
            };
            let mut entries: Vec<_> = map.iter().map(entry).collect();
            entries.sort();
            return entries;
        }
        Value::Message(message) => format!("{{ {} }}", entries(message, ['[', ']'], ":").join(" ")),
        Value::EnumNumber(number) => (kind.as_enum().and_then(|it| it.get_value(*number)))
            .map_or(number.to_string(), |value| value.name().into()),
        Value::String(text) => quoted(text.as_bytes()),
        Value::Bytes(bytes) => quoted(bytes),
        Value::Bool(flag) => flag.to_string(),
        Value::I32(number) => number.to_string(),
        Value::I64(number) => number.to_string(),
        Value::U32(number) => number.to_string(),
        Value::U64(number) => number.to_string(),
        Value::F32(number) => format!("{number:?}").to_lowercase(),
        Value::F64(number) => format!("{number:?}").to_lowercase(),
    }]
}

/// A single value.
pub(super) fn literal(value: &Value, kind: &Kind) -> String {
    values(value, kind).concat()
}

pub(super) fn quoted(bytes: &[u8]) -> String {
    let escaped = bytes.iter().map(|&byte| match byte {
        b'"' | b'\\' => format!("\\{}", byte as char),
        b' '..=b'~' => (byte as char).into(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
