//! Hashes under keys that stay in the broker.

/// The HMAC-SHA256 of `data` under a secret that `tidegate secret create` made. If there is no such
/// secret, the plugin's call fails and the client tries again.
#[cfg(target_arch = "wasm32")]
pub fn keyed_hash(secret: &str, data: &[u8]) -> [u8; 32] {
    use crate::abi::List;

    #[link(wasm_import_module = "tidegate:plugin/secrets@1.1.0")]
    unsafe extern "C" {
        #[link_name = "keyed-hash"]
        fn hash(
            name: *const u8,
            length: usize,
            data: *const u8,
            size: usize,
            answer: *mut List<u8>,
        );
    }
    // SAFETY: the host reads the two ranges, and answers with a list that it has allocated.
    let hash = unsafe {
        List::receive(|answer| {
            hash(secret.as_ptr(), secret.len(), data.as_ptr(), data.len(), answer)
        })
    };
    hash.try_into().expect("the hash has 32 bytes")
}

/// In the broker, the HMAC-SHA256 of `data` under a secret that `tidegate secret create` made.
/// Under `cargo test` there are no secrets, so it is a plain hash of the name and the data.
#[cfg(not(target_arch = "wasm32"))]
pub fn keyed_hash(secret: &str, data: &[u8]) -> [u8; 32] {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    std::array::from_fn(|index| hasher.hash_one((index, secret, data)) as u8)
}
