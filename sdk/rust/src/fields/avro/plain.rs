//! Moves quickly past the usual fields of a record, by a list of steps that is made once.
//!
//! It never refuses. What it cannot vouch for goes to the full reader, which also finds the reason.

use std::num::NonZeroUsize;

use super::schema::{Field, Type};
use crate::fields::chunk::unrolled;
use crate::fields::limits::MAX_DEPTH;
use crate::fields::walk::{Ascii, Texts, Unchecked, Utf8, Walk};

const MAX_LEVELS: u32 = 8;

/// The commonest steps have a flag each, because a `match` jumps through a table, which is slower.
#[derive(Clone, Copy)]
struct Flagged {
    is_text: bool,
    is_varint: bool,
    step: Step,
}

/// Every step but the last of an item takes at least one byte, so the bytes bound the work. A `cost`
/// is what the full reader would count against its limit, for the fields inside and for an item.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Text,
    Int,
    Long,
    Bytes,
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
    steps: Vec<Flagged>,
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
        let flag = |step| Flagged {
            is_text: step == Step::Text,
            is_varint: matches!(step, Step::Int | Step::Long),
            step,
        };
        Route { ends: ends.collect(), steps: self.steps.drain(..).map(flag).collect() }
    }

    /// `None` if the type is not plain.
    fn add(&mut self, node: u32, level: u32) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(1).filter(|_| level < MAX_LEVELS)?;
        let (types, start) = (self.types, self.steps.len());
        let step = match &types[node as usize] {
            Type::Boolean => Step::Boolean,
            Type::Int(_) => Step::Int,
            Type::Long(_) => Step::Long,
            Type::Float => Step::Fixed(4),
            Type::Double => Step::Fixed(8),
            Type::Fixed(size @ 1.., _) => Step::Fixed((*size).try_into().ok()?),
            Type::Bytes(_) => Step::Bytes,
            Type::String { .. } => Step::Text,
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
                self.steps.extend(is_map.then_some(Step::Text));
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
        let (steps, mut cost) = (self.steps.get(..end)?, 0);
        let size_bytes = if CHECKS_TEXT {
            follow::<Ascii>(steps, bytes, &mut cost)
                .or_else(|| follow::<Utf8>(steps, bytes, &mut cost))
        } else {
            follow::<Unchecked>(steps, bytes, &mut cost)
        };
        Some(Skipped { fields, size_bytes: size_bytes?.get(), cost: cost + certain_cost as u64 })
    }
}

/// Takes a count, a length or an index that is small and not negative.
#[inline(always)]
fn small(walk: &mut Walk<impl Texts>) -> Option<usize> {
    walk.short_varint().filter(|zigzag| zigzag & 1 == 0).map(|zigzag| zigzag >> 1)
}

/// Takes the next step, if that is a string or a small number.
#[inline(always)]
fn take_usual(steps: &[Flagged], next: &mut usize, walk: &mut Walk<impl Texts>) -> bool {
    let Some(step) = steps.get(*next) else { return false };
    let is_taken = if step.is_text {
        walk.attempt(|walk| {
            let zigzag = walk.byte().filter(|zigzag| zigzag & 0x81 == 0)?;
            walk.skip_text(zigzag >> 1)
        })
    } else {
        step.is_varint && walk.attempt(Walk::skip_small_varint)
    };
    if is_taken {
        *next += 1;
    }
    is_taken
}

/// Returns the position after the steps, and sets their cost. An answer of one word is quicker.
#[inline(never)]
fn follow<T: Texts>(steps: &[Flagged], bytes: &[u8], spent: &mut u64) -> Option<NonZeroUsize> {
    let (mut walk, mut next, mut items_left) = (Walk::<T>::new(bytes), 0, 0);
    *spent = 0;
    loop {
        if unrolled!(take_usual(steps, &mut next, &mut walk)) {
            continue;
        }
        let Some(Flagged { step, .. }) = steps.get(next) else { break };
        next += 1;
        match *step {
            Step::Text => {
                let size = small(&mut walk)?;
                walk.skip_text(size)?;
            }
            Step::Int => walk.skip_varint(32)?,
            Step::Long => walk.skip_varint(64)?,
            Step::Bytes => {
                let size = small(&mut walk)?;
                walk.skip_binary(size)?;
            }
            Step::Fixed(size) => walk.skip_binary(size.into())?,
            Step::Boolean => _ = walk.byte().filter(|flag| *flag <= 1)?,
            Step::Symbol { count } => _ = small(&mut walk).filter(|index| *index < count.into())?,
            Step::Nullable { null, steps, cost } => {
                if small(&mut walk).filter(|branch| *branch < 2)? == usize::from(null) {
                    next += usize::from(steps);
                } else {
                    *spent += u64::from(cost);
                }
            }
            Step::Blocks { steps } => {
                items_left = small(&mut walk)?;
                if items_left == 0 {
                    next += usize::from(steps);
                }
            }
            Step::ItemEnd { steps, cost } => {
                (items_left, *spent) = (items_left - 1, *spent + u64::from(cost));
                if items_left == 0 {
                    items_left = small(&mut walk)?;
                }
                if items_left > 0 {
                    next -= usize::from(steps) + 1;
                }
            }
        }
    }
    NonZeroUsize::new(walk.finish()?)
}
