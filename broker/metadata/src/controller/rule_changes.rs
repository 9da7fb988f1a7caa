//! Says for the audit log how an attachment or a view has changed.

use tidegate_plugin_api::{Limits, Params};

use crate::{Attachment, OnError, View, ViewFilter};

const MAX_SHOWN_BYTES: usize = 200;

pub(super) fn attachment_changes(before: Option<&Attachment>, after: &Attachment) -> String {
    let settings = |it: &Attachment| {
        let mut all = sandbox_settings(it.on_error, it.limits);
        if before.is_some() {
            all.insert("plugin".into(), it.plugin.clone());
            all.insert("target".into(), it.target.to_string());
            all.insert("mode".into(), it.mode.name().into());
        }
        all.extend(it.version.map(|version| ("version".into(), version.to_string())));
        all.extend(it.dead_letter_topic.clone().map(|topic| ("dead-letter-topic".into(), topic)));
        all
    };
    let (old_params, old_settings) =
        before.map(|it| (it.params.clone(), settings(it))).unwrap_or_default();
    changes("", &old_params, &after.params) + &changes("", &old_settings, &settings(after))
}

pub(super) fn view_changes(before: Option<&View>, after: &View) -> String {
    let settings = |it: &View| {
        let mut all = sandbox_settings(it.on_error, it.limits);
        all.extend((!it.skip_markers).then(|| ("skip-markers".into(), "false".into())));
        all
    };
    let (mut old, mut text) =
        (Vec::from_iter(before.iter().flat_map(|it| &it.filters)), String::new());
    for new in &after.filters {
        let same = old.iter().position(|it| it.plugin == new.plugin).map(|place| old.remove(place));
        text += &filter_changes(&new.plugin, same, Some(new));
    }
    for removed in old {
        text += &format!("; {} is removed", removed.plugin);
        text += &filter_changes(&removed.plugin, Some(removed), None);
    }
    text + &changes("", &before.map(settings).unwrap_or_default(), &settings(after))
}

fn filter_changes(plugin: &str, before: Option<&ViewFilter>, after: Option<&ViewFilter>) -> String {
    let [(old_params, old_version), (new_params, new_version)] = [before, after].map(|filter| {
        let version = filter.and_then(|it| it.version).map(|it| ("version".into(), it.to_string()));
        (filter.map(|it| it.params.clone()).unwrap_or_default(), Params::from_iter(version))
    });
    let owner = format!("{plugin} ");
    changes(&owner, &old_params, &new_params) + &changes(&owner, &old_version, &new_version)
}

/// Those that are not the defaults.
fn sandbox_settings(on_error: OnError, limits: Limits) -> Params {
    let all = |on_error: OnError, Limits { timeout_ms, memory_mib }| {
        let on_error = format!("{on_error:?}").to_lowercase();
        [
            ("on-error", on_error),
            ("timeout-ms", format!("{timeout_ms}")),
            ("memory-mib", format!("{memory_mib}")),
        ]
    };
    let usual = all(OnError::default(), Limits::DEFAULT);
    let chosen = all(on_error, limits).into_iter().filter(|it| !usual.contains(it));
    chosen.map(|(name, value)| (name.into(), value)).collect()
}

/// Each entry that differs, after a semicolon and its owner.
fn changes(owner: &str, before: &Params, after: &Params) -> String {
    let names = before.keys().chain(after.keys().filter(|name| !before.contains_key(*name)));
    let describe = |name: &String| {
        let [old, new] = [before, after].map(|it| it.get(name).map(String::as_str));
        let pairs = old.unwrap_or_default().bytes().zip(new.unwrap_or_default().bytes());
        let same_bytes = pairs.take_while(|(one, other)| one == other).count();
        let [old, new] =
            [old, new].map(|it| it.map_or("unset".into(), |it| excerpt(it, same_bytes)));
        format!("; {owner}{name} from {old} to {new}")
    };
    names.filter(|name| before.get(*name) != after.get(*name)).map(describe).collect()
}

/// The part of a long value around the position `at`.
fn excerpt(value: &str, at: usize) -> String {
    let is_long = value.len() > MAX_SHOWN_BYTES;
    let start =
        if is_long { value.floor_char_boundary(at.saturating_sub(MAX_SHOWN_BYTES / 2)) } else { 0 };
    let end = value.floor_char_boundary(start + MAX_SHOWN_BYTES);
    let [lead, tail] = [start > 0, end < value.len()].map(|is_cut| if is_cut { "…" } else { "" });
    format!("`{lead}{}{tail}`", &value[start..end])
}

#[test]
fn a_change_late_in_a_long_value_shows() {
    let params = |end: &str| Params::from([("fields".into(), "é,".repeat(200) + end)]);
    let text = changes("", &params("card"), &params("name"));
    assert!(text.contains(",card` to `…") && text.ends_with(",name`"), "{text}");
}
