//! Checks the rules of the code map in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use tidegate_compat::in_checkout;

/// Each top-level module, and the others that it uses.
type Uses = BTreeMap<String, BTreeSet<String>>;

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

/// The code in a file or under a folder, without its comments.
fn code_in(path: &Path) -> String {
    if path.is_dir() {
        return entries(path).iter().map(|entry| code_in(entry)).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// `root` is the code of `lib.rs` or `main.rs`. What it defines itself belongs to the module `crate`.
fn uses(root: &str, modules: &BTreeMap<String, String>) -> Uses {
    let word = Regex::new(r"\w+").unwrap();
    let words = |text: &str| word.find_iter(text).map(|it| it.as_str().into()).collect::<Vec<_>>();
    let import = Regex::new(r"use (?:self::|crate::)?(\w+)::([^;]+);").unwrap();
    let mut homes: BTreeMap<String, String> =
        modules.keys().map(|name| (name.clone(), name.clone())).collect();
    for found in import.captures_iter(root).filter(|it| modules.contains_key(&it[1])) {
        for name in words(&found[2]) {
            homes.entry(name).or_insert(found[1].into());
        }
    }
    let definition = Regex::new(r"(?m)^(?:pub\S* )?(?:struct|enum) (\w+)").unwrap();
    homes.extend(definition.captures_iter(root).map(|it| (it[1].into(), "crate".into())));

    let path = Regex::new(r"\bcrate::(\w+|\{[^}]*\})").unwrap();
    let used_by = |(name, code): (&String, &String)| {
        let names = path.captures_iter(code).flat_map(|it| words(&it[1]));
        let homes = names.filter_map(|it| homes.get(&it).cloned());
        (name.clone(), homes.filter(|home| home != name).collect())
    };
    let mut uses: Uses = modules.iter().map(used_by).collect();
    let private = Regex::new(r"(?m)^(pub use [^;]*;|(pub )?mod \w+;)").unwrap();
    let in_root = words(&private.replace_all(root, "")).into_iter();
    let in_root = in_root.filter_map(|it| homes.get(&it).cloned()).filter(|it| it != "crate");
    uses.insert("crate".into(), in_root.collect());
    uses
}

/// What is left after taking away every module that is not on a cycle.
fn cycles(mut uses: Uses) -> Uses {
    loop {
        let before = uses.clone();
        uses.retain(|name, used| {
            used.retain(|it| before.contains_key(it));
            !used.is_empty() && before.values().any(|others| others.contains(name))
        });
        if uses == before {
            return uses;
        }
    }
}

#[test]
fn modules_within_a_crate_depend_one_way() {
    let crates = [entries(&in_checkout("broker")), entries(&in_checkout("plugins"))].concat();
    let mut tangles = BTreeMap::new();
    for source in crates.iter().map(|it| it.join("src")).filter(|it| it.is_dir()) {
        let named = |it: &PathBuf| (it.file_stem().unwrap().to_str().unwrap().into(), code_in(it));
        let mut modules: BTreeMap<String, String> = entries(&source).iter().map(named).collect();
        let root = modules.remove("lib").or_else(|| modules.remove("main")).unwrap();
        tangles.insert(source, cycles(uses(&root, &modules)));
    }
    assert!(tangles.len() > 10, "the crates were not found");
    tangles.retain(|_, tangle| !tangle.is_empty());
    assert!(tangles.is_empty(), "these modules use each other: {tangles:?}");
}

#[test]
fn a_cycle_is_found_through_an_export_and_through_the_root() {
    let tangled = |root, a: &str, b: &str| {
        let modules = [("a".into(), a.into()), ("b".into(), b.into())].into();
        cycles(uses(root, &modules)).into_keys().collect::<Vec<_>>()
    };
    assert_eq!(tangled("pub use a::A;", "use crate::b::B;", "use crate::{A, X};"), ["a", "b"]);
    assert_eq!(tangled("pub struct All(a::A);", "use crate::All;", ""), ["a", "crate"]);
    assert!(tangled("pub use a::A;", "use crate::b::B;", "").is_empty());
}

#[test]
fn the_front_ends_cannot_reach_into_the_cluster() {
    for front_end in ["server", "admin"] {
        let manifest = code_in(&in_checkout(&format!("broker/{front_end}/Cargo.toml")));
        assert!(manifest.contains("tidegate-node") && !manifest.contains("tidegate-cluster"));
    }
}
