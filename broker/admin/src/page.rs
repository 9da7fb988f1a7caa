//! Pages of a sorted list.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidegate_protocol::ApiError;

use crate::status::invalid;

const MAX_PAGE_SIZE: u32 = 1000;

/// Gives a page of `sorted`, and the token of the next. A token holds the last key that was given,
/// so items that come or go between two calls make no other item repeat or go missing.
pub(crate) fn page<Item, Key: Ord + Serialize + DeserializeOwned>(
    sorted: impl IntoIterator<Item = Item>,
    key: impl Fn(&Item) -> Key,
    (size, token): (u32, &str),
) -> Result<(Vec<Item>, String), ApiError> {
    let parse = || serde_json::from_slice::<Key>(&BASE64.decode(token).ok()?).ok();
    let after = match token {
        "" => None,
        _ => Some(parse().ok_or_else(|| invalid("the page token is not one of this list"))?),
    };
    let size = if size == 0 { MAX_PAGE_SIZE } else { size.min(MAX_PAGE_SIZE) };
    let is_given = |item: &Item| after.as_ref().is_some_and(|after| key(item) <= *after);
    let mut rest = sorted.into_iter().skip_while(is_given);
    let items: Vec<_> = rest.by_ref().take(size as usize).collect();
    let last_key =
        rest.next().and(items.last()).and_then(|last| serde_json::to_vec(&key(last)).ok());
    Ok((items, BASE64.encode(last_key.unwrap_or_default())))
}

#[test]
fn a_deletion_between_pages_hides_nothing() {
    let (first, token) = page([1, 2, 3, 4], |it| *it, (2, "")).unwrap();
    let (second, end) = page([3, 4], |it| *it, (2, &token)).unwrap();
    assert_eq!((first, second, end), (vec![1, 2], vec![3, 4], String::new()));
    assert!(page([1], |it| *it, (2, "nonsense")).is_err());
}
