//! One request, and who is making it.

use std::sync::Arc;

use axum::body::Bytes;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidegate_metadata::Deleted;
use tidegate_node::{Caller, SchemaRegistry};

use super::error::{HttpError, Outcome};

pub(super) struct Call {
    pub registry: Arc<SchemaRegistry>,
    pub caller: Caller,
    query: Vec<(String, String)>,
    body: Bytes,
}

impl Call {
    pub fn new(
        registry: Arc<SchemaRegistry>,
        caller: Caller,
        query: Option<&str>,
        body: Bytes,
    ) -> Self {
        let query = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        Self { registry, caller, query: query.into_owned().collect(), body }
    }

    pub fn body<T: DeserializeOwned>(&self) -> Outcome<T> {
        serde_json::from_slice(&self.body).map_err(|fault| {
            HttpError::new(if fault.is_data() { 422 } else { 400 }, format!("bad request: {fault}"))
        })
    }

    pub fn parameters(&self, name: &str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters(name).next()
    }

    /// Python writes `True`.
    pub fn flag(&self, name: &str) -> bool {
        self.parameter(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn deleted(&self) -> Deleted {
        if self.flag("deleted") || self.flag("deletedOnly") {
            Deleted::Shown
        } else {
            Deleted::Hidden
        }
    }

    /// Applies `offset` and `limit`. A negative limit means none.
    pub fn page<T>(&self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        let number = |name| self.parameter(name).and_then(|value| value.parse().ok());
        items
            .into_iter()
            .skip(number("offset").unwrap_or(0))
            .take(number("limit").unwrap_or(usize::MAX))
    }

    pub fn list<T: Into<Value>>(&self, items: impl IntoIterator<Item = T>) -> Outcome {
        Ok(self.page(items).collect())
    }
}
