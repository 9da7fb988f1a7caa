//! Frames that no client should send.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use tidegate_compat::{Broker, PATIENCE, Record, Server, batch};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::records::{Attributes, BatchHeader, Compression, reseal};

use super::{numbered, numbers};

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

#[test]
fn bad_frames_close_their_connection_and_no_other() {
    let broker = Broker::start(&["auto.create.topics.enable=false"]);
    broker.admin(&["topic create a"]);
    let mut bystander = broker.wire();
    let cases = [
        i32::MAX.to_be_bytes().to_vec(),
        (-5_i32).to_be_bytes().to_vec(),
        vec![0, 0, 0, 2, 0, 3],
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        frame(9999, 0, &[]),
        frame(3, 99, &[]),
        frame(0, 2, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0]),
        frame(3, 1, &i32::MAX.to_be_bytes()),
        frame(3, 9, &[0, 0xff, 0xff, 0xff, 0xff, 0x07]),
        frame(3, 1, &[0, 0, 0, 1, 0x7f, 0xff]),
    ];
    for (number, case) in cases.iter().enumerate() {
        let mut socket = socket(&broker);
        socket.write_all(case).unwrap();
        assert_eq!(reply(&mut socket), None, "{case:?}");
        bystander.append("a", Compression::None, &[Record::new(number)]);
    }

    let mut random = fastrand::Rng::with_seed(1);
    for api in tidegate_server::served_apis() {
        for version in api.versions {
            // Small bytes, so that lengths are often plausible and decoding gets somewhere.
            let body: Vec<_> =
                (0..random.usize(..60)).map(|_| [0, 0, 0, 1, 2, 0xff][random.usize(..6)]).collect();
            let mut socket = socket(&broker);
            socket.write_all(&frame(api.key.0, version, &body)).unwrap();
            socket
                .write_all(&frame(3, 1, &[0; 4])[..9])
                .and_then(|()| socket.shutdown(Shutdown::Write))
                .ok();
            while reply(&mut socket).is_some() {}
        }
    }
    assert!(numbers(&broker.records("a")).into_iter().eq(0..cases.len()));
}

#[cfg(target_os = "linux")]
#[test]
fn compression_bombs_are_refused_within_bounded_memory() {
    let mut broker = Broker::start(&["batch.decompressed.max.bytes=4194304"]);
    broker.admin(&["topic create a --config max.message.bytes=50000000"]);
    let (before, zeros) = (broker.process().peak_memory_bytes(), vec![0; 128 << 20]);
    let header =
        BatchHeader::parse(&batch(BatchHeader::default(), Compression::None, &numbered(0..1)))
            .unwrap();
    for codec in &Compression::ALL[1..] {
        let mut payload = Vec::new();
        codec.compress(&zeros, &mut payload);
        let header = reseal(
            BatchHeader { attributes: Attributes::default().with_compression(*codec), ..header },
            &payload,
        );
        let refusal =
            broker.wire().produce("a", 0, &[&header.to_bytes()[..], &payload].concat().into());
        assert_eq!(refusal.error_code, ErrorCode::MESSAGE_TOO_LARGE, "{codec}");
    }
    let grown_mib = (broker.process().peak_memory_bytes() - before) >> 20;
    assert!(grown_mib < 64, "{grown_mib} MiB");
    broker.wire().append("a", Compression::Zstd, &numbered(0..1));
}
