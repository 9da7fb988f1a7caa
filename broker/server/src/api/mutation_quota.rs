//! Tells clients of `controller_mutation_rate` in the way that their version allows (KIP-599).

use std::time::Duration;

use tidegate_protocol::ErrorCode;

use super::Session;

/// The longest that an old client's request waits before one of its topics. It is then refused.
const MAX_WAIT: Duration = Duration::from_secs(30);

impl Session {
    /// A version before `first_told` does not know the quota's error, so it waits instead.
    pub(super) async fn await_mutation_quota(&self, first_told: i16) {
        let pause = self.node().quotas.charge_mutations(&self.caller, 0);
        if self.version < first_told && !pause.is_zero() {
            let _ = tokio::time::timeout(pause.min(MAX_WAIT), self.until_ending()).await;
        }
    }

    /// When the client may repeat what was refused with one of these errors.
    pub(super) fn mutation_throttle_ms(&self, mut errors: impl Iterator<Item = ErrorCode>) -> i32 {
        if !errors.any(|code| code == ErrorCode::THROTTLING_QUOTA_EXCEEDED) {
            return 0;
        }
        let pause = self.node().quotas.charge_mutations(&self.caller, 0);
        pause.as_millis().try_into().unwrap_or(i32::MAX)
    }
}
