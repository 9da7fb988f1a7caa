//! Refuses what would make the compiler recurse too deeply or copy too much, before it runs.

use protox::prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto};

use crate::limits::MAX_PROTOBUF_DEPTH;

/// The name of a package or a message is copied into every name inside it.
const MAX_NAME_BYTES: usize = 256;

pub(super) fn check_text(text: &str) -> Result<(), String> {
    // The dots in an option's name nest its value, just as brackets do.
    let (mut rest, mut depth, mut dots, mut word) = (text.as_bytes(), 0usize, 0, 0);
    while let [first, after @ ..] = rest {
        rest = after;
        word = if first.is_ascii_alphanumeric() || b"_.".contains(first) { word + 1 } else { 0 };
        match (first, after.first()) {
            (b'/', Some(b'/')) => rest = skip_past(after, b"\n"),
            (b'/', Some(b'*')) => rest = skip_past(&after[1..], b"*/"),
            (b'"' | b'\'', _) => rest = skip_string(after, *first),
            (b'{' | b'[' | b'<', _) => (depth, dots) = (depth + 1, 0),
            (b'}' | b']' | b'>', _) => depth = depth.saturating_sub(1),
            (b'.', _) => dots += 1,
            (b';' | b',' | b'=' | b':', _) => dots = 0,
            _ => {}
        }
        check(depth.max(dots), word)?;
    }
    Ok(())
}

pub(super) fn check_descriptor(file: &FileDescriptorProto) -> Result<(), String> {
    fn check_all(messages: &[DescriptorProto], depth: usize) -> Result<(), String> {
        messages.iter().try_for_each(|message| {
            check(depth, message.name().len())?;
            check_all(&message.nested_type, depth + 1)
        })
    }
    if !matches!(file.syntax(), "" | "proto2" | "proto3") {
        return Err(format!("the syntax {:?} is not proto2 or proto3", file.syntax()));
    }
    check(0, file.package().len())?;
    check_all(&file.message_type, 1)
}

fn check(depth: usize, name_bytes: usize) -> Result<(), String> {
    if depth > MAX_PROTOBUF_DEPTH {
        Err(format!("it is nested more than {MAX_PROTOBUF_DEPTH} levels deep"))
    } else if name_bytes > MAX_NAME_BYTES {
        Err(format!("a name is longer than {MAX_NAME_BYTES} bytes"))
    } else {
        Ok(())
    }
}

fn skip_past<'a>(text: &'a [u8], end: &[u8]) -> &'a [u8] {
    text.windows(end.len()).position(|it| it == end).map_or(&[], |at| &text[at + end.len()..])
}

/// The parser ends an unclosed string at the end of its line, and goes on.
fn skip_string(mut text: &[u8], quote: u8) -> &[u8] {
    loop {
        text = match text {
            [] => return text,
            [b'\\', escaped, rest @ ..] if *escaped != b'\n' => rest,
            [last, rest @ ..] if *last == quote || *last == b'\n' => return rest,
            [_, rest @ ..] => rest,
        };
    }
}
