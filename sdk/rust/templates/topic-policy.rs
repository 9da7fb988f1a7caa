use tidegate_sdk::{Amendment, Decision, TopicChange, TopicPolicy};

/// Compacts topics named `*.state`, and caps partitions. Each field is a parameter:
/// `--param max-partitions=12`.
#[derive(serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Plugin {
    max_partitions: Option<u32>,
}

impl TopicPolicy for Plugin {
    fn review(&self, change: &TopicChange) -> Decision {
        let Some(topic) = &change.after else { return Decision::Allow };
        let most = self.max_partitions.unwrap_or(100);
        if topic.partitions > most {
            return Decision::Deny(format!("a topic may have at most {most} partitions"));
        }
        if topic.name.ends_with(".state") && !topic.configs.contains_key("cleanup.policy") {
            return Decision::Amend(Amendment::default().config("cleanup.policy", "compact"));
        }
        Decision::Allow
    }
}

tidegate_sdk::export!(topic_policy: Plugin);

#[test]
fn denies_too_many_partitions() {
    let plugin: Plugin = tidegate_sdk::configure(&[("max-partitions", "12")]).unwrap();
    let after = Some(tidegate_sdk::Topic { partitions: 13, ..Default::default() });
    let change = TopicChange { after, ..Default::default() };
    assert!(matches!(plugin.review(&change), Decision::Deny(_)));
}
