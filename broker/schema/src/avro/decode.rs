//! Turns Avro's binary encoding into plain JSON.

use serde_json::Value;

use super::{Attributes, Schema, Shape, Type, decimal};
use crate::json_text::check_depth;
use crate::limits::MAX_JSON_BYTES;

impl Schema {
    pub fn decode(&self, payload: &[u8]) -> Result<String, String> {
        if let Some(attributes) = self.raw_bytes() {
            return Ok(Value::from(binary(payload, attributes)).to_string());
        }
        let mut decoder = Decoder { schema: self, input: payload, json: String::new() };
        decoder.any(&self.root, 0)?;
        match decoder.input.len() {
            0 => Ok(decoder.json),
            left => Err(format!("{left} bytes follow the value")),
        }
    }
}

struct Decoder<'a> {
    schema: &'a Schema,
    input: &'a [u8],
    /// Text, so that fields keep their order.
    json: String,
}

impl<'a> Decoder<'a> {
    fn any(&mut self, kind: &Type, depth: usize) -> Result<(), String> {
        check_depth(depth)?;
        // Every value adds text, so this also ends a huge count of items that take no bytes.
        if self.json.len() > MAX_JSON_BYTES {
            return Err(format!("it is larger than {MAX_JSON_BYTES} bytes as JSON"));
        }
        let value: Value = match kind {
            Type::Primitive("null", _) => Value::Null,
            Type::Primitive("boolean", _) => (self.array()? != [0]).into(),
            Type::Primitive("int" | "long", _) => self.long()?.into(),
            Type::Primitive("float", _) => float(f32::from_le_bytes(self.array()?)),
            Type::Primitive("double", _) => float(f64::from_le_bytes(self.array()?)),
            Type::Primitive("string", _) => self.string()?.into(),
            Type::Primitive(_, attributes) => binary(self.bytes()?, attributes).into(),
            Type::Array(items, _) => return self.blocks(['[', ']'], |it| it.any(items, depth + 1)),
            Type::Map(values, _) => {
                return self.blocks(['{', '}'], |it| {
                    let key = it.string()?;
                    it.member(key, values, depth)
                });
            }
            Type::Union(branches) => {
                let branch = self.choice(branches)?;
                return self.any(branch, depth + 1);
            }
            Type::Named(name) => {
                let named = &self.schema.named[name];
                match &named.shape {
                    Shape::Enum(symbols) => self.choice(symbols)?.as_str().into(),
                    Shape::Fixed(size) => binary(self.take(*size)?, &named.attributes).into(),
                    Shape::Record(fields) => {
                        self.json.push('{');
                        for field in fields {
                            self.member(&field.name, &field.kind, depth)?;
                            self.json.push(',');
                        }
                        self.close('}');
                        return Ok(());
                    }
                }
            }
        };
        self.json += &value.to_string();
        Ok(())
    }

    fn member(&mut self, name: &str, kind: &Type, depth: usize) -> Result<(), String> {
        self.json += &format!("{}:", Value::from(name));
        self.any(kind, depth + 1)
    }

    fn blocks(
        &mut self,
        [open, close]: [char; 2],
        mut item: impl FnMut(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        self.json.push(open);
        while let Some(count) = Some(self.long()?).filter(|count| *count != 0) {
            // A negative count is followed by the block's size.
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
                self.json.push(',');
            }
        }
        self.close(close);
        Ok(())
    }

    fn close(&mut self, bracket: char) {
        self.json.truncate(self.json.trim_end_matches(',').len());
        self.json.push(bracket);
    }

    fn choice<'b, T>(&mut self, choices: &'b [T]) -> Result<&'b T, String> {
        let index = self.long()?;
        let chosen = usize::try_from(index).ok().and_then(|index| choices.get(index));
        chosen.ok_or_else(|| format!("there is no branch or symbol {index}"))
    }

    fn long(&mut self) -> Result<i64, String> {
        crate::zigzag::read(&mut self.input)
    }

    fn string(&mut self) -> Result<&'a str, String> {
        str::from_utf8(self.bytes()?).map_err(|_| "a string is not UTF-8".into())
    }

    fn bytes(&mut self) -> Result<&'a [u8], String> {
        let length = self.long()?;
        self.take(length.cast_unsigned())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], String> {
        Ok(self.take(N as u64)?.try_into().expect("it has N bytes"))
    }

    fn take(&mut self, length: u64) -> Result<&'a [u8], String> {
        let taken = usize::try_from(length).ok().and_then(|length| self.input.split_off(..length));
        taken.ok_or_else(|| "it ends too early".into())
    }
}

/// JSON has no infinities and no NaN, so those become text.
fn float<F: Into<Value> + ToString + Copy>(number: F) -> Value {
    Some(number.into()).filter(Value::is_number).unwrap_or_else(|| number.to_string().into())
}

/// As in Avro's defaults, each byte is one character.
fn binary(bytes: &[u8], attributes: &Attributes) -> String {
    let number = decimal::scale(attributes).and_then(|scale| decimal::to_text(bytes, scale));
    number.unwrap_or_else(|| bytes.iter().copied().map(char::from).collect())
}
