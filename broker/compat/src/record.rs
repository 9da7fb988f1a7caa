//! A record, on its way to a producer or back from a consumer.

use serde::{Deserialize, Serialize};

/// What a producer's record leaves out, its client chooses. A consumed record has every field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub timestamp: Option<i64>,
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: Vec<(String, String)>,
}

impl Record {
    pub fn new(value: impl ToString) -> Self {
        Self { value: Some(value.to_string()), ..Self::default() }
    }

    pub fn tombstone(key: impl ToString) -> Self {
        Self::default().key(key)
    }

    pub fn key(self, key: impl ToString) -> Self {
        Self { key: Some(key.to_string()), ..self }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }

    pub fn to_partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    pub fn at_time(self, unix_ms: i64) -> Self {
        Self { timestamp: Some(unix_ms), ..self }
    }

    /// The value of a record that is no tombstone.
    #[track_caller]
    pub fn text(&self) -> &str {
        self.value.as_deref().expect("the record has a value")
    }
}
