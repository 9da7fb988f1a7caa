//! A valid schema of any format.

use tidegate_metadata::{Compatibility, SchemaFormat};
use tidegate_plugin_api::Definition;

use crate::comparison::{Roles, Verdict};
use crate::field_link::FieldLink;
use crate::frame::Framed;
use crate::import::Import;
use crate::limits::{MAX_BYTES_WITH_REFERENCES, MAX_REFERENCES, MAX_SCHEMA_BYTES};
use crate::{avro, json, json_text, protobuf};

pub struct Parsed {
    text: String,
    normalized: String,
    model: Model,
}

enum Model {
    Avro { schema: avro::Schema, inlined: String },
    Protobuf(protobuf::Schema),
    Json(json::Schema, Vec<Import>),
}

impl Parsed {
    /// `imports` has every schema that `text` refers to, however indirectly, each after those that
    /// it refers to itself. Protobuf may be text, or a `FileDescriptorProto` in base64.
    pub fn new(format: SchemaFormat, text: &str, imports: &[Import]) -> Result<Self, String> {
        check_size(text, imports)?;
        let parsed = match format {
            SchemaFormat::Avro => {
                let schema = avro::Schema::parse(text, imports)?;
                let (normalized, inlined) = (schema.normalized()?, schema.inlined()?);
                let model = Model::Avro { schema, inlined };
                Self { text: json_text::compact(text), normalized, model }
            }
            SchemaFormat::Protobuf => {
                let text = protobuf::as_text(text, imports)?;
                check_size(&text, imports)?;
                let schema = protobuf::Schema::parse(&text, imports)?;
                Self { text, normalized: schema.normalized(), model: Model::Protobuf(schema) }
            }
            SchemaFormat::Json => {
                let schema = json::Schema::parse(text, imports)?;
                let normalized = schema.normalized();
                let model = Model::Json(schema, imports.to_vec());
                Self { text: json_text::compact(text), normalized, model }
            }
        };
        // Either spelling may be stored, and must then parse again.
        check_size(&parsed.normalized, imports).map_err(|fault| format!("normalized, {fault}"))?;
        Ok(parsed)
    }

    /// As close to the author's text as is useful. It is never base64.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The same for all spellings of one schema. Unlike Avro's canonical form, it keeps defaults,
    /// aliases and other attributes.
    pub fn normalized(&self) -> &str {
        &self.normalized
    }

    /// A Protobuf schema as a `FileDescriptorProto` in base64.
    pub fn serialized(&self) -> Option<String> {
        match &self.model {
            Model::Protobuf(schema) => schema.serialized(),
            _ => None,
        }
    }

    /// With those of the references.
    pub fn field_links(&self) -> Vec<FieldLink> {
        match &self.model {
            Model::Avro { schema, .. } => schema.field_links(),
            Model::Protobuf(schema) => schema.field_links(),
            Model::Json(..) => Vec::new(),
        }
    }

    pub fn definition(&self) -> Definition {
        match &self.model {
            Model::Avro { inlined, .. } => Definition::Avro(inlined.clone()),
            Model::Protobuf(schema) => Definition::Protobuf(schema.descriptor_set()),
            Model::Json(_, imports) => Definition::Json {
                text: self.text.clone(),
                references: (imports.iter().map(|it| (it.name.clone(), it.text.to_string())))
                    .collect(),
            },
        }
    }

    /// A key or a value that was written with this schema, as one line of JSON.
    pub fn decode(
        &self,
        &Framed { rest_of_header, mut payload, .. }: &Framed,
    ) -> Result<String, String> {
        match &self.model {
            Model::Avro { schema, .. } => schema.decode(payload),
            Model::Protobuf(schema) => {
                let message = match rest_of_header {
                    Some(mut positions) => schema.take_message(&mut positions)?,
                    None => schema.take_message(&mut payload)?,
                };
                protobuf::decode(message, payload)
            }
            Model::Json(..) => {
                let text = str::from_utf8(payload).map_err(|_| "it is not UTF-8")?;
                json_text::parse(text).map(|_| json_text::compact(text))
            }
        }
    }

    /// Encodes JSON after a prefix with `id`. It is not validated against a JSON Schema.
    pub fn encode(&self, id: u32, json: &[u8]) -> Result<Vec<u8>, String> {
        let text = str::from_utf8(json).map_err(|_| "it is not UTF-8")?;
        let value = json_text::parse(text)?;
        let mut output = [&[0][..], &id.to_be_bytes()].concat();
        match &self.model {
            Model::Avro { schema, .. } => schema.encode(&value, text, &mut output)?,
            Model::Protobuf(schema) => schema.encode(&value, &mut output)?,
            Model::Json(..) => output.extend(json),
        }
        Ok(output)
    }

    /// Why this schema may not follow `earlier`, which is that version of its subject. There is at
    /// most one reason for each direction that `level` checks.
    pub fn conflicts(&self, level: Compatibility, earlier: &Self, version: u32) -> Vec<String> {
        let (new, old) = ("the new schema", &*format!("version {version}"));
        let directions = [
            (level.is_backward(), self, earlier, Roles { reader: new, writer: old }),
            (level.is_forward(), earlier, self, Roles { reader: old, writer: new }),
        ];
        let checked = directions.into_iter().filter(|(is_checked, ..)| *is_checked);
        let conflicts = checked.filter_map(|(_, reader, writer, roles)| {
            let reason = reader.can_read(writer, roles).err()?;
            Some(format!("{} cannot read data of {}: {reason}", roles.reader, roles.writer))
        });
        conflicts.collect()
    }

    fn can_read(&self, writer: &Self, roles: Roles) -> Verdict {
        match (&self.model, &writer.model) {
            (Model::Avro { schema: reader, .. }, Model::Avro { schema: writer, .. }) => {
                avro::can_read(reader, writer, roles)
            }
            (Model::Protobuf(reader), Model::Protobuf(writer)) => {
                protobuf::can_read(&reader.file, &writer.file, roles)
            }
            (Model::Json(reader, _), Model::Json(writer, _)) => {
                json::can_read(reader, writer, roles)
            }
            _ => Err("they have different schema types".into()),
        }
    }
}

fn check_size(text: &str, imports: &[Import]) -> Result<(), String> {
    let imported: usize = imports.iter().map(|import| import.text.len()).sum();
    if text.len() > MAX_SCHEMA_BYTES {
        Err(format!("it is larger than {MAX_SCHEMA_BYTES} bytes"))
    } else if imports.len() > MAX_REFERENCES {
        Err(format!("it refers to more than {MAX_REFERENCES} schemas"))
    } else if text.len() + imported > MAX_BYTES_WITH_REFERENCES {
        Err(format!("with its references, it is larger than {MAX_BYTES_WITH_REFERENCES} bytes"))
    } else {
        Ok(())
    }
}
