//! Finds the manifests at a path. A folder may also hold schemas, modules and notes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::manifest::Manifest;
use super::parse::{self, has_extension};
use crate::input;

/// One of these is at the top of nearly every JSON Schema and Avro schema.
const SCHEMA_KEYS: [&str; 8] =
    ["$schema", "$ref", "type", "properties", "required", "allOf", "anyOf", "oneOf"];

#[derive(Default)]
pub struct Sources {
    /// Each file with its documents, by name.
    pub manifests: Vec<(PathBuf, Vec<Manifest>)>,
    /// Files that were not read, but may have been meant as manifests.
    pub doubtful: Vec<PathBuf>,
}

impl Sources {
    pub fn read(path: &Path) -> Result<Self> {
        let mut sources = Self::default();
        if !path.is_dir() {
            sources.add(path.into())?;
            return Ok(sources);
        }
        let (plain, others): (Vec<_>, Vec<_>) = files_below(path)?
            .into_iter()
            .partition(|file| ["yaml", "yml", "toml"].iter().any(|it| has_extension(file, it)));
        plain.into_iter().try_for_each(|file| sources.add(file))?;
        let params = sources.param_files();
        for file in others.into_iter().filter(|file| !is_among(file, &params)) {
            let keys = input::read_text(&file)
                .ok()
                .and_then(|text| parse::top_keys(&text))
                .unwrap_or_default();
            let has_any = |wanted: &[&str]| {
                keys.iter().any(|key| wanted.iter().any(|it| it.eq_ignore_ascii_case(key)))
            };
            match (has_extension(&file, "json"), has_any(&Manifest::KEYS)) {
                (true, true) => sources.add(file)?,
                (true, false) if !has_any(&SCHEMA_KEYS) => sources.doubtful.push(file),
                (false, true) => sources.doubtful.push(file),
                _ => {}
            }
        }
        let params = sources.param_files();
        sources.doubtful.retain(|file| !is_among(file, &params));
        ensure!(
            !sources.manifests.is_empty(),
            "{} holds no .yaml, .yml, .toml or .json manifest",
            path.display()
        );
        sources.manifests.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(sources)
    }

    fn add(&mut self, file: PathBuf) -> Result<()> {
        let documents = parse::read(&file)?;
        self.manifests.push((file, documents));
        Ok(())
    }

    fn param_files(&self) -> HashSet<PathBuf> {
        let named = self.manifests.iter().flat_map(|(file, documents)| {
            let folder = file.parent().unwrap_or(Path::new(""));
            documents.iter().flat_map(Manifest::param_files).map(|name| folder.join(name))
        });
        named.filter_map(|file| file.canonicalize().ok()).collect()
    }
}

fn is_among(file: &Path, canonical: &HashSet<PathBuf>) -> bool {
    file.canonicalize().is_ok_and(|file| canonical.contains(&file))
}

fn files_below(top: &Path) -> Result<Vec<PathBuf>> {
    let (mut folders, mut files) = (vec![top.to_owned()], Vec::new());
    // Symbolic links are followed, so a folder may be reached twice or in a loop.
    let mut visited = HashSet::new();
    let cannot_read = |path: &Path| format!("cannot read {}", path.display());
    while let Some(folder) = folders.pop() {
        if !visited.insert(folder.canonicalize().with_context(|| cannot_read(&folder))?) {
            continue;
        }
        for entry in folder.read_dir().with_context(|| cannot_read(&folder))? {
            let entry = entry?;
            let path = entry.path();
            // Skip hidden entries, because a mounted ConfigMap repeats each file in hidden folders.
            // Also skip a plugin's Cargo project, which may sit beside the files that deploy it.
            if entry.file_name().to_string_lossy().starts_with('.')
                || path.join("Cargo.toml").exists()
            {
                continue;
            }
            match path.metadata().with_context(|| cannot_read(&path))? {
                found if found.is_dir() => folders.push(path),
                found if found.is_file() => files.push(path),
                _ => {}
            }
        }
    }
    files.sort();
    Ok(files)
}
