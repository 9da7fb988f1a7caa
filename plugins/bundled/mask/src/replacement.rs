//! What a masked field becomes.

use tidegate_sdk::fields::{Edit, Shape, Value, format_uuid, parse_uuid};
use tidegate_sdk::keyed_hash;

pub enum Replacement {
    Blank,
    /// One value has one hash in every format and topic, so that joins keep working.
    Hash {
        secret: String,
    },
}

impl Replacement {
    pub fn edit(&self, value: &Value) -> Edit<'static> {
        let Self::Hash { secret } = self else { return Edit::Blank };
        match value {
            Value::Null => Edit::Keep,
            Value::List(_) => Edit::EachItem,
            _ => hashed(value, &|data| hash(secret, data)).map_or(Edit::Blank, Edit::SetOrBlank),
        }
    }

    /// `None` removes the header.
    pub fn header(&self, value: Option<&[u8]>) -> Option<Vec<u8>> {
        let value = value?;
        match self.edit(&str::from_utf8(value).map_or(Value::Bytes(value.into()), Value::from)) {
            Edit::SetOrBlank(Value::String(text)) => Some(text.into_owned().into()),
            Edit::SetOrBlank(Value::Bytes(bytes)) => Some(bytes.into()),
            _ => None,
        }
    }

    /// Fails the call if the secret does not exist.
    pub fn check_secret(&self) {
        if let Self::Hash { secret } = self {
            hash(secret, &[]);
        }
    }

    /// Whether a field of one of these types would get what the operator asked for.
    pub fn suits(&self, shapes: &[Shape]) -> bool {
        let uuid = format_uuid([0; 16]);
        let samples =
            ["".into(), uuid.as_str().into(), Value::Bytes(Vec::new().into()), Value::Int(0)];
        let mut hashes = samples.iter().filter_map(|sample| hashed(sample, &|_| [0xab; 16]));
        matches!(self, Self::Blank)
            || hashes.any(|hash| shapes.iter().any(|shape| shape.holds(&hash)))
    }
}

fn hash(secret: &str, data: &[u8]) -> [u8; 16] {
    let whole = keyed_hash(secret, data);
    std::array::from_fn(|index| whole[index])
}

fn hashed(value: &Value, hash: &dyn Fn(&[u8]) -> [u8; 16]) -> Option<Value<'static>> {
    let integer =
        |digits: String| Value::Int((u128::from_be_bytes(hash(digits.as_bytes())) >> 65) as i64);
    Some(match value {
        // It stays a UUID, because its schema may say that it is one.
        Value::String(text) if parse_uuid(text).is_some() => {
            Value::String(format_uuid(hash(text.to_ascii_lowercase().as_bytes())).into())
        }
        Value::String(text) => {
            Value::String(format!("{:032x}", u128::from_be_bytes(hash(text.as_bytes()))).into())
        }
        Value::Bytes(bytes) => Value::Bytes(hash(bytes).to_vec().into()),
        Value::Int(int) => integer(int.to_string()),
        Value::Uint(uint) => integer(uint.to_string()),
        _ => return None,
    })
}
