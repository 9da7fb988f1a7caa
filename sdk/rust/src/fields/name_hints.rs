//! Finds a field by its name without a search, because a rule asks each record for the same few.

use std::cell::Cell;

use super::chunk::is_same;

/// The index at which each name was last found, by a hash of the name.
#[derive(Default)]
pub struct NameHints([Cell<u16>; 32]);

impl NameHints {
    /// No two fields may have one name.
    #[inline(always)]
    pub fn position<T>(
        &self,
        fields: &[T],
        name: &str,
        name_of: impl Fn(&T) -> &str,
    ) -> Option<usize> {
        let name = name.as_bytes();
        let hint =
            &self.0[(name.len() + 5 * usize::from(*name.last().unwrap_or(&0))) % self.0.len()];
        let guess = usize::from(hint.get());
        if fields.get(guess).is_some_and(|field| is_same(name_of(field).as_bytes(), name)) {
            return Some(guess);
        }
        search(fields, name, name_of).inspect(|index| hint.set(*index as u16))
    }
}

#[inline(never)]
fn search<T>(fields: &[T], name: &[u8], name_of: impl Fn(&T) -> &str) -> Option<usize> {
    fields.iter().position(|field| is_same(name_of(field).as_bytes(), name))
}

#[test]
fn a_hint_from_other_fields_is_never_believed() {
    let (hints, names) =
        (NameHints::default(), Vec::from_iter((0..100).map(|it| format!("f{it}"))));
    for first in (0..100).chain((0..100).rev()) {
        for (index, name) in names.iter().enumerate() {
            let found = hints.position(&names[first..], name, |it| it);
            assert_eq!(found, index.checked_sub(first));
        }
    }
}
