//! Describes a JSON Schema's types.

use super::node::{JsonSchema, Node};
use crate::fields::json::types::{ARRAY, BOOLEAN, INTEGER, NULL, NUMBER, OBJECT, STRING};
use crate::fields::json::{Json, write_scalar};
use crate::fields::shape::{Form, Member, Outline, Scalar, Shape};
use crate::fields::value::Value;

/// Stands for a place that the schema says nothing about.
const UNDESCRIBED: u32 = u32::MAX;

impl Outline for JsonSchema {
    /// An object that declares properties is taken to have only those, even if it allows others.
    /// Otherwise no misspelled name could be told from a real one.
    fn forms(&self, node: u32) -> Vec<Form<'_>> {
        if node == UNDESCRIBED {
            return vec![Form::Any];
        }
        let (shape, nodes) = (|node| Shape { outline: self, node }, self.expand(&[node]));
        let (mut forms, mut members, mut types) = (Vec::new(), Vec::new(), 0);
        for node in &nodes {
            types |= node.types.unwrap_or(0);
            members.extend(node.properties.iter().map(|it| Member {
                name: &it.name,
                aliases: &[],
                number: None,
                shape: shape(it.node.unwrap_or(UNDESCRIBED)),
            }));
            let is_described = |values: &u32| {
                self.expand(&[*values]).iter().any(|it| it.types.is_some_and(|types| types != 0))
            };
            let values = node.pattern_properties.iter().map(|(_, values)| *values);
            forms.extend(
                values
                    .chain(node.additional_properties.filter(is_described))
                    .map(|it| Form::Map(shape(it))),
            );
            forms.extend(
                node.prefix_items.iter().chain(&node.items).map(|it| Form::List(shape(*it))),
            );
        }
        let has_unknown_parts =
            nodes.iter().any(|it| it.unsupported.is_some() && it.types.is_none());
        let symbols = symbols(&nodes);
        if has_unknown_parts
            || types == 0 && forms.is_empty() && members.is_empty() && symbols.is_none()
        {
            return vec![Form::Any];
        }
        if !members.is_empty() {
            forms.push(Form::Record { name: "", members });
        } else if types & OBJECT != 0 && !forms.iter().any(|it| matches!(it, Form::Map(_))) {
            forms.push(Form::Map(shape(UNDESCRIBED)));
        }
        if types & ARRAY != 0 && !forms.iter().any(|it| matches!(it, Form::List(_))) {
            forms.push(Form::List(shape(UNDESCRIBED)));
        }
        // A branch that only lists its values may have a type that no other branch names.
        for choice in
            nodes.iter().filter(|it| it.types.is_none()).flat_map(|it| it.choices.iter().flatten())
        {
            types |= match choice[0] {
                b'"' => STRING,
                b't' | b'f' => BOOLEAN,
                b'-' | b'0'..=b'9' => NUMBER,
                _ => NULL,
            };
        }
        if let Some(symbols) = symbols {
            forms.push(Form::Enum { symbols, has_numbers: false });
            types &= !STRING;
        }
        let scalars = [
            (NULL, Scalar::Null),
            (BOOLEAN, Scalar::Bool),
            (INTEGER | NUMBER, Scalar::Number),
            (STRING, Scalar::String),
        ];
        forms.extend(
            scalars.into_iter().filter(|(bits, _)| types & bits != 0).map(|it| Form::Scalar(it.1)),
        );
        forms
    }

    fn holds(&self, node: u32, value: &Value) -> bool {
        write_scalar(value)
            .is_some_and(|json| node == UNDESCRIBED || self.admits(node, Json(json.as_bytes())))
    }
}

/// The strings that the nodes list, if they allow no others. `None` for an escape or a nested value.
fn symbols<'a>(nodes: &[&'a Node]) -> Option<Vec<&'a str>> {
    let allows_any = |node: &&Node| {
        let has_branches =
            [&node.all_of, &node.any_of, &node.one_of].iter().any(|it| !it.is_empty());
        node.choices.is_empty() && !has_branches && node.types.is_none_or(|it| it & STRING != 0)
    };
    let choices = nodes.iter().flat_map(|it| it.choices.iter().flatten());
    let symbols = choices.filter(|it| b"\"[{".contains(&it[0])).map(|json| {
        let text = str::from_utf8(json).ok()?.strip_prefix('"')?.strip_suffix('"')?;
        (!text.contains('\\')).then_some(text)
    });
    symbols.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty() && !nodes.iter().any(allows_any))
}
