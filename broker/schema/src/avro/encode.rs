//! Turns plain JSON into Avro's binary encoding.

use std::cell::OnceCell;

use serde_json::{Map, Value};

use super::{Attributes, Field, Schema, Shape, Type, decimal};
use crate::comparison::{Steps, Verdict, child, refuse};
use crate::json_text::{Numerals, check_depth};
use crate::numeral::Numeral;
use crate::zigzag;

impl Schema {
    /// `value` has been parsed from `text`.
    pub fn encode(&self, value: &Value, text: &str, output: &mut Vec<u8>) -> Verdict {
        let (numerals, steps) = Default::default();
        let mut encoder = Encoder { schema: self, text, numerals, output, steps };
        let Some(attributes) = self.raw_bytes() else {
            return encoder.any(&self.root, value, "", 0);
        };
        let bytes = encoder.binary(value, attributes, None).ok_or("it is not a valid bytes")?;
        output.extend(bytes);
        Ok(())
    }
}

struct Encoder<'a> {
    schema: &'a Schema,
    text: &'a str,
    numerals: OnceCell<Numerals>,
    output: &'a mut Vec<u8>,
    /// Unions inside unions can take very many tries.
    steps: Steps,
}

impl Encoder<'_> {
    fn any(&mut self, kind: &Type, value: &Value, path: &str, depth: usize) -> Verdict {
        check_depth(depth)?;
        self.steps.take(1).map_err(|_| "it takes too many steps to encode")?;
        let record = match kind {
            Type::Named(name) => Some(&self.schema.named[name].shape),
            _ => None,
        };
        let fits = match (kind, record, value) {
            (_, Some(Shape::Record(fields)), Value::Object(members)) => {
                return self.record(fields, members, path, depth);
            }
            (Type::Union(branches), ..) => return self.union(branches, value, path, depth),
            (Type::Array(kind, _), _, Value::Array(items)) => {
                self.begin_block(items.len());
                items.iter().try_for_each(|item| self.any(kind, item, path, depth + 1))?;
                self.output.push(0);
                true
            }
            (Type::Map(kind, _), _, Value::Object(members)) => {
                self.begin_block(members.len());
                for (key, member) in members {
                    self.bytes(key.as_bytes());
                    self.any(kind, member, &child(path, key), depth + 1)?;
                }
                self.output.push(0);
                true
            }
            _ => self.scalar(kind, value).is_some(),
        };
        if fits { Ok(()) } else { refuse(path, format!("it is not a valid {}", kind.name())) }
    }

    fn record(
        &mut self,
        fields: &[Field],
        members: &Map<String, Value>,
        path: &str,
        depth: usize,
    ) -> Verdict {
        if let Some(name) = members.keys().find(|name| fields.iter().all(|it| it.name != **name)) {
            return refuse(&child(path, name), "the schema has no such field");
        }
        for field in fields {
            let path = child(path, &field.name);
            match (members.get(&field.name), field.attributes.get("default"), &field.kind) {
                (Some(value), ..) => self.any(&field.kind, value, &path, depth + 1)?,
                (None, Some(default), kind) if !self.has_decimal(kind) || default.is_null() => {
                    self.any(kind, default, &path, depth + 1)?;
                }
                // A decimal's default is spelled as bytes, and must not be read as digits.
                _ => return refuse(&path, "it is missing"),
            }
        }
        Ok(())
    }

    fn has_decimal(&self, kind: &Type) -> bool {
        kind.branches().iter().any(|branch| match branch {
            Type::Primitive(_, attributes) => decimal::scale(attributes).is_some(),
            Type::Named(name) => decimal::scale(&self.schema.named[name].attributes).is_some(),
            _ => false,
        })
    }

    /// Takes the first branch that fits.
    fn union(&mut self, branches: &[Type], value: &Value, path: &str, depth: usize) -> Verdict {
        let (start, mut verdict) = (self.output.len(), refuse(path, "it can only be null"));
        for (branch, index) in branches.iter().zip(0..) {
            zigzag::write(index, self.output);
            match self.any(branch, value, path, depth + 1) {
                Ok(()) => return Ok(()),
                Err(_) if branch.name() == "null" => {}
                refusal => verdict = refusal,
            }
            self.output.truncate(start);
        }
        verdict
    }

    fn scalar(&mut self, kind: &Type, value: &Value) -> Option<()> {
        let float = || {
            let special = value.as_str().and_then(|it| it.parse::<f64>().ok());
            value.as_f64().or(special.filter(|it| !it.is_finite()))
        };
        match kind {
            Type::Primitive("null", _) => value.as_null()?,
            Type::Primitive("boolean", _) => self.output.push(value.as_bool()?.into()),
            Type::Primitive("int", _) => {
                zigzag::write(i32::try_from(value.as_i64()?).ok()?.into(), self.output);
            }
            Type::Primitive("long", _) => zigzag::write(value.as_i64()?, self.output),
            Type::Primitive("float", _) => self.output.extend((float()? as f32).to_le_bytes()),
            Type::Primitive("double", _) => self.output.extend(float()?.to_le_bytes()),
            Type::Primitive("string", _) => self.bytes(value.as_str()?.as_bytes()),
            Type::Primitive(_, attributes) => self.bytes(&self.binary(value, attributes, None)?),
            Type::Named(name) => {
                let named = &self.schema.named[name];
                match &named.shape {
                    Shape::Enum(symbols) => {
                        zigzag::write(
                            symbols.iter().position(|it| value == it)? as i64,
                            self.output,
                        );
                    }
                    Shape::Fixed(size) => {
                        let bytes = self.binary(value, &named.attributes, Some(*size))?;
                        self.output.extend(Some(bytes).filter(|it| it.len() as u64 == *size)?);
                    }
                    Shape::Record(_) => return None,
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn begin_block(&mut self, count: usize) {
        if count > 0 {
            zigzag::write(count as i64, self.output);
        }
    }

    fn bytes(&mut self, bytes: &[u8]) {
        zigzag::write(bytes.len() as i64, self.output);
        self.output.extend(bytes);
    }

    fn binary(&self, value: &Value, attributes: &Attributes, size: Option<u64>) -> Option<Vec<u8>> {
        match (decimal::scale(attributes), value) {
            (Some(scale), Value::Number(number)) => {
                let numerals = self.numerals.get_or_init(|| Numerals::of(self.text));
                decimal::from_numeral(numerals.get(number)?, scale, size)
            }
            (Some(scale), _) => {
                decimal::from_numeral(&Numeral::parse(value.as_str()?)?, scale, size)
            }
            (None, _) => value.as_str()?.chars().map(|it| u8::try_from(it).ok()).collect(),
        }
    }
}
