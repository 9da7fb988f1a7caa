//! Where schemas come from: the broker, or under `cargo test` a registry that the test fills.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[allow(dead_code, reason = "the host makes the variants from their numbers")]
pub enum Format {
    Avro,
    Protobuf,
    JsonSchema,
}

/// The `schema` of the WIT.
#[derive(Clone)]
pub struct Source {
    pub id: u32,
    pub format: Format,
    pub definition: Vec<u8>,
    pub references: Vec<(String, String)>,
}

#[cfg(target_arch = "wasm32")]
pub use host::{by_guid, by_id, is_live_version, values_are_valid, versions, viewed_topic};
#[cfg(not(target_arch = "wasm32"))]
pub(super) use test_registry::{
    by_guid, by_id, is_live_version, values_are_valid, versions, viewed_topic,
};

#[cfg(target_arch = "wasm32")]
mod host {
    use super::{Format, Source};
    use crate::abi::{List, Optional, Pairs};

    #[repr(C)]
    struct RawSchema {
        id: u32,
        format: Format,
        definition: List<u8>,
        references: Pairs,
    }

    #[link(wasm_import_module = "tidegate:plugin/schemas@1.1.0")]
    unsafe extern "C" {
        #[link_name = "by-id"]
        fn raw_by_id(id: u32, answer: *mut Optional<RawSchema>);
        #[link_name = "by-guid"]
        fn raw_by_guid(guid: *const u8, length: usize, answer: *mut Optional<RawSchema>);
        #[link_name = "versions"]
        fn raw_versions(subject: *const u8, length: usize, answer: *mut List<u32>);
        #[link_name = "is-live-version"]
        fn raw_is_live_version(subject: *const u8, length: usize, id: u32) -> u32;
        #[link_name = "viewed-topic"]
        fn raw_viewed_topic(answer: *mut Optional<List<u8>>);
        #[link_name = "values-are-valid"]
        safe fn raw_values_are_valid() -> u32;
    }

    /// # Safety
    /// `ask` must have the host fill the answer.
    unsafe fn receive_schema(ask: impl FnOnce(*mut Optional<RawSchema>)) -> Option<Source> {
        let mut answer = Optional::None;
        ask(&raw mut answer);
        let Optional::Some(RawSchema { id, format, definition, references }) = answer else {
            return None;
        };
        // SAFETY: the host has allocated the lists.
        let (definition, references) = unsafe { (definition.into_vec(), references.into_map()) };
        Some(Source { id, format, definition, references: references.into_iter().collect() })
    }

    pub fn by_id(id: u32) -> Option<Source> {
        // SAFETY: the host fills the answer.
        unsafe { receive_schema(|answer| raw_by_id(id, answer)) }
    }

    pub fn by_guid(guid: [u8; 16]) -> Option<Source> {
        // SAFETY: the host reads the range, and fills the answer.
        unsafe { receive_schema(|answer| raw_by_guid(guid.as_ptr(), guid.len(), answer)) }
    }

    pub fn versions(subject: &str) -> Vec<u32> {
        // SAFETY: the host reads the range, and answers with a list that it has allocated.
        unsafe { List::receive(|answer| raw_versions(subject.as_ptr(), subject.len(), answer)) }
    }

    pub fn is_live_version(subject: &str, id: u32) -> bool {
        // SAFETY: the host only reads the range.
        unsafe { raw_is_live_version(subject.as_ptr(), subject.len(), id) != 0 }
    }

    pub fn values_are_valid() -> bool {
        raw_values_are_valid() != 0
    }

    pub fn viewed_topic() -> Option<String> {
        let mut answer = Optional::None;
        // SAFETY: the host fills the answer, with a string that it has allocated.
        unsafe {
            raw_viewed_topic(&raw mut answer);
            if let Optional::Some(topic) = answer { Some(topic.into_string()) } else { None }
        }
    }
}

/// The schema registry under `cargo test`. Each test's thread has its own.
///
/// Each function that registers a schema returns its id. Its GUID is that id as a 128-bit number.
#[cfg(not(target_arch = "wasm32"))]
pub mod test_registry {
    use std::cell::RefCell;

    use super::{Format, Source};

    struct Version {
        subject: String,
        source: Source,
        is_deleted: bool,
    }

    thread_local! {
        static VERSIONS: RefCell<Vec<Version>> = const { RefCell::new(Vec::new()) };
    }

    pub fn add_avro(subject: &str, text: &str) -> u32 {
        add(subject, Format::Avro, text.as_bytes(), &[])
    }

    /// Takes a serialized `FileDescriptorSet` that ends with the schema's own file.
    pub fn add_protobuf(subject: &str, files: &[u8]) -> u32 {
        add(subject, Format::Protobuf, files, &[])
    }

    /// Each reference is the name in a `$ref`, and a document's text.
    pub fn add_json_schema(subject: &str, text: &str, references: &[(&str, &str)]) -> u32 {
        add(subject, Format::JsonSchema, text.as_bytes(), references)
    }

    pub fn soft_delete(id: u32) {
        crate::calls::begin_next();
        VERSIONS.with_borrow_mut(|all| all[id as usize - 1].is_deleted = true);
    }

    /// Puts a schema's id before a payload. In Protobuf, that starts with its message indexes.
    pub fn with_prefix(id: u32, payload: impl AsRef<[u8]>) -> Vec<u8> {
        [&[0], &id.to_be_bytes()[..], payload.as_ref()].concat()
    }

    fn add(subject: &str, format: Format, definition: &[u8], references: &[(&str, &str)]) -> u32 {
        crate::calls::begin_next();
        let references =
            references.iter().map(|&(name, text)| (name.into(), text.into())).collect();
        VERSIONS.with_borrow_mut(|all| {
            let id = all.len() as u32 + 1;
            let source = Source { id, format, definition: definition.into(), references };
            all.push(Version { subject: subject.into(), source, is_deleted: false });
            id
        })
    }

    pub(in crate::fields) fn by_id(id: u32) -> Option<Source> {
        VERSIONS.with_borrow(|all| Some(all.get((id as usize).checked_sub(1)?)?.source.clone()))
    }

    pub(in crate::fields) fn by_guid(guid: [u8; 16]) -> Option<Source> {
        by_id(u128::from_be_bytes(guid).try_into().ok()?)
    }

    pub(in crate::fields) fn versions(subject: &str) -> Vec<u32> {
        VERSIONS.with_borrow(|all| {
            all.iter().filter(|it| it.subject == subject).map(|it| it.source.id).collect()
        })
    }

    pub(in crate::fields) fn is_live_version(subject: &str, id: u32) -> bool {
        VERSIONS.with_borrow(|all| {
            all.iter().any(|it| it.subject == subject && it.source.id == id && !it.is_deleted)
        })
    }

    pub(in crate::fields) fn values_are_valid() -> bool {
        false
    }

    pub(in crate::fields) fn viewed_topic() -> Option<String> {
        None
    }
}
