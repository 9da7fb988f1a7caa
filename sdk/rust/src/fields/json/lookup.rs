//! Finds a member of the objects that a rule is asked about, which mostly resemble each other.

use std::cell::RefCell;

use super::read::Json;
use super::scan::{skip_scalar, skip_value};
use super::skeletons::{Demands, Skeletons, Unchecked};
use super::types::ALL_TYPES;
use crate::fields::chunk::{Windows, is_same};
use crate::fields::error::Result;

/// Further names are always found by parsing.
const MAX_NAMES: usize = 16;

const OBJECT: u32 = 0;
const WANTED: u32 = 1;
const UNWANTED: u32 = 2;

thread_local! {
    static SKELETONS_BY_NAME: RefCell<Vec<(String, Skeletons)>> = const { RefCell::new(Vec::new()) };
}

/// How much of an object must be checked to find a member.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    /// The object is known to be well formed, and to repeat no name.
    UpToMember,
}

struct Wanted<'a>(&'a str);

impl Demands for Wanted<'_> {
    fn settled_types(&self, node: u32) -> u8 {
        if node == WANTED { 0 } else { ALL_TYPES }
    }

    fn child(&self, node: u32, name: &[u8]) -> Option<u32> {
        Some(if node == OBJECT && Json(name).spells(self.0) { WANTED } else { UNWANTED })
    }
}

/// Gives what [`Json::find`] does.
#[inline(always)]
pub fn member<'a>(object: Json<'a>, name: &str, extent: Extent) -> Result<Option<Json<'a>>> {
    SKELETONS_BY_NAME.with_borrow_mut(|all| {
        let Some(index) = all.iter().position(|it| is_same(it.0.as_bytes(), name.as_bytes()))
        else {
            all.extend((all.len() < MAX_NAMES).then(|| (name.into(), Skeletons::default())));
            return object.find(name);
        };
        let (skeletons, bytes, mut found) = (&mut all[index].1, object.0, None);
        let check = |Unchecked { node, depth }, at| {
            let quick_end = skip_scalar::<true>(bytes, at, *bytes.get(at)?);
            let end = quick_end.or_else(|| skip_value(bytes, at, depth).ok())?;
            if node == WANTED {
                found = Some(Json(&bytes[at..end]));
            }
            Some(end)
        };
        let last_node = (extent == Extent::UpToMember).then_some(WANTED);
        if skeletons.accepts(&Windows::new(bytes), last_node, check) {
            return Ok(found);
        }
        object.find(name).inspect(|_| skeletons.learn(bytes, OBJECT, &Wanted(name)))
    })
}

#[test]
fn earlier_objects_change_no_answer() {
    let members = [r#""a":1"#, r#""a":[2]"#, r#""\u0061":"x""#, r#""b":{"a":3}"#, r#""b":4"#, "5"];
    let objects = (0..members.len().pow(3)).flat_map(|number| {
        let chosen = [1, 6, 36].map(|unit| members[number / unit % members.len()]);
        (0..=3).map(move |count| format!("{{{}}}", chosen[..count].join(",")))
    });
    let objects = Vec::from_iter(objects);
    // Learning soon pauses among so many kinds, so each group gets a turn at being the first.
    for group in objects.chunks(16) {
        SKELETONS_BY_NAME.take();
        for object in group.iter().chain(&objects).map(|it| Json(it.as_bytes())) {
            let text = |found: Result<Option<Json>>| found.map(|it| it.map(|it| it.0.to_vec()));
            assert_eq!(text(member(object, "a", Extent::Whole)), text(object.find("a")));
            if Json::unambiguous(object.0).is_ok() {
                assert_eq!(text(member(object, "a", Extent::UpToMember)), text(object.find("a")));
            }
        }
    }
}
