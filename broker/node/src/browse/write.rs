//! Writes one record.

use tidegate_metadata::{AclOperation, Feature};
use tidegate_protocol::records::{BatchBuilder, Compression, Header, partition_of_key};
use tidegate_protocol::{ApiError, ErrorCode, Offset, Timestamp, TopicPartition};

use super::{RecordBrowser, decode};
use crate::caller::Caller;
use crate::lookup::writable_topic;
use crate::schemas::SchemaName;

#[derive(Clone, Debug)]
pub struct NewRecord {
    pub topic: String,
    /// `None` goes by the key.
    pub partition: Option<i32>,
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: Vec<(String, String)>,
    /// The value is JSON, to be encoded with this subject's latest schema.
    pub subject: Option<String>,
}

impl RecordBrowser {
    /// Returns the partition, and the offset unless a rule has routed the record.
    pub async fn write(
        &self,
        caller: &Caller,
        record: NewRecord,
    ) -> Result<(i32, Option<Offset>), ApiError> {
        let NewRecord { topic, partition, key, value, headers, subject } = record;
        self.authorizer.authorize_topic(caller, AclOperation::Write, &topic)?;
        let image = self.replicas.image();
        image.require(Feature::BROWSING)?;
        if image.views.contains_key(&*topic) {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION.because("a view is read-only"));
        }
        let count = writable_topic(&image, &topic, None)?.partition_count();
        let invalid = |fault| ErrorCode::INVALID_REQUEST.because(fault);
        let key = key.as_deref().map(str::as_bytes);
        let by_key = || key.map_or(fastrand::i32(0..count), |key| partition_of_key(key, count));
        let index = partition.unwrap_or_else(by_key);
        if !(0..count).contains(&index) {
            return Err(invalid(format!("{topic} has no partition {index}; it has {count}")));
        }
        let mut value = value.map(String::into_bytes);
        if let (Some(subject), Some(json)) = (subject, &mut value) {
            let loading = decode::load(&self.registry, caller, SchemaName::Version(&subject, None));
            let (id, schema) = loading.await.map_err(invalid)?;
            let misfit = |fault| invalid(format!("the value does not fit {subject}: {fault}"));
            *json = schema.encode(id, json).map_err(misfit)?;
        }
        let headers: Vec<_> = (headers.iter())
            .map(|(name, value)| Header { key: name.as_bytes(), value: Some(value.as_bytes()) })
            .collect();
        let mut batch = BatchBuilder::new(Compression::None);
        batch.push(Timestamp::now(), key, value.as_deref(), &headers);
        let partition = TopicPartition::new(&*topic, index);
        let offset = self.leaders.write(caller, &partition, batch.finish().into()).await?;
        Ok((index, (offset >= Offset::ZERO).then_some(offset)))
    }
}
