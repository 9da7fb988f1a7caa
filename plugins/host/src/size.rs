//! Limits what a module can cost to compile and to instantiate. The memory limit does not cover
//! that.

use tidegate_plugin_api::LoadError;
use wasmparser::{Parser, Payload};

/// A component that embeds Python has about 40.
pub(crate) const MAX_CORE_INSTANCES: usize = 100;
/// Every core instance has its own copy of its module's globals, and an entry for each function.
const MAX_GLOBALS: usize = 20_000;
const MAX_FUNCTIONS: usize = 100_000;
/// The time and the memory to compile a function grow faster than its size.
const MAX_FUNCTION_BYTES: usize = 1 << 20;
const MAX_CODE_BYTES: usize = 32 << 20;

/// Checks the totals over all the modules of a component. A malformed module is left for the
/// compiler to report.
pub(crate) fn check(module: &[u8]) -> Result<(), LoadError> {
    let (mut globals, mut functions, mut longest_bytes, mut code_bytes) = (0, 0, 0, 0);
    for payload in Parser::new(0).parse_all(module).map_while(Result::ok) {
        match payload {
            Payload::GlobalSection(section) => globals += section.count() as usize,
            Payload::ImportSection(section) => {
                functions += section.into_imports().map_while(Result::ok).count();
            }
            Payload::CodeSectionEntry(body) => {
                functions += 1;
                code_bytes += body.as_bytes().len();
                longest_bytes = body.as_bytes().len().max(longest_bytes);
            }
            _ => {}
        }
    }
    let sizes = [
        (globals, MAX_GLOBALS, "globals"),
        (functions, MAX_FUNCTIONS, "functions and imports"),
        (longest_bytes, MAX_FUNCTION_BYTES, "bytes in one function"),
        (code_bytes, MAX_CODE_BYTES, "bytes of code"),
    ];
    match sizes.into_iter().find(|(size, limit, _)| size > limit) {
        Some((size, limit, what)) => {
            Err(LoadError(format!("the module has {size} {what}; the limit is {limit}")))
        }
        None => Ok(()),
    }
}
