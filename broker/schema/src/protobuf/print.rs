//! Prints a descriptor as text, with full type names and no comments.
//!
//! Messages keep their order, because a record names its message by position.

use std::collections::{HashSet, VecDeque};
use std::ops::RangeInclusive;

use protox::prost_reflect::prost_types::FieldDescriptorProto;
use protox::prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use protox::prost_reflect::{
    DynamicMessage, EnumDescriptor, ExtensionDescriptor, FieldDescriptor, FileDescriptor, Kind,
    MessageDescriptor, ServiceDescriptor, Syntax, Value,
};

use super::options::{self, quoted};

pub(super) fn file(file: &FileDescriptor) -> String {
    let is_proto3 = file.syntax() == Syntax::Proto3;
    let mut out = Printer { text: String::new(), depth: 0, is_proto3 };
    out.line(format!("syntax = \"proto{}\";", if is_proto3 { 3 } else { 2 }));
    if !file.package_name().is_empty() {
        out.line(format!("package {};", file.package_name()));
    }
    let raw = file.file_descriptor_proto();
    let mut imports: Vec<_> = raw.dependency.iter().zip(0..).collect();
    imports.sort();
    for (path, index) in imports {
        let public = if raw.public_dependency.contains(&index) { "public " } else { "" };
        out.line(format!("import {public}{};", quoted(path.as_bytes())));
    }
    out.options(&file.options());
    file.messages().for_each(|message| out.message(&message));
    file.enums().for_each(|it| out.enumeration(&it));
    file.extensions().for_each(|it| out.extension(&it));
    file.services().for_each(|it| out.service(&it));
    out.text
}

struct Printer {
    text: String,
    depth: usize,
    is_proto3: bool,
}

impl Printer {
    fn line(&mut self, line: String) {
        self.text.extend(["  ".repeat(self.depth), line, "\n".into()]);
    }

    fn block(&mut self, heading: String, body: impl FnOnce(&mut Self)) {
        if self.depth == 0 {
            self.text.push('\n');
        }
        self.line(heading + " {");
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.line("}".into());
    }

    fn options(&mut self, all: &DynamicMessage) {
        options::list(all).into_iter().for_each(|option| self.line(format!("option {option};")));
    }

    fn message(&mut self, message: &MessageDescriptor) {
        self.block(format!("message {}", message.name()), |out| out.members(message));
    }

    fn members(&mut self, message: &MessageDescriptor) {
        self.options(&message.options());
        let declared = message.descriptor_proto().field.iter();
        let fields: Vec<_> =
            declared.filter_map(|it| message.get_field(it.number() as u32)).collect();
        let implied: HashSet<_> = fields.iter().filter_map(implied_message).collect();
        let mut nested: VecDeque<_> = message.child_messages().collect();
        let mut printed_oneofs = HashSet::new();
        for field in &fields {
            // A map or a group declares a message, which must keep its place among the others.
            if let Some(own) = implied_message(field) {
                while let Some(earlier) = nested.pop_front().filter(|it| it.full_name() != own) {
                    if !implied.contains(earlier.full_name()) {
                        self.message(&earlier);
                    }
                }
            }
            let is_optional = field.field_descriptor_proto().proto3_optional();
            match field.containing_oneof().filter(|_| !is_optional) {
                None => self.field(field),
                Some(oneof) if printed_oneofs.insert(oneof.name().to_owned()) => {
                    self.block(format!("oneof {}", oneof.name()), |out| {
                        out.options(&oneof.options());
                        oneof.fields().for_each(|field| out.field(&field));
                    });
                }
                Some(_) => {}
            }
        }
        nested
            .iter()
            .filter(|it| !implied.contains(it.full_name()))
            .for_each(|it| self.message(it));
        message.child_enums().for_each(|it| self.enumeration(&it));
        message.child_extensions().for_each(|it| self.extension(&it));
        let inclusive = |it: std::ops::Range<u32>| i64::from(it.start)..=i64::from(it.end) - 1;
        self.ranges("extensions", message.extension_ranges().map(inclusive));
        self.ranges("reserved", message.reserved_ranges().map(inclusive));
        self.reserved_names(message.reserved_names());
    }

    fn field(&mut self, field: &FieldDescriptor) {
        let (raw, kind) = (field.field_descriptor_proto(), field.kind());
        let mut settings = options::list(&field.options());
        if field.json_name() != default_json_name(field.name()) {
            settings.insert(0, format!("json_name = {}", quoted(field.json_name().as_bytes())));
        }
        if raw.default_value.is_some() {
            let default = options::literal(&Value::default_value_for_field(field), &kind);
            settings.insert(0, format!("default = {default}"));
        }
        let (label, tail) = (self.label(raw), format!("{}{}", field.number(), bracketed(settings)));
        match kind.as_message().filter(|_| implied_message(field).is_some()) {
            Some(group) if field.is_group() => {
                let heading = format!("{label}group {} = {tail}", group.name());
                self.block(heading, |out| out.members(group));
            }
            Some(entry) => {
                let types: Vec<_> =
                    entry.fields().map(|it| type_name(it.field_descriptor_proto())).collect();
                self.line(format!("map<{}> {} = {tail};", types.join(", "), field.name()));
            }
            None => self.line(format!("{label}{} {} = {tail};", type_name(raw), field.name())),
        }
    }

    fn label(&self, field: &FieldDescriptorProto) -> &'static str {
        match field.label() {
            Label::Repeated => "repeated ",
            Label::Required => "required ",
            Label::Optional if field.proto3_optional() => "optional ",
            Label::Optional if self.is_proto3 || field.oneof_index.is_some() => "",
            Label::Optional => "optional ",
        }
    }

    fn extension(&mut self, extension: &ExtensionDescriptor) {
        let raw = extension.field_descriptor_proto();
        let mut settings = options::list(&extension.options());
        if raw.default_value.is_some() {
            let default = Value::default_value_for_extension(extension);
            settings
                .insert(0, format!("default = {}", options::literal(&default, &extension.kind())));
        }
        let (label, kind, settings) = (self.label(raw), type_name(raw), bracketed(settings));
        self.block(format!("extend .{}", extension.containing_message().full_name()), |out| {
            out.line(format!("{label}{kind} {} = {}{settings};", raw.name(), raw.number()));
        });
    }

    fn enumeration(&mut self, it: &EnumDescriptor) {
        self.block(format!("enum {}", it.name()), |out| {
            out.options(&it.options());
            // In the declared order, because the first value is the default.
            let declared = it.enum_descriptor_proto().value.iter();
            for value in declared.filter_map(|value| it.get_value_by_name(value.name())) {
                let settings = bracketed(options::list(&value.options()));
                out.line(format!("{} = {}{settings};", value.name(), value.number()));
            }
            let wide = |it: RangeInclusive<i32>| i64::from(*it.start())..=i64::from(*it.end());
            out.ranges("reserved", it.reserved_ranges().map(wide));
            out.reserved_names(it.reserved_names());
        });
    }

    fn service(&mut self, service: &ServiceDescriptor) {
        let side = |is_stream, message: MessageDescriptor| {
            format!("({}.{})", if is_stream { "stream " } else { "" }, message.full_name())
        };
        self.block(format!("service {}", service.name()), |out| {
            out.options(&service.options());
            for method in service.methods() {
                let input = side(method.is_client_streaming(), method.input());
                let output = side(method.is_server_streaming(), method.output());
                let heading = format!("rpc {}{input} returns {output}", method.name());
                out.block(heading, |out| out.options(&method.options()));
            }
        });
    }

    fn ranges(&mut self, keyword: &str, ranges: impl Iterator<Item = RangeInclusive<i64>>) {
        for (first, last) in ranges.map(RangeInclusive::into_inner) {
            let end = if first == last { String::new() } else { format!(" to {last}") };
            self.line(format!("{keyword} {first}{end};"));
        }
    }

    fn reserved_names<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        names.for_each(|name| self.line(format!("reserved {};", quoted(name.as_bytes()))));
    }
}

/// The full name of the nested message that a map or a group declares.
fn implied_message(field: &FieldDescriptor) -> Option<String> {
    let Kind::Message(message) = field.kind() else { return None };
    let is_own = message.parent_message().as_ref() == Some(field.parent_message());
    // A descriptor could make many groups of one message, and each would be printed in full.
    let is_group = field.is_group() && message.name().to_ascii_lowercase() == field.name();
    (is_own && (is_group || field.is_map())).then(|| message.full_name().into())
}

pub(super) fn type_name(field: &FieldDescriptorProto) -> String {
    match field.r#type() {
        Type::Message | Type::Enum | Type::Group => field.type_name().into(),
        scalar => scalar.as_str_name().trim_start_matches("TYPE_").to_lowercase(),
    }
}

fn bracketed(settings: Vec<String>) -> String {
    if settings.is_empty() { String::new() } else { format!(" [{}]", settings.join(", ")) }
}

fn default_json_name(name: &str) -> String {
    let mut words = name.split('_');
    let mut json_name = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        json_name.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        json_name.extend(letters);
    }
    json_name
}
