//! Checks a module's imports and exports against the WIT, and wraps a core module as a component.

use std::borrow::Cow;

use tidegate_plugin_api::{Kind, LoadError};
use wasmparser::{Parser, Payload};
use wit_component::{ComponentEncoder, StringEncoding};

const PACKAGE: &str = "tidegate:plugin/";
/// The version in `plugin.wit`.
pub(crate) const VERSION: &str = "1.1.0";
/// The interfaces that a plugin could import in version 1.0.0, and those that came later.
const FIRST_IMPORTS: [&str; 2] = ["host", "types"];
const NEWER_IMPORTS: [&str; 4] = ["identity", "remarks", "schemas", "secrets"];
/// The interface that a plugin of any kind may also export.
pub(crate) const DESCRIPTION: &str = "description";

/// The full name of one of the WIT's interfaces.
pub(crate) fn interface(name: &str, version: &str) -> String {
    format!("{PACKAGE}{name}@{version}")
}

/// What a plugin imports and exports.
#[derive(Clone, Copy)]
pub(crate) struct Outline<'a> {
    pub kind: Kind,
    pub version: &'a str,
    pub is_described: bool,
    pub has_newer_imports: bool,
}

/// Whether the version has the same major number as the WIT. Such versions only add functions. A
/// module that needs a function which this broker lacks fails to link, and the error names it.
fn is_compatible(version: &str) -> bool {
    let numbers: Vec<_> = version.split('.').collect();
    numbers.len() == 3
        && numbers.iter().all(|number| number.parse::<u32>().is_ok())
        && VERSION.split('.').next() == Some(numbers[0])
}

/// The interface and the version in the name of an import or an export, if it is one of the WIT's.
fn parse_name(name: &str) -> Option<(&str, &str)> {
    let name = name.strip_prefix(PACKAGE)?;
    let name = name.split_once('#').map_or(name, |(interface, _function)| interface);
    Some(name.split_once('@').unwrap_or((name, "none")))
}

/// Finds the kind of a plugin from the names of what it imports and exports.
pub(crate) fn classify<'a>(
    imports: impl Iterator<Item = &'a str>,
    exports: impl Iterator<Item = &'a str>,
) -> Result<Outline<'a>, LoadError> {
    let (mut found, mut is_described) = (Vec::<(Kind, _)>::new(), false);
    for (name, version) in exports.filter_map(parse_name) {
        if !is_compatible(version) {
            return Err(LoadError(format!(
                "the module is for version {} of the plugin WIT, which is not compatible with this \
                 broker's {VERSION}",
                version.escape_debug()
            )));
        }
        found.extend(name.parse().map(|kind| (kind, version)));
        is_described |= name == DESCRIPTION;
    }
    let is_among = |import, names: &[&str]| {
        parse_name(import)
            .is_some_and(|(name, version)| names.contains(&name) && is_compatible(version))
    };
    let newer: Vec<_> = imports.filter(|import| !is_among(import, &FIRST_IMPORTS)).collect();
    if let Some(import) = newer.iter().find(|import| !is_among(import, &NEWER_IMPORTS)) {
        return Err(LoadError(format!(
            "the module imports {import:?}, which is forbidden: a plugin has no files, network, \
             clock or randomness, so build it for wasm32-unknown-unknown or without WASI"
        )));
    }
    match found.split_first() {
        Some((&(kind, version), others)) if others.iter().all(|it| *it == (kind, version)) => {
            Ok(Outline { kind, version, is_described, has_newer_imports: !newer.is_empty() })
        }
        Some(_) => Err(LoadError("the module exports more than one kind of plugin".into())),
        None => Err(LoadError(
            "the module exports no plugin; with the Rust SDK, name its type in `export!`".into(),
        )),
    }
}

/// Returns a component unchanged. Wraps a core module, which is what `cargo build` makes, as a
/// component.
pub(crate) fn to_component(bytes: &[u8]) -> Result<Cow<'_, [u8]>, LoadError> {
    if Parser::is_component(bytes) {
        return Ok(Cow::Borrowed(bytes));
    }
    if !Parser::is_core_wasm(bytes) {
        return Err(LoadError("the file is not WebAssembly".into()));
    }
    let (imports, exports) = core_names(bytes)
        .map_err(|error| LoadError(format!("the file is damaged WebAssembly: {error}")))?;
    let Outline { kind, version, is_described, .. } =
        classify(imports.into_iter(), exports.into_iter())?;
    let wrap = || {
        let mut resolve = wit_parser::Resolve::default();
        // A core module's names carry the version that it was built for.
        let wit =
            tidegate_sdk::files::WIT.replacen(&format!("@{VERSION};"), &format!("@{version};"), 1);
        let package = resolve.push_str("plugin.wit", &wit)?;
        let prefix = if is_described { "described-" } else { "" };
        let world = resolve.select_world(&[package], Some(&format!("{prefix}{kind}-plugin")))?;
        let mut module = bytes.to_vec();
        wit_component::embed_component_metadata(
            &mut module,
            &resolve,
            world,
            StringEncoding::UTF8,
        )?;
        ComponentEncoder::default().module(&module)?.encode()
    };
    wrap().map(Cow::Owned).map_err(|error| mismatch(kind, error))
}

pub(crate) fn mismatch(kind: Kind, error: impl std::fmt::Display) -> LoadError {
    LoadError(format!("the module is not a valid {kind}: {error:#}"))
}

fn core_names(bytes: &[u8]) -> wasmparser::Result<(Vec<&str>, Vec<&str>)> {
    let (mut imports, mut exports) = (Vec::new(), Vec::new());
    for payload in Parser::new(0).parse_all(bytes) {
        match payload? {
            Payload::ImportSection(section) => {
                for import in section.into_imports() {
                    imports.push(import?.module);
                }
            }
            Payload::ExportSection(section) => {
                for export in section {
                    exports.push(export?.name);
                }
            }
            _ => {}
        }
    }
    Ok((imports, exports))
}
