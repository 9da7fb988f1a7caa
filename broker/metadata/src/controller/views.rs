//! Creates, alters and deletes views.

use tidegate_plugin_api::Kind;

use super::plugins::{check_sandbox, invalid, not_found};
use super::rule_changes::view_changes;
use super::{Draft, Outcome, check_revision, put_action};
use crate::{Action, OnError, Record, Reply, Revision, Subject, View, is_internal_topic};

const MAX_FILTERS_PER_VIEW: usize = 16;

impl Draft {
    pub(super) fn put_view(&mut self, mut view: View, expected: Option<Revision>) -> Outcome {
        let before = self.image.views.get(&view.name).cloned();
        if before.is_none() || expected == Some(0) {
            self.check_free_name("View", &view.name)?;
        }
        check_revision(
            &format!("view {}", view.name),
            before.as_ref().map(|v| v.revision),
            expected,
        )?;
        if before.as_ref().is_some_and(|before| before.topic != view.topic) {
            return Err(invalid(
                "a view cannot move to another topic, because its offsets would not",
            ));
        }
        if is_internal_topic(&view.name) {
            return Err(invalid(format!("the name {} is reserved", view.name)));
        }
        self.check_plain_topic(&view.topic)?;
        if !(1..=MAX_FILTERS_PER_VIEW).contains(&view.filters.len()) {
            return Err(invalid(format!("a view needs from 1 to {MAX_FILTERS_PER_VIEW} filters")));
        }
        for filter in &view.filters {
            let kind = self.plugin(&filter.plugin, filter.version)?.kind;
            if kind != Kind::Filter {
                return Err(invalid(format!(
                    "{} is a {kind}, and a view takes filters",
                    filter.plugin
                )));
            }
        }
        if !matches!(view.on_error, OnError::Fail | OnError::Drop) {
            return Err(invalid(
                "a view's on-error is fail or drop; passing records would leak them",
            ));
        }
        check_sandbox(view.limits, view.filters.iter().map(|filter| &filter.params))?;
        (view.id, view.revision) = before
            .as_ref()
            .map_or((self.context.fresh_id, 0), |before| (before.id, before.revision));
        if before.as_deref() == Some(&view) {
            return Ok(Reply::Done);
        }
        view.revision = self.image.revision;
        let chain: Vec<_> = view.filters.iter().map(|filter| &*filter.plugin).collect();
        let (name, changes) = (view.name.clone(), view_changes(before.as_deref(), &view));
        let detail = format!("{} through {}{changes}", view.topic, chain.join(", "));
        self.emit(Record::View(view));
        self.audit(Subject::View, put_action(before), name, detail)
    }

    pub(super) fn delete_view(&mut self, name: String, expected: Option<Revision>) -> Outcome {
        let view = self.image.views.get(&*name).ok_or_else(|| not_found("view", &name))?;
        check_revision(&format!("view {name}"), Some(view.revision), expected)?;
        self.emit(Record::RemoveView(name.clone()));
        self.audit(Subject::View, Action::Deleted, name, String::new())
    }
}
