//! Protobuf, in proto2 and proto3.

mod built_in;
mod codec;
mod compare;
mod nesting;
mod options;
mod print;

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
pub(crate) use codec::decode;
pub(crate) use compare::can_read;
use prost::Message;
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::prost_reflect::FileDescriptor;
use protox::{Compiler, Error};

use crate::field_link::{FieldLink, Link};
use crate::import::Import;

/// The file name of the schema itself. It replaces a descriptor's own, which text does not have.
const OWN_NAME: &str = "default";

pub(crate) struct Schema {
    pub file: FileDescriptor,
    /// Kept in place of the compiler, which cannot move between threads.
    descriptor_set: Vec<u8>,
}

/// A `FileDescriptorSet` whose files stay encoded, so that they keep their custom options.
#[derive(Message)]
struct EncodedFiles {
    #[prost(bytes = "vec", repeated, tag = "1")]
    files: Vec<Vec<u8>>,
}

/// The name field of a `FileDescriptorProto`.
#[derive(Message)]
struct FileName {
    #[prost(string, tag = "1")]
    name: String,
}

/// Prints a descriptor that is given in base64. Text is never valid base64, and stays as it is.
pub(crate) fn as_text(given: &str, imports: &[Import]) -> Result<String, String> {
    let Some(mut encoded) = BASE64_STANDARD.decode(given.trim()).ok().filter(|it| !it.is_empty())
    else {
        return Ok(given.into());
    };
    // Of two values for one field, the last counts.
    encoded.extend(FileName { name: OWN_NAME.into() }.encode_to_vec());
    let file = File::decode_file_descriptor_proto(&encoded[..])
        .map_err(|fault| format!("it is neither Protobuf text nor a descriptor: {fault}"))?;
    nesting::check_descriptor(file.file_descriptor_proto())?;
    Ok(Schema::compile(file, imports)?.normalized())
}

impl Schema {
    pub fn parse(text: &str, imports: &[Import]) -> Result<Self, String> {
        nesting::check_text(text)?;
        Self::compile(File::from_source(OWN_NAME, text).map_err(explain)?, imports)
    }

    fn compile(own: File, imports: &[Import]) -> Result<Self, String> {
        imports.iter().try_for_each(|import| nesting::check_text(&import.text))?;
        let imports = imports.iter().map(|it| (it.name.clone(), it.text.clone())).collect();
        let mut compiler = Compiler::with_file_resolver(Files { own, imports });
        compiler.include_imports(true).open_file(OWN_NAME).map_err(explain)?;
        let descriptor_set = compiler.encode_file_descriptor_set();
        let file = compiler.descriptor_pool().get_file_by_name(OWN_NAME);
        Ok(Self { file: file.expect("the file was just compiled"), descriptor_set })
    }

    pub fn normalized(&self) -> String {
        print::file(&self.file)
    }

    pub fn field_links(&self) -> Vec<FieldLink> {
        let messages = self.file.parent_pool().all_messages();
        let links = messages.flat_map(|it| Vec::from_iter(it.fields())).map(|field| FieldLink {
            record: field.parent_message().full_name().into(),
            name: field.name().into(),
            to: Link::Number(field.number()),
        });
        links.collect()
    }

    /// Its own file is last.
    pub fn descriptor_set(&self) -> Vec<u8> {
        self.descriptor_set.clone()
    }

    pub fn serialized(&self) -> Option<String> {
        let own = EncodedFiles::decode(&self.descriptor_set()[..]).ok()?.files.pop()?;
        Some(BASE64_STANDARD.encode(own))
    }
}

/// Unlike `Display`, this error's `Debug` has the line and the column.
fn explain(error: Error) -> String {
    // The parser has one message for both faults.
    let text =
        format!("{error:?}").replace("invalid group name", "invalid import path or group name");
    text.strip_prefix(OWN_NAME).map_or(&*text, |rest| rest.trim_start_matches([':', ' '])).into()
}

/// All that an `import` can reach.
struct Files {
    own: File,
    imports: HashMap<String, Arc<str>>,
}

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        if name == OWN_NAME {
            return Ok(self.own.clone());
        }
        // The compiler relies on its own `descriptor.proto`, so a reference cannot replace these.
        GoogleFileResolver::new().open_file(name).or_else(|missing| {
            let imported = self.imports.get(name).map(|text| text.to_string());
            File::from_source(name, &imported.or_else(|| built_in::source(name)).ok_or(missing)?)
        })
    }
}
