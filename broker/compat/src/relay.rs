//! A relay on loopback that can hold bytes up, as a slow or broken network does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    ToServer,
    ToClient,
}

/// Returns an address that stands for `server`. What arrives is passed on once `hold` returns.
pub fn relay(server: String, hold: impl Fn(Direction) + Send + Sync + 'static) -> String {
    let (port, hold) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(hold));
    let address = port.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for near in port.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&server) else { continue };
            for (from, to, direction) in
                [(&near, &far, Direction::ToServer), (&far, &near, Direction::ToClient)]
            {
                let (from, to, hold) =
                    (from.try_clone().unwrap(), to.try_clone().unwrap(), hold.clone());
                thread::spawn(move || pump(from, to, || hold(direction)));
            }
        }
    });
    address
}

fn pump(mut from: TcpStream, mut to: TcpStream, hold: impl Fn()) {
    let (_, mut buffer) = (to.set_nodelay(true), vec![0; BUFFER_BYTES]);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        hold();
        if to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
