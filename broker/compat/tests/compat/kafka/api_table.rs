//! The table of APIs in the docs comes from the code.

#[test]
fn the_docs_list_what_is_served() {
    let rows = tidegate_server::served_apis().into_iter().map(|api| {
        format!(
            "| {} | {} | {} to {} |\n",
            api.key.0,
            api.name,
            api.versions.start(),
            api.versions.end()
        )
    });
    let table = format!("\n| Key | API | Versions |\n|---|---|---|\n{}\n", String::from_iter(rows));
    let page =
        std::fs::read_to_string(tidegate_compat::in_checkout("docs/compatibility.md")).unwrap();
    assert!(page.contains(&table), "docs/compatibility.md must have this table:\n{table}");
}
