//! The parts of `scripts/upgrade` that need brokers of older releases.
//!
//! `upgrade fixtures BINARY` writes data folders with that binary. `upgrade stop BINARY` and
//! `upgrade roll BINARY` take a cluster under load from that binary to the current one.

mod fixtures;
mod under_load;

use std::path::Path;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["fixtures", binary] => fixtures::write_all(Path::new(binary)),
        ["stop", binary] => under_load::stop_and_upgrade(Path::new(binary)),
        ["roll", binary] => under_load::roll(Path::new(binary)),
        _ => panic!("usage: upgrade fixtures BINARY | stop BINARY | roll BINARY"),
    }
}
