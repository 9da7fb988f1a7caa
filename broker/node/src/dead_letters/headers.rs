//! The headers that a dead letter gains.

use tidegate_protocol::Offset;
use tidegate_protocol::records::{Header, Record};

const TOPIC: &[u8] = b"tidegate.topic";
const PARTITION: &[u8] = b"tidegate.partition";
const OFFSET: &[u8] = b"tidegate.offset";
const RULE: &[u8] = b"tidegate.rule";
const REASON: &[u8] = b"tidegate.reason";
const PRINCIPAL: &[u8] = b"tidegate.principal";
const FILTERS: &[u8] = b"tidegate.filters";
const VALUE_REMOVED: &[u8] = b"tidegate.value-removed";
const RESERVED: [&[u8]; 8] =
    [TOPIC, PARTITION, OFFSET, RULE, REASON, PRINCIPAL, FILTERS, VALUE_REMOVED];

/// Whether only the broker may put this header on a record in a dead-letter topic. Letter case is
/// ignored, because some readers ignore it.
pub(crate) fn is_reserved(header: &Header<'_>) -> bool {
    RESERVED.iter().any(|name| name.eq_ignore_ascii_case(header.key))
}

/// No attachment's name can start like this.
const QUEUE_RULE_PREFIX: &str = "share-group:";

/// What stands for the rule in the dead letters of a share group.
pub(crate) fn queue_rule(group: &str) -> String {
    format!("{QUEUE_RULE_PREFIX}{group}")
}

pub(crate) fn original_headers<'a>(
    record: &Record<'a>,
) -> impl Iterator<Item = Header<'a>> + use<'a> {
    record.headers().filter(|header| !is_reserved(header))
}

/// What the broker says of one dead letter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Annotation<'a> {
    pub topic: &'a str,
    pub partition: i32,
    /// The gap that the record left. It is [`Offset::NONE`] if its batch was routed.
    pub offset: Offset,
    /// The attachment's name, or a [`queue_rule`].
    pub rule: &'a str,
    pub reason: &'a str,
    pub principal: &'a str,
    /// The attached filters that have run on the record, as labels with spaces between. A replay
    /// leaves them out, so that no field is hashed twice.
    pub filters: &'a str,
    /// A filter could not read the record, so its value and its own headers were not kept.
    pub is_value_removed: bool,
}

impl<'a> Annotation<'a> {
    /// The share group that gave the record up, if one did.
    pub fn share_group(&self) -> Option<&'a str> {
        self.rule.strip_prefix(QUEUE_RULE_PREFIX)
    }

    /// About what the headers add to a record.
    pub fn size_bytes(&self) -> usize {
        let texts = [self.topic, self.rule, self.reason, self.principal, self.filters];
        RESERVED.iter().map(|name| name.len() + 8).chain(texts.map(str::len)).sum()
    }

    /// Calls `write` with the record's own headers, followed by these.
    pub fn with_headers(&self, record: Option<&Record<'_>>, write: impl FnOnce(&[Header<'_>])) {
        let (partition, offset) = (self.partition.to_string(), self.offset.to_string());
        let added = [
            Some((TOPIC, self.topic)),
            Some((PARTITION, &partition)),
            Some((OFFSET, &offset)),
            Some((RULE, self.rule)),
            Some((REASON, self.reason)),
            Some((PRINCIPAL, self.principal)),
            (!self.filters.is_empty()).then_some((FILTERS, self.filters)),
            self.is_value_removed.then_some((VALUE_REMOVED, "true")),
        ];
        let added = added
            .into_iter()
            .flatten()
            .map(|(key, text)| Header { key, value: Some(text.as_bytes()) });
        let own = record.filter(|_| !self.is_value_removed).into_iter().flat_map(original_headers);
        write(&own.chain(added).collect::<Vec<_>>());
    }

    /// `None` if the record is not a dead letter.
    pub fn of(record: &Record<'a>) -> Option<Self> {
        let text =
            |key| str::from_utf8(record.headers().find(|header| header.key == key)?.value?).ok();
        Some(Self {
            topic: text(TOPIC)?,
            partition: text(PARTITION)?.parse().ok()?,
            offset: Offset(text(OFFSET)?.parse().ok()?),
            rule: text(RULE)?,
            reason: text(REASON)?,
            principal: text(PRINCIPAL)?,
            filters: text(FILTERS).unwrap_or_default(),
            is_value_removed: text(VALUE_REMOVED).is_some(),
        })
    }
}
