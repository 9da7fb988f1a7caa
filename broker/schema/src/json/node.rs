//! A part of a JSON Schema, with what its meaning depends on.

use serde_json::Value;

use super::{Schema, keywords};

#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    schema: &'a Schema,
    document: usize,
    /// The nearest part around it that has an `$id`, or else its document. `#` means this.
    resource: &'a Value,
    /// Until 2019, a `$ref` hides the keywords beside it, and those for the unevaluated mean nothing.
    pub is_old_draft: bool,
    pub value: &'a Value,
    /// Set to look at one of the several types that it allows.
    pub only_type: Option<&'a str>,
}

impl<'a> Node<'a> {
    pub fn root(schema: &'a Schema) -> Self {
        let value = &schema.documents[0];
        Self { schema, document: 0, resource: value, is_old_draft: false, value, only_type: None }
            .at(value)
    }

    /// A part that is directly inside it.
    pub fn at(self, value: &'a Value) -> Self {
        let is_old = |uri: &str| uri.contains("draft-0");
        let is_old_draft = value["$schema"].as_str().map_or(self.is_old_draft, is_old);
        let has_id = value["$id"].as_str().is_some_and(|id| !id.is_empty() && !id.starts_with('#'));
        let is_hidden = is_old_draft && value["$ref"].is_string();
        let resource = if has_id && !is_hidden { value } else { self.resource };
        Self { resource, is_old_draft, value, only_type: None, ..self }
    }

    pub fn narrowed_to(self, only_type: Option<&'a str>) -> Self {
        Self { only_type, ..self }
    }

    /// The schema under a keyword. An absent one allows anything.
    pub fn part(self, key: &str) -> Self {
        self.at(self.value.get(key).unwrap_or(&Value::Bool(true)))
    }

    pub fn list(self, key: &str) -> Vec<Self> {
        self.value[key].as_array().into_iter().flatten().map(|it| self.at(it)).collect()
    }

    pub fn named(self, key: &str) -> impl Iterator<Item = (&'a String, Self)> + use<'a> {
        self.value[key].as_object().into_iter().flatten().map(move |(name, it)| (name, self.at(it)))
    }

    /// Whether it has this keyword, and no other that rules out a value.
    pub fn is_only(self, key: &str) -> bool {
        self.value.get(key).is_some()
            && (key == "$ref" && self.is_old_draft
                || keywords::constraints(self.value).all(|it| it == key))
    }

    /// What its `$ref` names, if it has one.
    pub fn target(self) -> Result<Option<Self>, String> {
        let Some(reference) = self.value["$ref"].as_str() else { return Ok(None) };
        self.resolve(reference).map(Some).ok_or_else(|| {
            format!(
                "the $ref {reference:?} is neither in the schema nor among its references, and is \
                 never fetched"
            )
        })
    }

    fn resolve(self, reference: &str) -> Option<Self> {
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let fragment = percent_encoding::percent_decode_str(fragment).decode_utf8().ok()?;
        let within = |start: Self| {
            if fragment.is_empty() || fragment.starts_with('/') {
                return start.descend(&fragment);
            }
            let (_, pointer) = self.schema.anchors.get(&(start.document, fragment.to_string()))?;
            start.in_document(start.document).descend(pointer)
        };
        // Some tools give every part an `$id`, and still mean the whole document.
        let bases = [self.at(self.resource), self.in_document(self.document)];
        let address = address.trim_start_matches("./");
        if address.is_empty() {
            return bases.into_iter().find_map(within);
        }
        let absolute = |base: Self| {
            let id = base.value["$id"].as_str().filter(|id| id.len() <= 2048)?;
            self.schema.addresses.get(&format!("{}/{address}", id.rsplit_once('/')?.0))
        };
        let found = self.schema.addresses.get(address);
        let (document, pointer) = found.or_else(|| bases.into_iter().find_map(absolute))?;
        within(self.in_document(*document).descend(pointer)?)
    }

    /// The whole of a document. One without a `$schema` has that of the schema's own.
    fn in_document(self, document: usize) -> Self {
        let resource = &self.schema.documents[document];
        Self { document, resource, ..Self::root(self.schema) }.at(resource)
    }

    fn descend(self, pointer: &str) -> Option<Self> {
        let mut steps = pointer.split('/').skip(1);
        steps.try_fold(self, |node, step| Some(node.at(node.value.pointer(&format!("/{step}"))?)))
    }
}
