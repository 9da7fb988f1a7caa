//! Accepts a document that differs from earlier sound ones only in its values, and in the lengths of
//! its arrays. A producer repeats all that is between its values, so that text is compared in one
//! step, and not parsed.
//!
//! The earlier documents make a graph. A state is the place of a value, which stands for the names so
//! far of every object around it. An edge is the text up to the next value. So each object on a path
//! has exactly the names of one that was found sound there.
//!
//! It never refuses. What it does not accept goes to a parser, which also finds the reason.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::scan::{Inside, next_token, skip_space, skip_value};
use super::types::{ARRAY, OBJECT, skip_one_of};
use crate::fields::chunk::{Prefix, Windows, unrolled};

const MAX_EDGES: usize = 1024;
/// Those of all graphs together take about 2 MiB.
const MAX_ALL_EDGES: usize = 8 * MAX_EDGES;
/// A value may have to try them all.
const MAX_EDGES_OF_STATE: usize = 8;
const MAX_NAME_BYTES: usize = 128;
const MAX_LEARNED_BYTES: usize = 16 << 10;
/// Learning a document takes about as long as parsing this many.
const MISS_COST: u32 = 32;
const MAX_DEBT: u32 = 16 * MISS_COST;
/// How many documents are only parsed, after too many have matched no skeleton.
const PAUSE: u32 = 8192;
/// After this many documents, a value whose length has varied gets another chance.
const STRIDE_PERIOD: u8 = u8::MAX;
const START: u32 = 0;
const NO_EDGE: u32 = u32::MAX;

thread_local! {
    static ALL_EDGES: Cell<usize> = const { Cell::new(0) };
}

/// What a reader needs checked. A `node` is its own number for a part of a document.
pub trait Demands {
    /// The types of the scalars that are sound once their syntax is. With them are objects and
    /// arrays, if only their members' names and nodes decide.
    fn settled_types(&self, node: u32) -> u8;

    /// The node of a member, whose name has its quotes, or with an empty name that of an item.
    fn child(&self, node: u32, name: &[u8]) -> Option<u32>;
}

/// A value that the reader must check by itself.
#[derive(Clone, Copy, PartialEq)]
pub struct Unchecked {
    pub node: u32,
    pub depth: u32,
}

/// What follows an edge's text.
#[derive(Clone, Copy, PartialEq)]
enum Then {
    /// Any value but an object or an array, which would have an edge of its own.
    Scalar(Unchecked),
    Value(Unchecked),
    MoreText,
    End,
}

/// The length of an edge's text and its value, for as long as that is always the same, as it is for
/// ids, dates and codes. The processor can then begin the next edge while it checks this one.
#[derive(Clone, Default)]
struct Stride {
    expected: Cell<u8>,
    /// The same number. With only one, the compiler would go on from the measured length.
    copy: Cell<u8>,
}

impl Stride {
    const UNKNOWN: u8 = 0;
    /// It is longer than a window.
    const VARIES: u8 = u8::MAX;

    /// Returns `measured`.
    #[inline(always)]
    fn confirm(&self, measured: usize) -> usize {
        if measured == usize::from(self.expected.get()) {
            return self.copy.get().into();
        }
        let next = if self.expected.get() == Self::UNKNOWN { measured as u8 } else { Self::VARIES };
        self.expected.set(next);
        self.copy.set(next);
        measured
    }
}

#[derive(Clone)]
struct Edge {
    text: Prefix,
    stride: Stride,
    /// The types of the scalars after the text that need no check.
    settled_types: u8,
    /// `None` in a state that has no edge yet.
    then: Option<Then>,
    /// A state is the index of its first edge.
    target: u32,
    /// The state's next edge.
    other: u32,
}

impl Edge {
    /// It still needs a target.
    fn new(text: &[u8], then: Option<Then>, settled_types: u8) -> Option<Self> {
        let text = Prefix::new(text)?;
        Some(Self {
            text,
            stride: Stride::default(),
            settled_types,
            then,
            target: NO_EDGE,
            other: NO_EDGE,
        })
    }
}

#[derive(Default)]
pub struct Skeletons {
    edges: Vec<Edge>,
    /// By the place before, and the bracket or the name that leads on from it.
    places: BTreeMap<(u32, Vec<u8>), u32>,
    /// What learning has cost, less one for each document that was accepted.
    debt: u32,
    pause_left: u32,
    /// The documents since the strides were forgotten.
    stride_age: u8,
}

impl Skeletons {
    /// `check` gets the position of a value, and returns the one after it if the value is sound.
    /// Nothing is looked at after a value of `last_node`.
    #[inline(always)]
    pub fn accepts(
        &mut self,
        windows: &Windows,
        last_node: Option<u32>,
        mut check: impl FnMut(Unchecked, usize) -> Option<usize>,
    ) -> bool {
        self.stride_age += 1;
        if self.stride_age == STRIDE_PERIOD {
            self.forget_strides();
        }
        let is_accepted = follow(&self.edges, windows, last_node, &mut check).is_some();
        self.debt = self.debt.saturating_sub(is_accepted.into());
        is_accepted
    }

    #[inline(never)]
    fn forget_strides(&mut self) {
        self.stride_age = 0;
        self.edges.iter_mut().for_each(|edge| edge.stride = Stride::default());
    }

    /// Takes a document that was not accepted, and that a parser has found sound.
    #[inline(never)]
    pub fn learn(&mut self, bytes: &[u8], root: u32, demands: &impl Demands) {
        if self.pause_left > 0 {
            self.pause_left -= 1;
            return;
        }
        self.debt += MISS_COST;
        if self.debt > MAX_DEBT {
            *self = Self::default();
            self.pause_left = PAUSE;
        } else if bytes.len() <= MAX_LEARNED_BYTES {
            let learner = Learner { skeletons: self, bytes, demands, state: START, text_start: 0 };
            learner.learn(root);
        }
    }

    fn add_edge(&mut self) -> Option<u32> {
        let index = self.edges.len();
        if index == MAX_EDGES || ALL_EDGES.get() == MAX_ALL_EDGES {
            return None;
        }
        self.edges.push(Edge::new(&[], None, 0)?);
        ALL_EDGES.set(ALL_EDGES.get() + 1);
        Some(index as u32)
    }

    fn place(&mut self, before: u32, token: &[u8]) -> Option<u32> {
        let key = (before, Some(token).filter(|it| it.len() <= MAX_NAME_BYTES)?.to_vec());
        if let Some(known) = self.places.get(&key) {
            return Some(*known);
        }
        self.add_edge().inspect(|place| _ = self.places.insert(key, *place))
    }

    /// Returns the target of the state's edge that is like `new`, which is added if need be. Without
    /// a `target`, it then leads to a state of its own.
    fn link(&mut self, state: u32, new: Edge, target: Option<u32>) -> Option<u32> {
        let mut last = state as usize;
        for count in 1.. {
            let edge = &self.edges[last];
            if (edge.text, edge.then) == (new.text, new.then) {
                return Some(edge.target);
            } else if count == MAX_EDGES_OF_STATE {
                return None;
            } else if edge.other == NO_EDGE {
                break;
            }
            last = edge.other as usize;
        }
        let target = target.or_else(|| self.add_edge())?;
        if self.edges[last].then.is_some() {
            self.edges[last].other = self.add_edge()?;
            last = self.edges[last].other as usize;
        }
        self.edges[last] = Edge { target, ..new };
        Some(target)
    }
}

impl Drop for Skeletons {
    fn drop(&mut self) {
        ALL_EDGES.set(ALL_EDGES.get() - self.edges.len());
    }
}

/// Where a path through the graph has got to.
struct Position<'a> {
    edge: u32,
    rest: &'a [u8],
}

fn follow(
    edges: &[Edge],
    windows: &Windows,
    last_node: Option<u32>,
    check: &mut impl FnMut(Unchecked, usize) -> Option<usize>,
) -> Option<()> {
    let (bytes, mut index, mut at) = (windows.bytes(), START, 0);
    loop {
        let padded = windows.from(at)?;
        let mut position = Position { edge: index, rest: padded };
        follow_usual(edges, &mut position);
        (index, at) = (position.edge, at + padded.len() - position.rest.len());
        let edge = edges.get(index as usize)?;
        let end = edge.text.length_in(windows.at(at)?).and_then(|length| match edge.then? {
            Then::Scalar(_) if matches!(bytes.get(at + length), Some(b'{' | b'[')) => None,
            Then::Scalar(value) | Then::Value(value) => check(value, at + length),
            Then::MoreText => Some(at + length),
            Then::End => Some(at + length).filter(|end| *end == bytes.len()),
        });
        let is_last = match edge.then {
            Some(Then::Scalar(value) | Then::Value(value)) => Some(value.node) == last_node,
            then => then == Some(Then::End),
        };
        match end {
            Some(_) if is_last => return Some(()),
            Some(end) => (index, at) = (edge.target, end),
            None => index = edge.other,
        }
    }
}

/// Moves along each state's first edge, as long as that leads past a short, settled scalar.
#[inline(never)]
fn follow_usual(edges: &[Edge], position: &mut Position) {
    while unrolled!(take_usual(edges, position).is_some()) {}
}

#[inline(always)]
fn take_usual(edges: &[Edge], position: &mut Position) -> Option<()> {
    let (edge, window) = (edges.get(position.edge as usize)?, position.rest.first_chunk()?);
    let start = edge.text.length_in(window)?;
    let end = skip_one_of::<true>(edge.settled_types, window, start, window[start])?;
    *position =
        Position { edge: edge.target, rest: position.rest.get(edge.stride.confirm(end)..)? };
    Some(())
}

/// Adds the path of one document to the graph. It stops where the graph is full.
struct Learner<'a, D> {
    skeletons: &'a mut Skeletons,
    bytes: &'a [u8],
    demands: &'a D,
    /// The place of the latest value, and the position after it.
    state: u32,
    text_start: usize,
}

impl<D: Demands> Learner<'_, D> {
    fn learn(mut self, node: u32) -> Option<()> {
        if self.skeletons.edges.is_empty() {
            self.skeletons.add_edge()?;
        }
        let place = self.skeletons.place(START, &[])?;
        self.value(Unchecked { node, depth: 0 }, place, skip_space(self.bytes, 0))?;
        self.add_text(self.bytes.len(), Then::End, 0, START)
    }

    /// Returns the position after the value.
    fn value(&mut self, value: Unchecked, place: u32, at: usize) -> Option<usize> {
        let (bytes, types) = (self.bytes, self.demands.settled_types(value.node));
        // A parser is quicker at an array of numbers, which has little text between them.
        let has_numbers = || {
            next_token::<false>(bytes, at + 1).is_some_and(|it| matches!(it.0, b'-' | b'0'..=b'9'))
        };
        match bytes.get(at)? {
            b'{' if types & OBJECT != 0 => return self.members(value, place, at),
            b'[' if types & ARRAY != 0 && !has_numbers() => return self.members(value, place, at),
            b'{' | b'[' => self.add_text(at, Then::Value(value), 0, place)?,
            _ => self.add_text(at, Then::Scalar(value), types, place)?,
        }
        self.text_start = skip_value(bytes, at, 0).ok()?;
        Some(self.text_start)
    }

    fn members(&mut self, outer: Unchecked, place: u32, at: usize) -> Option<usize> {
        // The items of an array all have this place.
        let mut place = self.skeletons.place(place, &self.bytes[at..=at])?;
        let mut inside = Inside::new(self.bytes, at);
        while let Some(name) = inside.next_name().ok()? {
            if !name.is_empty() {
                place = self.skeletons.place(place, name)?;
            }
            let node = self.demands.child(outer.node, name)?;
            inside.at = self.value(Unchecked { node, depth: outer.depth + 1 }, place, inside.at)?;
        }
        Some(inside.at)
    }

    fn add_text(&mut self, end: usize, then: Then, settled_types: u8, place: u32) -> Option<()> {
        let mut text = &self.bytes[self.text_start..end];
        while text.len() > Prefix::MAX_BYTES {
            let first = Edge::new(text.split_off(..Prefix::MAX_BYTES)?, Some(Then::MoreText), 0)?;
            self.state = self.skeletons.link(self.state, first, None)?;
        }
        let last = Edge::new(text, Some(then), settled_types)?;
        self.state = self.skeletons.link(self.state, last, Some(place))?;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::read::Json;
    use super::*;

    struct Syntax;

    impl Demands for Syntax {
        fn settled_types(&self, _: u32) -> u8 {
            super::super::types::ALL_TYPES
        }

        fn child(&self, _: u32, _: &[u8]) -> Option<u32> {
            Some(0)
        }
    }

    fn taught(documents: &[&str]) -> Skeletons {
        let mut skeletons = Skeletons::default();
        documents.iter().for_each(|it| skeletons.learn(it.as_bytes(), 0, &Syntax));
        skeletons
    }

    fn accepts(skeletons: &mut Skeletons, bytes: &[u8]) -> bool {
        skeletons.accepts(&Windows::new(bytes), None, |it, at| skip_value(bytes, at, it.depth).ok())
    }

    #[test]
    fn accepts_other_values_and_lengths_and_no_other_names() {
        let mut skeletons = taught(&[
            r#"{"a":1,"b":[{"c":"x"},{"c":null}],"d":2.5}"#,
            r#"{"d":1,"b":[],"a name that is longer than one edge's text":{}}"#,
        ]);
        let long =
            format!(r#"{{"a":0,"b":[{{"c":"{}\n"}},{{"c":null}}],"d":true}}"#, "é".repeat(99));
        for (text, is_accepted) in [
            (r#"{"a":-70,"b":[{"c":""},{"c":"\""},{"c":7}],"d":1e9}"#, true),
            (r#"{"d":22,"b":[],"a name that is longer than one edge's text":{}}"#, true),
            (&long, true),
            (r#"{"a":1,"b":[{"c":"x"}],"d":1,"b":[]}"#, false),
            (r#"{"d":1,"b":[{"c":"x"}],"d":2.5}"#, false),
            (r#"{"a":1,"b":[{"c":"x"}]}"#, false),
            (r#"{"a":01,"b":[{"c":"x"}],"d":2.5}"#, false),
        ] {
            assert_eq!(accepts(&mut skeletons, text.as_bytes()), is_accepted, "{text}");
        }
    }

    #[test]
    fn accepts_no_damage_that_a_parser_refuses() {
        for padding in (0..140).step_by(7).map(|count| "p".repeat(count)) {
            let text = format!(
                r#" {{"a": [true, 10, -2, 0.5, "b\"", {{"c": null}}], "d": "{padding}"}} "#
            );
            let (mut skeletons, text) = (taught(&[&text]), text.as_bytes());
            assert!(accepts(&mut skeletons, text));
            for at in 0..text.len() {
                let (before, after) = (&text[..at], &text[at + 1..]);
                let changed =
                    b"\"\\{}[]:, \n\x0001e.-".map(|byte| [before, &[byte], after].concat());
                let others = [before.to_vec(), [before, after].concat(), [text, before].concat()];
                for damaged in changed.iter().chain(&others) {
                    let is_sound = Json::unambiguous(damaged).is_ok();
                    assert!(is_sound || !accepts(&mut skeletons, damaged));
                }
            }
        }
    }

    #[test]
    fn a_value_of_another_length_is_read_to_its_own_end() {
        let text = |length| format!(r#"{{"a":"{}","b":1}}"#, "x".repeat(length));
        let mut skeletons = taught(&[&text(3)]);
        for turn in 0..3 * usize::from(STRIDE_PERIOD) {
            let length = if turn % 100 == 99 { turn % 7 } else { 3 };
            assert!(accepts(&mut skeletons, text(length).as_bytes()));
        }
        skeletons.forget_strides();
        assert!(accepts(&mut skeletons, text(3).as_bytes()));
        assert!(!accepts(&mut skeletons, br#"{"a":"x"x","b":1}"#));
    }

    #[test]
    fn stops_learning_from_ever_new_names_and_later_starts_again() {
        let (mut skeletons, mut learned) = (Skeletons::default(), 0);
        for text in (0..3 * PAUSE).map(|number| format!(r#"{{"{number}":1}}"#)) {
            let edges = skeletons.edges.len();
            skeletons.learn(text.as_bytes(), 0, &Syntax);
            learned += u32::from(skeletons.edges.len() > edges);
        }
        assert_eq!(learned, 3 * MAX_DEBT / MISS_COST);
    }

    #[test]
    fn a_value_has_few_edges_to_try() {
        let list = |count| {
            (0..count).fold("[null".into(), |all: String, it| format!("{all},{:it$}1", "")) + "]"
        };
        for (count, is_accepted) in [(MAX_EDGES_OF_STATE - 1, true), (MAX_EDGES_OF_STATE, false)] {
            assert_eq!(accepts(&mut taught(&[&list(count)]), list(count).as_bytes()), is_accepted);
        }
    }

    #[test]
    fn keeps_no_long_name() {
        let skeletons = taught(&[&format!(r#"{{"{}":1}}"#, "n".repeat(16_000))]);
        assert_eq!(skeletons.places.keys().map(|(_, token)| token.len()).max(), Some(1));
    }

    #[test]
    fn all_graphs_together_keep_to_their_limit() {
        let members = Vec::from_iter((0..1500).map(|number| format!(r#""{number}":1"#)));
        let wide = format!("{{{}}}", members.join(","));
        let all = Vec::from_iter((0..20).map(|_| taught(&[&wide])));
        assert_eq!(all.iter().map(|it| it.edges.len()).sum::<usize>(), MAX_ALL_EDGES);
        drop(all);
        assert!(accepts(&mut taught(&["[1]"]), b"[2]"));
    }
}
