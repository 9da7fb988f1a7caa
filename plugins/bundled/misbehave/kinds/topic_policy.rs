tidegate_sdk::export!(topic_policy: misbehave::Misbehave);
