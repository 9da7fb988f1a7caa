//! Shows copied records to a topic's record policies. The records are stored already, so every
//! policy acts as in shadow mode.

use std::sync::Arc;

use bytes::Bytes;
use tidegate_metadata::{Image, Mirror, Origin};
use tidegate_plugin_api::{Batch, Context};
use tidegate_protocol::TopicPartition;
use tidegate_protocol::records::{BatchHeader, Records};

use crate::caller::Caller;
use crate::compression::CompressionPool;
use crate::plugins::Plugins;

pub(super) struct ShadowPolicies {
    pub plugins: Arc<Plugins>,
    pub compression: Arc<CompressionPool>,
}

impl ShadowPolicies {
    /// The payloads are slices of `fetched`.
    pub async fn check(
        &self,
        image: &Arc<Image>,
        mirror: &Mirror,
        at: &TopicPartition,
        fetched: &Bytes,
        batches: &[(BatchHeader, &[u8])],
    ) {
        let rules =
            image.topics.get(&at.topic).and_then(|topic| self.plugins.rules_for(image, topic));
        let Some(rules) = rules.filter(|it| !it.policies.is_empty()) else { return };
        // The source does not say who wrote a record.
        let principal = format!("Mirror:{}", mirror.name).into();
        let caller = Caller { principal, ..Caller::anonymous("".into(), Origin::Internal) };
        let context = Context {
            topic: &at.topic,
            partition: at.partition,
            principal: &caller.principal,
            client_id: "",
            claims: None,
        };
        for (header, payload) in
            batches.iter().filter(|(it, _)| !it.is_control() && it.record_count > 0)
        {
            let Ok(codec) = header.compression() else { continue };
            let Ok(records) = self.compression.decompress(codec, fetched, payload).await else {
                continue;
            };
            let batch = Batch::stored(header, &records);
            for rule in &rules.policies {
                let checking =
                    rule.call(&caller, batch.count, |it| it.check_records(context, batch));
                let rejections = checking.await.ok().flatten().unwrap_or_default();
                let Some(first) = rejections.first() else { continue };
                let record = Records::new(&records).flatten().nth(first.index as usize);
                let offset = record.map_or(header.base_offset, |it| it.offset(header));
                let (count, all) = (rejections.len(), batch.count);
                let summary =
                    format!("{count} of {all} records for {at}; offset {offset}: {}", first.reason);
                rule.note_unenforced(&caller, count, &summary);
            }
        }
    }
}
