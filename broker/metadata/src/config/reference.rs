//! Renders the tables of the configuration reference, so that the page cannot drift.

use super::{BROKER_SETTINGS, GROUP_SETTINGS, Setting, TOPIC_SETTINGS};

/// Markdown sections for the settings of brokers, topics and groups.
pub fn reference() -> String {
    let code = |text: &str| if text.is_empty() { String::new() } else { format!("`{text}`") };
    let rows = |table: &[Setting], middle: &dyn Fn(&Setting) -> String| -> String {
        let effective = table.iter().filter(|setting| setting.takes_effect());
        effective
            .map(|s| {
                format!("| `{}` | {} |{} {} |\n", s.name, code(s.default), middle(s), s.doc.trim())
            })
            .collect()
    };
    let synonyms = |setting: &Setting| {
        let names: Vec<_> = setting.synonyms.iter().map(|(name, _)| code(name)).collect();
        format!(" {} |", names.join(", "))
    };
    let fixed: String = (BROKER_SETTINGS.iter().chain(TOPIC_SETTINGS))
        .filter(|setting| !setting.takes_effect())
        .map(|setting| format!("| `{}` | {} |\n", setting.name, code(setting.default)))
        .collect();
    format!(
        "## Broker settings\n\n| Setting | Default | Meaning |\n|---|---|---|\n{}\n\
         ## Topic settings\n\n| Setting | Default | Broker setting for the default | Meaning |\n|---|---|---|---|\n{}\n\
         ## Group settings\n\n| Setting | Default | Broker setting for the default | Meaning |\n|---|---|---|---|\n{}\n\
         ## Settings accepted at one value only\n\n| Setting | Value |\n|---|---|\n{fixed}",
        rows(BROKER_SETTINGS, &|_| String::new()),
        rows(TOPIC_SETTINGS, &synonyms),
        rows(GROUP_SETTINGS, &synonyms),
    )
}
