//! Compiles a JSON Schema. It is a crate of its own so that the compiler's generic code is built for
//! size, while the plugin's reading of records is built for speed.

mod misspelling;

pub use jsonschema::Validator;
use serde_json::Value;

#[inline(never)]
pub fn compile(schema: &Value) -> Result<Validator, String> {
    misspelling::check(schema)?;
    // From draft 2019-09 on, `format` is only a comment by default. Before it, `uuid` is unknown.
    let options = jsonschema::options().should_validate_formats(true).with_format("uuid", is_uuid);
    options.build(schema).map_err(|why| format!("not a usable JSON Schema: {why}"))
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}
