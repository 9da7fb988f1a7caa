//! Pages of the lists within one reply, such as a topic's partitions.
//!
//! The call's query names each list by its JSON pointer, with the index that its page starts at:
//! `?/offsets=100`. A `-` before the pointer reverses the list first.

use serde::Serialize;
use serde_json::{Value, json};

use super::failure::Failure;

const WINDOW_ITEMS: usize = 100;

#[derive(Serialize)]
struct Window {
    /// Where the next page starts, if there is one.
    next: Option<usize>,
    total: usize,
}

/// Gives `{"reply": …, "windows": […]}`, with a window for each list that the query names.
pub(super) fn cut(reply: &[u8], query: &str) -> Result<Vec<u8>, Failure> {
    let mut reply: Value = serde_json::from_slice(reply).map_err(Failure::internal)?;
    let mut windows = Vec::new();
    for (name, start) in form_urlencoded::parse(query.as_bytes()) {
        let pointer = name.strip_prefix('-');
        let list = reply.pointer_mut(pointer.unwrap_or(&name)).and_then(Value::as_array_mut);
        let list = list.ok_or_else(|| Failure::malformed(format!("{name:?} names no list")))?;
        if pointer.is_some() {
            list.reverse();
        }
        // An old address may point past the end of a list that has shrunk since.
        let (total, start) = (list.len(), start.parse().ok());
        let start = start.filter(|&start| start < total).unwrap_or(0);
        list.drain(..start);
        list.truncate(WINDOW_ITEMS);
        windows.push(Window { next: Some(start + list.len()).filter(|&end| end < total), total });
    }
    serde_json::to_vec(&json!({"reply": reply, "windows": windows})).map_err(Failure::internal)
}
