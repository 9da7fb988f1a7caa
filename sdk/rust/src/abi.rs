//! The component model's canonical ABI for `wit/plugin.wit`, behind [`export!`](crate::export).
//!
//! The `repr(C)` types here have the layout that the ABI gives their WIT namesakes. Writing them
//! out keeps `wit-bindgen`, and the minute that it takes to compile, out of every plugin's build.

use std::alloc::{self, Layout};
use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

pub use crate::record::Batch;
use crate::{
    Context, Decision, Filter, Operation, Partitioner, Placement, RecordPolicy, Target, Topic,
    TopicChange, TopicPolicy, Verdict,
};

/// Points at an answer, which stays valid until the next call.
pub type Answer = *const u8;

thread_local! {
    static PLUGIN: OnceCell<Box<dyn Any>> = const { OnceCell::new() };
    /// Owns all that the last answer points at.
    static LENT: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// A list or string. One from the host is ours to free; one for the host is owned by `LENT`.
#[repr(C)]
pub struct List<T> {
    pub items: *mut T,
    pub length: usize,
}

pub(crate) type Pairs = List<[List<u8>; 2]>;

impl<T: 'static> List<T> {
    /// # Safety
    /// The host must have allocated and filled the list through [`reallocate`].
    pub unsafe fn into_vec(self) -> Vec<T> {
        if self.length == 0 {
            return Vec::new();
        }
        // SAFETY: the host asks for exactly `length` items, from the allocator that `Vec` uses.
        unsafe { Vec::from_raw_parts(self.items, self.length, self.length) }
    }

    /// Takes the list that an imported function answers with.
    ///
    /// # Safety
    /// `ask` must have the host fill the list.
    #[cfg(target_arch = "wasm32")]
    pub(crate) unsafe fn receive(ask: impl FnOnce(*mut Self)) -> Vec<T> {
        let mut list = Self { items: std::ptr::null_mut(), length: 0 };
        ask(&raw mut list);
        // SAFETY: the caller's promise.
        unsafe { list.into_vec() }
    }

    fn lend(mut items: Vec<T>) -> Self {
        let list = Self { items: items.as_mut_ptr(), length: items.len() };
        LENT.with_borrow_mut(|lent| lent.push(Box::new(items)));
        list
    }
}

impl List<u8> {
    /// # Safety
    /// As for [`List::into_vec`], and the list must be a WIT string.
    pub unsafe fn into_string(self) -> String {
        // SAFETY: the caller's promise, and a WIT string is UTF-8.
        unsafe { String::from_utf8_unchecked(self.into_vec()) }
    }
}

impl Pairs {
    /// # Safety
    /// As for [`List::into_string`], for the list and for each string in it.
    pub(crate) unsafe fn into_map(self) -> BTreeMap<String, String> {
        // SAFETY: the caller's promise.
        unsafe {
            let pairs = self.into_vec().into_iter();
            pairs.map(|[name, value]| (name.into_string(), value.into_string())).collect()
        }
    }
}

/// An `option<T>`, and also a `result<_, T>`.
#[repr(C, u8)]
#[allow(dead_code, reason = "the host reads the payloads")]
pub(crate) enum Optional<T> {
    None,
    Some(T),
}

impl<T> From<Option<T>> for Optional<T> {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::None, Self::Some)
    }
}

#[repr(C)]
struct RawTopic {
    name: List<u8>,
    partitions: u32,
    replication_factor: u32,
    configs: Pairs,
    defaults: Pairs,
}

#[repr(C)]
pub struct RawChange {
    operation: Operation,
    principal: List<u8>,
    client_id: List<u8>,
    before: Optional<RawTopic>,
    after: Optional<RawTopic>,
}

#[repr(C, u8)]
#[allow(dead_code, reason = "the host reads the payloads")]
enum RawDecision {
    Allow,
    Amend { partitions: Optional<u32>, replication_factor: Optional<u32>, configs: Pairs },
    Deny(List<u8>),
}

/// A WIT record of two fields.
#[repr(C)]
struct Both<A, B>(A, B);

/// # Safety
/// `old` must be null with `old_size` 0, or come from this function with that size and alignment.
pub unsafe fn reallocate(old: *mut u8, old_size: usize, align: usize, size: usize) -> *mut u8 {
    if size == 0 {
        return std::ptr::without_provenance_mut(align);
    }
    let layout = |size| Layout::from_size_align(size, align).expect("the host's layout is valid");
    // SAFETY: `size` is not 0, and the caller vouches for `old`.
    let new = unsafe {
        match old_size {
            0 => alloc::alloc(layout(size)),
            _ => alloc::realloc(old, layout(old_size), size),
        }
    };
    if new.is_null() { alloc::handle_alloc_error(layout(size)) } else { new }
}

fn answer<T: 'static>(build: impl FnOnce() -> T) -> Answer {
    LENT.with_borrow_mut(Vec::clear);
    crate::calls::begin_next();
    List::lend(vec![build()]).items.cast_const().cast()
}

fn answer_from<P: 'static, T: 'static>(build: impl FnOnce(&P) -> T) -> Answer {
    PLUGIN.with(|plugin| {
        let plugin = plugin.get().and_then(|plugin| plugin.downcast_ref());
        answer(|| build(plugin.expect("the host calls `configure` first")))
    })
}

fn lend_text(text: String) -> List<u8> {
    List::lend(text.into_bytes())
}

/// # Safety
/// `params` must come from the host.
pub unsafe fn configure<P: serde::de::DeserializeOwned + 'static>(params: Pairs) -> Answer {
    crate::log::report_panics();
    // SAFETY: the caller's promise.
    let params = unsafe { params.into_map() };
    let params: Vec<_> = params.iter().map(|(name, value)| (&**name, &**value)).collect();
    answer(|| match crate::configure::<P>(&params) {
        Ok(plugin) => {
            assert!(PLUGIN.with(|slot| slot.set(Box::new(plugin))).is_ok(), "configured twice");
            Optional::None
        }
        Err(reason) => Optional::Some(lend_text(reason.to_string())),
    })
}

pub fn parameters(all: &[(&str, &str)]) -> Answer {
    let lend =
        |&(name, meaning): &(&str, &str)| Both(lend_text(name.into()), lend_text(meaning.into()));
    answer(|| List::lend(all.iter().map(lend).collect()))
}

pub fn validate<P: 'static>(
    check: fn(&P, &Target) -> Result<(), String>,
    target: &Target,
) -> Answer {
    answer_from(|plugin| Optional::from(check(plugin, target).err().map(lend_text)))
}

/// A plugin that never gives such a verdict does not import these.
#[cfg(target_arch = "wasm32")]
mod remarks {
    // The host only reads the range that it is given, and checks its bounds.
    #[link(wasm_import_module = "tidegate:plugin/remarks@1.1.0")]
    unsafe extern "C" {
        #[link_name = "replace-key"]
        pub safe fn replace_key(index: usize, key: *const u8, length: usize);
        #[link_name = "mark-unreadable"]
        pub safe fn mark_unreadable(index: usize, reason: *const u8, length: usize);
    }
}

/// A native build is only for tests, which look at the verdicts themselves.
#[cfg(not(target_arch = "wasm32"))]
mod remarks {
    pub fn replace_key(_: usize, _: *const u8, _: usize) {}
    pub fn mark_unreadable(_: usize, _: *const u8, _: usize) {}
}

pub fn apply<P: Filter>(context: &Context, batch: Batch) -> Answer {
    let lend_bytes = |bytes: Option<Vec<u8>>| Optional::from(bytes.map(List::lend));
    let lend_headers = |headers: Vec<crate::Header>| {
        let headers = headers.into_iter();
        List::lend(headers.map(|it| Both(lend_text(it.name), lend_bytes(it.value))).collect())
    };
    answer_from(|plugin: &P| {
        let mut verdicts = Vec::<u8>::with_capacity(batch.count as usize);
        let mut replacements = Vec::new();
        let mut replace = |value, headers: Option<_>| {
            replacements.push(Both(lend_bytes(value), Optional::from(headers.map(lend_headers))));
            2
        };
        for (index, record) in batch.enumerate() {
            verdicts.push(match plugin.filter(context, &record) {
                Verdict::Keep => 0,
                Verdict::Drop => 1,
                Verdict::Unreadable(reason) => {
                    remarks::mark_unreadable(index, reason.as_ptr(), reason.len());
                    1
                }
                Verdict::Replace { value, headers } => replace(value, headers),
                Verdict::ReplaceWithKey { key, value, headers } => {
                    remarks::replace_key(index, key.as_ptr(), key.len());
                    replace(value, headers)
                }
            });
        }
        Both(List::lend(verdicts), List::lend(replacements))
    })
}

pub fn check<P: RecordPolicy>(context: &Context, batch: Batch) -> Answer {
    answer_from(|plugin: &P| {
        let (mut rejections, mut index) = (Vec::new(), 0_u32);
        for record in batch {
            if let Err(reason) = plugin.check(context, &record) {
                rejections.push(Both(index, lend_text(reason)));
            }
            index += 1;
        }
        // Unlike a short list of verdicts, a short walk here would look like consent.
        assert!(index == batch.count, "record {index} of the batch is malformed");
        List::lend(rejections)
    })
}

pub fn partition<P: Partitioner>(
    context: &Context,
    batch: Batch,
    partition_count: u32,
    mut position: u64,
) -> Answer {
    answer_from(|plugin: &P| {
        let mut partitions = Vec::with_capacity(batch.count as usize);
        for record in batch {
            let chosen =
                plugin.partition(context, &record, Placement { partition_count, position });
            partitions.push(chosen.map_or(-1, |chosen| i32::try_from(chosen).unwrap_or(i32::MAX)));
            position = position.wrapping_add(P::USES_POSITION.into());
        }
        List::lend(partitions)
    })
}

/// # Safety
/// The host must have allocated and filled `change`.
pub unsafe fn review<P: TopicPolicy>(change: *mut RawChange) -> Answer {
    // SAFETY: the caller's promise, which covers every list and string inside.
    let change = unsafe {
        let topic = |raw: Optional<RawTopic>| match raw {
            Optional::None => None,
            Optional::Some(raw) => Some(Topic {
                name: raw.name.into_string(),
                partitions: raw.partitions,
                replication_factor: raw.replication_factor,
                configs: raw.configs.into_map(),
                defaults: raw.defaults.into_map(),
            }),
        };
        let raw = *Box::from_raw(change);
        TopicChange {
            operation: raw.operation,
            principal: raw.principal.into_string(),
            client_id: raw.client_id.into_string(),
            before: topic(raw.before),
            after: topic(raw.after),
        }
    };
    answer_from(|plugin: &P| match plugin.review(&change) {
        Decision::Allow => RawDecision::Allow,
        Decision::Deny(reason) => RawDecision::Deny(lend_text(reason)),
        Decision::Amend(amendment) => {
            let configs = amendment.configs.into_iter();
            RawDecision::Amend {
                partitions: amendment.partitions.into(),
                replication_factor: amendment.replication_factor.into(),
                configs: List::lend(configs.map(|(k, v)| [k, v].map(lend_text)).collect()),
            }
        }
    })
}
