//! Finds what a `$ref` names among a schema's own documents. Nothing is ever fetched.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::fields::json::Json;

/// A subschema, and what its meaning depends on.
#[derive(Clone)]
pub struct Located<'a> {
    pub json: Json<'a>,
    /// The URI that its references are relative to.
    pub base: Rc<str>,
    /// 4, 6, 7, 2019 or 2020. Without `$schema` it is `None`, and every draft's keywords apply.
    pub draft: Option<u32>,
}

impl<'a> Located<'a> {
    /// A subschema of this one.
    pub fn child(&self, json: Json<'a>) -> Self {
        let mut child = Self { json, ..self.clone() };
        if let Some(uri) = child.text("$schema") {
            let drafts = [
                ("draft-04", 4),
                ("draft-06", 6),
                ("draft-07", 7),
                ("2019-09", 2019),
                ("2020-12", 2020),
            ];
            child.draft = drafts.into_iter().find(|(mark, _)| uri.contains(mark)).map(|it| it.1);
        }
        if let Some(id) = child.id() {
            child.base = join(&self.base, split_fragment(&id).0).into();
        }
        child
    }

    pub fn is_at_least(&self, draft: u32) -> bool {
        self.draft.is_none_or(|own| own >= draft)
    }

    /// Until 2019, a `$ref` hides the keywords beside it.
    pub fn is_only_a_reference(&self) -> bool {
        !self.is_at_least(2019) && self.text("$ref").is_some()
    }

    pub fn text(&self, keyword: &str) -> Option<String> {
        self.json.member(keyword)?.text().map(String::from)
    }

    fn id(&self) -> Option<String> {
        self.text(if self.is_at_least(6) { "$id" } else { "id" })
            .filter(|_| !self.is_only_a_reference())
    }
}

/// The documents, and the subschemas that have an `$id` or an anchor, by URI.
#[derive(Default)]
pub struct Documents<'a>(BTreeMap<String, Located<'a>>);

impl<'a> Documents<'a> {
    pub fn add(&mut self, name: &str, json: Json<'a>, draft: Option<u32>) -> Located<'a> {
        let root = Located { json, base: join("", name).into(), draft }.child(json);
        for uri in [name, &join("", name), &root.base] {
            self.0.entry(uri.into()).or_insert_with(|| root.clone());
        }
        self.index(&root);
        root
    }

    fn index(&mut self, at: &Located<'a>) {
        let id = at.id();
        let old_anchor = id.as_deref().map(|id| split_fragment(id).1.to_owned());
        for anchor in [at.text("$anchor"), old_anchor].into_iter().flatten() {
            let uri = if anchor.is_empty() {
                at.base.to_string()
            } else {
                format!("{}#{anchor}", at.base)
            };
            self.0.entry(uri).or_insert_with(|| at.clone());
        }
        for (name, child) in at.json.children() {
            let is_data =
                matches!(name.text().as_deref(), Some("const" | "default" | "enum" | "examples"));
            if child.is_nested() && !is_data {
                self.index(&at.child(child));
            }
        }
    }

    pub fn resolve(&self, from: &Located<'a>, reference: &str) -> Option<Located<'a>> {
        let (name, fragment) = split_fragment(reference);
        let by_name = || self.0.get(name).filter(|_| !name.is_empty());
        let root = self.0.get(&join(&from.base, name)).or_else(by_name)?;
        let fragment = percent_decode(fragment)?;
        if !fragment.is_empty() && !fragment.starts_with('/') {
            return self.0.get(&format!("{}#{fragment}", root.base)).cloned();
        }
        fragment.split('/').skip(1).try_fold(root.clone(), |at, step| {
            let step = step.replace("~1", "/").replace("~0", "~");
            let item = || at.json.items().get(step.parse::<usize>().ok()?).copied();
            Some(at.child(at.json.member(&step).or_else(item)?))
        })
    }
}

fn split_fragment(uri: &str) -> (&str, &str) {
    uri.split_once('#').unwrap_or((uri, ""))
}

fn join(base: &str, relative: &str) -> String {
    let path_start = base
        .find("://")
        .map_or(0, |at| base[at + 3..].find('/').map_or(base.len(), |it| at + 3 + it));
    let (origin, path) = base.split_at(path_start);
    match relative {
        "" => return base.into(),
        _ if relative.split('/').next().is_some_and(|first| first.contains(':')) => {
            return relative.into();
        }
        _ if relative.starts_with('/') => return format!("{origin}{relative}"),
        _ => {}
    }
    let mut steps: Vec<_> = path.split('/').collect();
    steps.pop();
    if steps.is_empty() && !origin.is_empty() {
        steps.push("");
    }
    for step in relative.split('/') {
        match step {
            "." => {}
            ".." if steps.last().is_some_and(|last| !matches!(*last, "" | "..")) => {
                steps.truncate(steps.len() - 1)
            }
            step => steps.push(step),
        }
    }
    format!("{origin}{}", steps.join("/"))
}

fn percent_decode(text: &str) -> Option<String> {
    let mut parts = text.split('%');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend_from_slice(rest.as_bytes());
    }
    String::from_utf8(bytes).ok()
}

#[test]
fn a_relative_reference_is_joined_to_its_base() {
    for (base, relative, joined) in [
        ("", "./a.json", "a.json"),
        ("x/y/a.json", "../b.json", "x/b.json"),
        ("https://h.test", "a.json", "https://h.test/a.json"),
        ("https://h.test/x/a.json", "/b.json", "https://h.test/b.json"),
        ("https://h.test/x/a.json", "urn:b", "urn:b"),
    ] {
        assert_eq!(join(base, relative), joined);
    }
}
