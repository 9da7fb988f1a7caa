//! Decides which records a search finds.

use std::sync::Arc;

use tidegate_plugin_api::{
    Batch, Context, KeptRecords, Limits, OnFilterError, Params, Placement, Plugin, run_chain,
};
use tidegate_protocol::{ApiError, ErrorCode};

use super::RecordBrowser;
use super::record::ShownRecord;
use crate::lookup::not_found;

const MAX_CONDITION_BYTES: usize = 4096;

/// A record must meet every condition that is not empty.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub key: String,
    /// `NAME` or `NAME=VALUE`.
    pub header: String,
    pub text: String,
    /// In CEL.
    pub expression: String,
}

pub(super) struct Matcher {
    /// With its text in lower case.
    search: Search,
    expression: Option<Arc<dyn Plugin>>,
}

/// The records on which the expression has failed.
#[derive(Default)]
pub(super) struct Unreadable {
    pub count: u64,
    pub first_reason: Option<String>,
}

impl RecordBrowser {
    /// An expression runs in the bundled plugin `where`, so it means what it would in a view.
    pub(super) async fn matcher(&self, name: &str, search: &Search) -> Result<Matcher, ApiError> {
        let conditions = [&search.key, &search.header, &search.text, &search.expression];
        if conditions.iter().any(|it| it.len() > MAX_CONDITION_BYTES) {
            return Err(ErrorCode::INVALID_REQUEST
                .because(format!("a search's condition has at most {MAX_CONDITION_BYTES} bytes")));
        }
        let search = Search { text: search.text.to_lowercase(), ..search.clone() };
        if search.expression.is_empty() {
            return Ok(Matcher { search, expression: None });
        }
        let image = self.replicas.image();
        // Any reader may search, so it must not run a module that was deployed under that name.
        let bundled = self.plugins.bundled("where").ok_or_else(|| not_found("plugin", "where"))?;
        let module = self.modules.load_to_try(bundled.digest).await?;
        let params = [("expr", &*search.expression), ("tombstones", "drop")];
        let params: Params = params.iter().map(|&(key, it)| (key.into(), it.into())).collect();
        let topic = image.topics.get(name).map(|topic| &topic.name);
        let refused = |reason| ErrorCode::INVALID_CONFIG.because(reason);
        let _turn = self.pace.turn().await;
        let starting =
            module.configure(&params, Limits::default(), self.plugins.environment(topic));
        let started = starting.await.map_err(refused)?;
        // A view's reader must not learn of its topic, which a complaint about a schema would name.
        let placement =
            Placement { topic: topic.map(|it| &**it), is_view: true, is_compacted: false };
        started
            .validate(placement)
            .await
            .unwrap_or_else(|it| Err(it.summary()))
            .map_err(refused)?;
        Ok(Matcher { search, expression: Some(started) })
    }
}

impl Matcher {
    pub fn reads_text(&self) -> bool {
        let Search { key, header, text, .. } = &self.search;
        !(key.is_empty() && header.is_empty() && text.is_empty())
    }

    pub fn finds_all(&self) -> bool {
        !self.reads_text() && self.expression.is_none()
    }

    /// Applies the expression.
    pub async fn filter(
        &self,
        context: Context<'_>,
        batch: Batch<'_>,
        unreadable: &mut Unreadable,
    ) -> Result<(KeptRecords, Option<i32>), ApiError> {
        let filters = self.expression.as_slice();
        let judged = run_chain(filters, context, batch, OnFilterError::Fail, &mut |call| {
            if let Some((count, reason)) = call.unreadable {
                unreadable.count += count as u64;
                unreadable.first_reason.get_or_insert_with(|| reason.into());
            }
        })
        .await;
        let judged = judged.map_err(|it| {
            ErrorCode::POLICY_VIOLATION.because(format!("the expression {}", it.failure.summary()))
        })?;
        Ok((judged.survivors, judged.stopped_after))
    }

    /// Applies the other conditions.
    pub fn matches(&self, record: &ShownRecord) -> bool {
        let Search { key, header, text, .. } = &self.search;
        let has_header = || {
            let (name, wanted) =
                header.split_once('=').map_or((&**header, None), |it| (it.0, Some(it.1)));
            let mut named = record.headers.iter().filter(|it| it.0 == name);
            named.any(|(_, value)| wanted.is_none() || value.as_ref().map(|it| &*it.text) == wanted)
        };
        (key.is_empty() || record.key.as_ref().is_some_and(|it| it.text == *key))
            && (header.is_empty() || has_header())
            && (text.is_empty() || record.texts().any(|it| it.to_lowercase().contains(text)))
    }
}
