//! Finds the number that a symbol of a Protobuf enum stands for.

use std::rc::Rc;

use super::schema::Schema;

/// A Protobuf enum, in one version of a schema.
#[derive(Debug)]
pub struct EnumType {
    pub(super) full_name: String,
    /// Several symbols may have one number.
    pub(super) symbols: Vec<(i32, String)>,
}

impl EnumType {
    pub fn full_name(&self) -> &str {
        &self.full_name
    }

    pub fn number(&self, symbol: &str) -> Option<i32> {
        self.symbols.iter().find(|(_, it)| it == symbol).map(|(number, _)| *number)
    }

    /// The symbol's number in the newest of the versions that has it in this enum.
    pub fn number_in(&self, symbol: &str, versions: &[Rc<Schema>]) -> Option<i32> {
        let enums = versions.iter().rev().filter_map(|it| it.protobuf()).flat_map(|it| &it.enums);
        enums.filter(|it| it.full_name == self.full_name).find_map(|it| it.number(symbol))
    }

    /// Empty for a number that this version lacks.
    pub(super) fn symbol(&self, number: i32) -> &str {
        self.symbols.iter().find(|(it, _)| *it == number).map_or("", |(_, symbol)| symbol)
    }
}
