//! Checks that what one version writes means the same to another.

use std::collections::{HashMap, HashSet};

use protox::prost_reflect::{
    Cardinality, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, OneofDescriptor,
};

use super::print::type_name;
use crate::comparison::{Roles, Verdict, child, refuse};

pub(crate) fn can_read(read: &FileDescriptor, written: &FileDescriptor, roles: Roles) -> Verdict {
    let Roles { reader, writer } = roles;
    let (package, other) = (read.package_name(), written.package_name());
    if package != other {
        return Err(format!("the package is {package:?} in {reader}, and {other:?} in {writer}"));
    }
    let (mut pending, mut seen) = (written.messages().collect::<Vec<_>>(), HashSet::new());
    while let Some(message) = pending.pop() {
        let name = message.full_name();
        if !seen.insert(name.to_owned()) {
            continue;
        }
        let Some(same) = read.parent_pool().get_message_by_name(name) else {
            return Err(format!("{reader} lacks the message {name}"));
        };
        compare_fields(&same, &message, roles)?;
        compare_oneofs(&same, &message, roles)?;
        pending.extend(message.child_messages().filter(|it| !it.is_map_entry()));
        // This reaches maps' entries, and the messages of imported files.
        let shared = message.fields().filter(|it| same.get_field(it.number()).is_some());
        let types = shared.filter_map(|it| it.kind().as_message().cloned());
        for kind in types {
            let values = kind.get_field(2).filter(|_| kind.is_map_entry());
            pending.extend(values.map_or(Some(kind), |it| it.kind().as_message().cloned()));
        }
    }
    Ok(())
}

fn path(field: &FieldDescriptor) -> String {
    format!("{} (number {})", child("", field.full_name()), field.number())
}

fn compare_fields(read: &MessageDescriptor, written: &MessageDescriptor, roles: Roles) -> Verdict {
    let Roles { reader, writer } = roles;
    let is_required = |field: &FieldDescriptor| field.cardinality() == Cardinality::Required;
    for (one, other, role) in [(read, written, reader), (written, read, writer)] {
        if let Some(field) =
            one.fields().find(|it| is_required(it) && other.get_field(it.number()).is_none())
        {
            return refuse(&path(&field), format!("it is required, and only {role} has it"));
        }
    }
    for field in read.fields() {
        let Some(other) = written.get_field(field.number()) else { continue };
        if encoding(&field) != encoding(&other) {
            let [own, other] = [&field, &other].map(shown_type);
            let reason = format!("it is {own} in {reader}, and {other} in {writer}");
            return refuse(&path(&field), reason);
        }
        if is_required(&field) && !is_required(&other) {
            return refuse(&path(&field), format!("{reader} requires it, and {writer} does not"));
        }
        // A list of numbers may be packed, which the reader of a single number cannot parse.
        let is_number = !matches!(field.kind(), Kind::String | Kind::Bytes | Kind::Message(_));
        if is_number && field.is_list() != other.is_list() {
            return refuse(&path(&field), "it is repeated in only one of them");
        }
    }
    Ok(())
}

/// A reader keeps one member of a oneof, so it must not join fields that a writer can set together.
fn compare_oneofs(read: &MessageDescriptor, written: &MessageDescriptor, roles: Roles) -> Verdict {
    let Roles { reader, writer } = roles;
    let oneof_of = |field: &FieldDescriptor| {
        field.containing_oneof().filter(|_| !field.field_descriptor_proto().proto3_optional())
    };
    let mut kept: HashSet<_> = read.oneofs().map(|oneof| oneof.name().to_owned()).collect();
    // A oneof's name is not on the wire, so it also lives on in any that has one of its members.
    let members = read.fields().filter(|it| oneof_of(it).is_some());
    let earlier = members.filter_map(|it| oneof_of(&written.get_field(it.number())?));
    kept.extend(earlier.map(|oneof| oneof.name().to_owned()));
    let mut first_members = HashMap::new();
    for field in written.fields() {
        let before = oneof_of(&field);
        let Some(same) = read.get_field(field.number()) else {
            if let Some(oneof) = before.filter(|oneof| kept.contains(oneof.name())) {
                let reason = format!("{reader} lacks this member of the oneof {}", oneof.name());
                return refuse(&path(&field), reason);
            }
            continue;
        };
        let Some(oneof): Option<OneofDescriptor> = oneof_of(&same) else { continue };
        let first = first_members.entry(oneof.name().to_owned()).or_insert_with(|| field.clone());
        if *first != field && (before.is_none() || before != oneof_of(first)) {
            let (first, oneof) = (first.name(), oneof.name());
            let reason =
                format!("{writer} can set it with {first}, and {reader} has both in oneof {oneof}");
            return refuse(&path(&field), reason);
        }
    }
    Ok(())
}

/// The key and the value of a map.
fn map_parts(field: &FieldDescriptor) -> Option<Vec<FieldDescriptor>> {
    let entry = field.kind().as_message().filter(|_| field.is_map())?.clone();
    Some(entry.fields().collect())
}

/// Types with the same result can be read as each other.
fn encoding(field: &FieldDescriptor) -> String {
    let single = |field: &FieldDescriptor| match field.kind() {
        Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => {
            "varint".into()
        }
        Kind::Sint32 | Kind::Sint64 => "zigzag".into(),
        Kind::Fixed32 | Kind::Sfixed32 => "fixed32".into(),
        Kind::Fixed64 | Kind::Sfixed64 => "fixed64".into(),
        Kind::String | Kind::Bytes => "bytes".into(),
        _ if field.is_group() => format!("group {}", type_name(field.field_descriptor_proto())),
        _ => type_name(field.field_descriptor_proto()),
    };
    map_parts(field)
        .map_or_else(|| single(field), |it| it.iter().map(single).collect::<Vec<_>>().join(","))
}

fn shown_type(field: &FieldDescriptor) -> String {
    let single = |field: &FieldDescriptor| {
        type_name(field.field_descriptor_proto()).trim_start_matches('.').to_owned()
    };
    map_parts(field).map_or_else(
        || single(field),
        |parts| format!("map<{}>", parts.iter().map(single).collect::<Vec<_>>().join(", ")),
    )
}
