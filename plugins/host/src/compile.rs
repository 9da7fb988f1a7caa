//! Compiles modules, and keeps the machine code on disk. Everything here blocks.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use tidegate_plugin_api::{Kind, LoadError, Parameter};
use wasmtime::component::{Component, InstancePre, Linker};
use wasmtime::{Config, Engine};

use crate::sandbox::Sandbox;
use crate::ticker::Ticker;
use crate::{contract, imports, size};

/// A module that is ready to instantiate.
pub(crate) struct Code {
    pub digest: String,
    pub kind: Kind,
    /// The full name of the interface that it exports, with its version.
    pub interface: String,
    /// The same for its description, if it exports one.
    pub description: Option<String>,
    pub has_newer_imports: bool,
    /// Only running the module shows this, so it is false until the module has been probed.
    pub uses_position: bool,
    /// Empty until the module has been probed.
    pub parameters: Vec<Parameter>,
    pub linked: InstancePre<Sandbox>,
    pub ticker: Arc<Ticker>,
}

pub(crate) struct Compiler {
    engine: Engine,
    linker: Linker<Sandbox>,
    ticker: Arc<Ticker>,
    cache_dir: Option<PathBuf>,
}

impl Compiler {
    pub fn new(cache_dir: Option<PathBuf>) -> Result<Self, LoadError> {
        let start = || {
            let mut config = Config::new();
            config.epoch_interruption(true).wasm_backtrace_max_frames(None);
            // Every broker must get the same answer from a plugin, whatever its processor.
            config.relaxed_simd_deterministic(true).cranelift_nan_canonicalization(true);
            let engine = Engine::new(&config)?;
            let ticker = Arc::new(Ticker::start(engine.clone())?);
            wasmtime::Result::Ok(Self {
                linker: imports::linker(&engine)?,
                engine,
                ticker,
                cache_dir,
            })
        };
        start().map_err(|error: wasmtime::Error| {
            LoadError(format!("the WebAssembly engine did not start: {error:#}"))
        })
    }

    pub fn compile(&self, digest: String, bytes: &[u8]) -> Result<Code, LoadError> {
        let path = self.cache_path(&digest);
        if let Some(component) = path.as_deref().and_then(|path| self.read_cache(path)) {
            return self.link(digest, &component);
        }
        size::check(bytes)?;
        let component = Component::from_binary(&self.engine, &contract::to_component(bytes)?)
            .map_err(|error| LoadError(format!("the module does not compile: {error:#}")))?;
        let code = self.link(digest, &component)?;
        if let Some(path) = path
            && let Err(error) = write_cache(&path, &code.digest, &component)
        {
            tracing::warn!(?path, %error, "could not keep a plugin's compiled code");
        }
        Ok(code)
    }

    fn link(&self, digest: String, component: &Component) -> Result<Code, LoadError> {
        let shape = component.component_type();
        let contract::Outline { kind, version, is_described, has_newer_imports } =
            contract::classify(
                shape.imports(&self.engine).map(|(name, _)| name),
                shape.exports(&self.engine).map(|(name, _)| name),
            )?;
        let linked = self
            .linker
            .instantiate_pre(component)
            .map_err(|error| contract::mismatch(kind, error))?;
        let interface = contract::interface(kind.name(), version);
        Ok(Code {
            digest,
            kind,
            interface,
            description: is_described.then(|| contract::interface(contract::DESCRIPTION, version)),
            has_newer_imports,
            uses_position: false,
            parameters: Vec::new(),
            linked,
            ticker: self.ticker.clone(),
        })
    }

    /// The path of a module's cached code. It changes with wasmtime's version and settings, and
    /// with the processor.
    fn cache_path(&self, digest: &str) -> Option<PathBuf> {
        let mut engine = DefaultHasher::new();
        self.engine.precompile_compatibility_hash().hash(&mut engine);
        Some(self.cache_dir.as_ref()?.join(format!("{digest}-{:016x}.cwasm", engine.finish())))
    }

    /// Reads a cache file, which is a checksum followed by the code. A file that a crash tore fails
    /// the check.
    #[allow(unsafe_code)]
    fn read_cache(&self, path: &Path) -> Option<Component> {
        let file = fs::read(path).ok()?;
        let intact = file
            .split_at_checked(SHA256_OUTPUT_LEN)
            .filter(|(checksum, code)| *checksum == digest(&SHA256, code).as_ref());
        let component = intact.and_then(|(_, code)| {
            // SAFETY: the checksum shows that these bytes are what `write_cache` had from
            // `Component::serialize`, and the folder is as trusted as the binary.
            unsafe { Component::deserialize(&self.engine, code) }.ok()
        });
        if component.is_none() {
            tracing::warn!(?path, "a plugin's compiled code is damaged, so it is compiled again");
        }
        component
    }
}

fn write_cache(path: &Path, module_digest: &str, component: &Component) -> wasmtime::Result<()> {
    if let Some(cache_dir) = path.parent() {
        fs::create_dir_all(cache_dir)?;
        evict(cache_dir, module_digest)?;
    }
    let code = component.serialize()?;
    Ok(fs::write(path, [digest(&SHA256, &code).as_ref(), &code].concat())?)
}

/// Deletes a module's cached code, for every version of the engine.
pub(crate) fn evict(cache_dir: &Path, module_digest: &str) -> io::Result<()> {
    let prefix = format!("{module_digest}-");
    for entry in fs::read_dir(cache_dir)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
