//! Frames on a bare socket, for tests that choose each byte or the moment that it is sent.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;

use tidegate_compat::{Broker, PATIENCE, Server};

/// A request with correlation id 7 and no client id.
pub fn frame(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let size = (10 + body.len() as i32).to_be_bytes();
    [&size[..], &key.to_be_bytes(), &version.to_be_bytes(), &[0, 0, 0, 7, 0xff, 0xff], body]
        .concat()
}

pub fn socket(broker: &Broker) -> TcpStream {
    let socket = TcpStream::connect(broker.bootstrap()).unwrap();
    socket.set_read_timeout(Some(PATIENCE / 6)).unwrap();
    socket
}

/// The next reply without its size, or `None` if the broker closes the connection.
pub fn reply(socket: &mut TcpStream) -> Option<Vec<u8>> {
    let mut size = [0; 4];
    if let Err(error) = socket.read_exact(&mut size) {
        assert!(
            matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset),
            "neither a reply nor a close: {error}"
        );
        return None;
    }
    let mut reply = vec![0; u32::from_be_bytes(size) as usize];
    socket.read_exact(&mut reply).unwrap();
    Some(reply)
}
