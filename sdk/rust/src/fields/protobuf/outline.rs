//! Describes a Protobuf schema's types.

use super::schema::{Kind, Label, Node, Protobuf, Role, Standing};
use crate::fields::shape::{Form, Member, Outline, Scalar, Shape};
use crate::fields::value::Value;

impl Protobuf {
    /// The file's own messages that stand at least this high. Only each record says which it is.
    pub fn roots(&self, least: Standing) -> Vec<Shape<'_>> {
        let (mut roots, mut unvisited) = (Vec::new(), self.top.clone());
        while let Some(message) = unvisited.pop() {
            if self.message(message).standing >= least {
                roots.push(self.shape(Node::Message(message)));
            }
            unvisited.extend(&self.message(message).nested);
        }
        roots.reverse();
        roots
    }

    pub fn shape_of_message(&self, full_name: &str) -> Option<Shape<'_>> {
        Some(self.shape(Node::Message(self.message_named(full_name)?)))
    }

    /// The full names of the messages that can be somewhere inside this one.
    pub fn messages_inside(&self, full_name: &str) -> Vec<&str> {
        let Some(message) = self.message_named(full_name) else { return Vec::new() };
        let (mut is_inside, mut unvisited) = (vec![false; self.messages.len()], vec![message]);
        while let Some(outer) = unvisited.pop() {
            for field in self.fields_of(outer) {
                if let Kind::Message(inner) = field.kind
                    && !std::mem::replace(&mut is_inside[inner as usize], true)
                {
                    unvisited.push(inner);
                }
            }
        }
        let inside = self.messages.iter().zip(is_inside).filter(|(_, is_inside)| *is_inside);
        inside.map(|(message, _)| message.full_name()).collect()
    }

    fn message_named(&self, full_name: &str) -> Option<u32> {
        self.messages.iter().position(|it| it.full_name() == full_name).map(|index| index as u32)
    }

    pub fn shape(&self, node: Node) -> Shape<'_> {
        Shape { outline: self, node: Self::number_of(node) }
    }

    fn forms_of(&self, kind: Kind) -> Vec<Form<'_>> {
        let scalar = match kind {
            Kind::Bool => Scalar::Bool,
            Kind::String => Scalar::String,
            Kind::Bytes => Scalar::Bytes,
            Kind::Enum(index) => {
                let symbols = self.enums[index as usize].symbols.iter().map(|(_, it)| it.as_str());
                return vec![Form::Enum { symbols: symbols.collect(), has_numbers: true }];
            }
            Kind::Message(message) => match self.message(message).role {
                Role::Timestamp => Scalar::Timestamp,
                Role::Duration => Scalar::Duration,
                Role::BinaryDecimal | Role::TextDecimal => Scalar::Number,
                Role::Wrapper => {
                    let mut forms = self.forms_of(self.fields_of(message)[0].kind);
                    forms.push(Form::Scalar(Scalar::Null));
                    return forms;
                }
                Role::Plain | Role::MapEntry => {
                    let members = self.fields_of(message).iter().map(|field| Member {
                        name: &field.name,
                        aliases: &[],
                        number: Some(field.number),
                        shape: self.shape(Node::Field(field)),
                    });
                    return vec![Form::Record {
                        name: self.message(message).full_name(),
                        members: members.collect(),
                    }];
                }
            },
            _ => Scalar::Number,
        };
        vec![Form::Scalar(scalar)]
    }
}

impl Outline for Protobuf {
    fn forms(&self, node: u32) -> Vec<Form<'_>> {
        match self.node(node) {
            Node::Message(message) => self.forms_of(Kind::Message(message)),
            Node::Field(field) if field.label == Label::Repeated => {
                vec![match self.map_entry(field) {
                    Some((_, value)) => Form::Map(self.shape(Node::Item(value))),
                    None => Form::List(self.shape(Node::Item(field))),
                }]
            }
            Node::Field(field) | Node::Item(field) => self.forms_of(field.kind),
        }
    }

    fn holds(&self, node: u32, value: &Value) -> bool {
        match self.node(node) {
            Node::Message(_) => false,
            Node::Field(field) if field.label == Label::Repeated => false,
            Node::Field(field) | Node::Item(field) => {
                self.encode(field, value, &mut Vec::new()).is_some()
            }
        }
    }
}
