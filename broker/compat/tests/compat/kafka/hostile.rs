//! Frames that no client should send.

use std::io::Write;
use std::net::Shutdown;

use tidegate_compat::{Broker, Record, Server, batch};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::records::{Attributes, BatchHeader, Compression, reseal};

use super::sockets::{frame, reply, socket};
use super::{numbered, numbers};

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
