//! The claims of the client's token.

use std::cell::RefCell;
use std::rc::Rc;

thread_local! {
    /// With the number of the call that they belong to.
    static CLAIMS: RefCell<Option<(u64, Rc<str>)>> = const { RefCell::new(None) };
}

/// The claims of the token that the client logged in with, as a JSON object. The broker has checked
/// the token. It is `{}` after any other login, and in a topic policy.
pub fn claims() -> Rc<str> {
    CLAIMS.with_borrow_mut(|known| {
        let call = crate::calls::current();
        known.take_if(|(earlier, _)| *earlier != call);
        known.get_or_insert_with(|| (call, ask_broker().into())).1.clone()
    })
}

/// Sets what [`claims`] returns in this thread of a test.
#[cfg(not(target_arch = "wasm32"))]
pub fn set_test_claims(json: &str) {
    CLAIMS.set(Some((crate::calls::current(), json.into())));
}

#[cfg(target_arch = "wasm32")]
fn ask_broker() -> String {
    use crate::abi::List;

    #[link(wasm_import_module = "tidegate:plugin/identity@1.1.0")]
    unsafe extern "C" {
        #[link_name = "claims"]
        fn ask(answer: *mut List<u8>);
    }
    // SAFETY: the host answers with a string that it has allocated.
    unsafe { String::from_utf8_unchecked(List::receive(|answer| ask(answer))) }
}

#[cfg(not(target_arch = "wasm32"))]
fn ask_broker() -> String {
    "{}".into()
}
