//! How a dead letter names a filter that it has been through.

use tidegate_metadata::Attachment;
use tidegate_protocol::records::crc32c;

/// Ends the label of a filter that only keeps or drops records.
const UNCHANGED_MARK: char = '=';

/// Its text is the attachment's name, `#`, and a checksum of the plugin and its parameters.
pub(crate) struct Label {
    text: String,
}

impl Label {
    /// `digest` is that of a module that is not bundled, since another version may remove other fields.
    pub fn new(attachment: &Attachment, digest: Option<&String>, rewrites: bool) -> Self {
        let Attachment { name, plugin, params, .. } = attachment;
        let texts = params.iter().flat_map(|(name, value)| [name, value]);
        let texts = texts.chain([plugin]).chain(digest);
        let sums: Vec<_> = texts.flat_map(|text| crc32c(text.as_bytes()).to_be_bytes()).collect();
        let mut text = format!("{name}#{:08x}", crc32c(&sums));
        text.extend((!rewrites).then_some(UNCHANGED_MARK));
        Self { text }
    }

    /// The labels in a list that has spaces between them.
    pub fn all_in(list: &str) -> impl Iterator<Item = Self> {
        list.split_terminator(' ').map(|text| Self { text: text.into() })
    }

    /// Whether the filter may change a record.
    pub fn rewrites(&self) -> bool {
        !self.text.ends_with(UNCHANGED_MARK)
    }

    /// Whether the two filters do the same, whatever their attachments' names.
    pub fn is_alike(&self, other: &Self) -> bool {
        self.text.rsplit('#').next() == other.text.rsplit('#').next()
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}
