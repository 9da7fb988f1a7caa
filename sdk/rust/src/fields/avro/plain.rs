//! Moves quickly past the usual fields of a record, by a list of steps that is made once.
//!
//! It never refuses. What it cannot vouch for goes to the full reader, which also finds the reason.

use super::schema::{Field, Type};
use crate::fields::chunk::{is_ascii, short_varint, skip_varint};
use crate::fields::limits::MAX_DEPTH;

const MAX_LEVELS: u32 = 8;

/// Every step but the last of a block takes at least one byte, so the bytes bound the work. A `cost`
/// is what the full reader would count against its limit, for the fields inside and for an item.
#[derive(Clone, Copy)]
enum Step {
    Sized {
        is_text: bool,
    },
    Varint {
        is_int: bool,
    },
    Fixed(u16),
    Boolean,
    Symbol {
        count: u16,
    },
    /// A union of null and one other type, whose steps follow.
    Nullable {
        null: u8,
        steps: u16,
        cost: u16,
    },
    /// An array or a map. The steps of an item follow, and then `ItemEnd`.
    Blocks {
        steps: u16,
    },
    ItemEnd {
        steps: u16,
        cost: u16,
    },
}

/// The steps for a record's first fields, as far as those are plain.
#[derive(Default)]
pub struct Route {
    steps: Vec<Step>,
    /// For each of these fields, how many of the steps lead past it, and the cost that is certain.
    ends: Vec<(usize, usize)>,
}

/// What a route has moved past.
#[derive(Default)]
pub struct Skipped {
    pub fields: usize,
    pub size_bytes: usize,
    pub cost: u64,
}

/// One for each type. A type repeats its steps wherever it is used, so all of them together are
/// limited to `steps_left`.
pub fn routes(types: &[Type], steps_left: usize) -> Vec<Route> {
    let mut planner = Planner { types, steps: Vec::new(), steps_left, cost: 0, is_in_item: false };
    let route = |it: &Type| match it {
        Type::Record(fields) => planner.route(fields),
        _ => Route::default(),
    };
    types.iter().map(route).collect()
}

struct Planner<'a> {
    types: &'a [Type],
    steps: Vec<Step>,
    steps_left: usize,
    /// The fields so far, within the innermost union or item.
    cost: usize,
    is_in_item: bool,
}

impl Planner<'_> {
    fn route(&mut self, fields: &[Field]) -> Route {
        (self.is_in_item, self.cost) = (false, 0);
        let ends = fields.iter().map_while(|field| {
            self.cost += 1;
            self.add(field.node, 0).map(|()| (self.steps.len(), self.cost))
        });
        Route { ends: ends.collect(), steps: std::mem::take(&mut self.steps) }
    }

    /// `None` if the type is not plain.
    fn add(&mut self, node: u32, level: u32) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(1).filter(|_| level < MAX_LEVELS)?;
        let (types, start) = (self.types, self.steps.len());
        let step = match &types[node as usize] {
            Type::Boolean => Step::Boolean,
            Type::Int(_) => Step::Varint { is_int: true },
            Type::Long(_) => Step::Varint { is_int: false },
            Type::Float => Step::Fixed(4),
            Type::Double => Step::Fixed(8),
            Type::Fixed(size @ 1.., _) => Step::Fixed((*size).try_into().ok()?),
            Type::Bytes(_) => Step::Sized { is_text: false },
            Type::String { .. } => Step::Sized { is_text: true },
            Type::Enum(symbols) => Step::Symbol { count: symbols.len().try_into().ok()? },
            Type::Record(fields) if !fields.is_empty() => {
                self.cost += fields.len();
                return fields.iter().try_for_each(|field| self.add(field.node, level + 1));
            }
            Type::Union(branches) if branches.len() == 2 => {
                let null =
                    branches.iter().position(|it| matches!(types[*it as usize], Type::Null))?;
                let cost = self.add_optional(branches[1 - null], level + 1)?;
                Step::Nullable { null: null as u8, steps: self.steps_since(start)?, cost }
            }
            nested @ (Type::Array(item) | Type::Map(item)) if !self.is_in_item => {
                self.is_in_item = true;
                let is_map = matches!(nested, Type::Map(_));
                self.steps.extend(is_map.then_some(Step::Sized { is_text: true }));
                let cost = self.add_optional(*item, level + 1)?.checked_add(1)?;
                self.is_in_item = false;
                self.steps.push(Step::ItemEnd { steps: self.steps_since(start)?, cost });
                Step::Blocks { steps: self.steps_since(start)? }
            }
            _ => return None,
        };
        self.steps.insert(start, step);
        Some(())
    }

    /// Adds a value that a payload may lack, and returns its cost.
    fn add_optional(&mut self, node: u32, level: u32) -> Option<u16> {
        let outer_cost = std::mem::take(&mut self.cost);
        self.add(node, level)?;
        std::mem::replace(&mut self.cost, outer_cost).try_into().ok()
    }

    fn steps_since(&self, start: usize) -> Option<u16> {
        (self.steps.len() - start).try_into().ok()
    }
}

impl Route {
    /// Moves past at most `fields` fields that are at `depth`.
    #[inline(always)]
    pub fn skip<const CHECKS_TEXT: bool>(
        &self,
        bytes: &[u8],
        fields: usize,
        depth: u32,
    ) -> Option<Skipped> {
        let fields =
            Some(fields.min(self.ends.len())).filter(|_| depth + MAX_LEVELS <= MAX_DEPTH)?;
        let (end, certain_cost) = *self.ends.get(fields.checked_sub(1)?)?;
        let (size_bytes, cost) = follow::<CHECKS_TEXT>(self.steps.get(..end)?, bytes)?;
        Some(Skipped { fields, size_bytes, cost: cost + certain_cost as u64 })
    }
}

/// A count, a length or an index that is small and not negative, and the position after it.
#[inline(always)]
fn small(bytes: &[u8], at: usize) -> Option<(usize, usize)> {
    let (zigzag, after) = short_varint(bytes, at)?;
    (zigzag & 1 == 0).then_some((zigzag >> 1, after))
}

/// Returns the position after the steps, and their cost.
#[inline(never)]
fn follow<const CHECKS_TEXT: bool>(steps: &[Step], bytes: &[u8]) -> Option<(usize, u64)> {
    let (mut next, mut at, mut items_left, mut spent) = (0, 0, 0, 0);
    while let Some(step) = steps.get(next) {
        next += 1;
        match *step {
            Step::Sized { is_text } => {
                let (size, start) = small(bytes, at)?;
                at = Some(start + size).filter(|end| *end <= bytes.len())?;
                if CHECKS_TEXT && is_text && !is_ascii(bytes, start, at) {
                    return None;
                }
            }
            Step::Varint { is_int } => {
                let end = skip_varint(bytes, at)?;
                let has_32_bits = end - at < 5 || end - at == 5 && *bytes.get(at + 4)? < 0x10;
                at = (!is_int || has_32_bits).then_some(end)?;
            }
            Step::Fixed(size) => {
                at = Some(at + usize::from(size)).filter(|it| *it <= bytes.len())?
            }
            Step::Boolean => at = (*bytes.get(at)? <= 1).then_some(at + 1)?,
            Step::Symbol { count } => at = small(bytes, at).filter(|it| it.0 < count.into())?.1,
            Step::Nullable { null, steps, cost } => {
                let branch;
                (branch, at) = small(bytes, at).filter(|it| it.0 < 2)?;
                if branch == usize::from(null) {
                    next += usize::from(steps);
                } else {
                    spent += u64::from(cost);
                }
            }
            Step::Blocks { steps } => {
                (items_left, at) = small(bytes, at)?;
                if items_left == 0 {
                    next += usize::from(steps);
                }
            }
            Step::ItemEnd { steps, cost } => {
                (items_left, spent) = (items_left - 1, spent + u64::from(cost));
                if items_left == 0 {
                    (items_left, at) = small(bytes, at)?;
                }
                if items_left > 0 {
                    next -= usize::from(steps) + 1;
                }
            }
        }
    }
    Some((at, spent))
}
