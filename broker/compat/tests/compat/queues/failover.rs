//! A queue's progress through kills.

use super::*;

#[test]
fn a_kill_keeps_what_was_confirmed_and_frees_what_was_held() {
    let mut broker = queue("");
    add_jobs(&broker, 0..6);
    let mut member = worker(&broker);
    assert_eq!(member.fetch(5), at(1, 0..5));
    member.acknowledge(Ack::Accept, 1..=1);
    member.acknowledge(Ack::Release, 2..=2);
    member.acknowledge(Ack::Reject, 3..=3);
    let epoch = member.heartbeat(0).member_epoch;
    broker.restart();

    member.wire = broker.wire();
    assert_eq!(member.heartbeat(epoch).error_code, ErrorCode::NONE);
    assert_eq!(member.try_acknowledge(Ack::Accept, 0..=0), ErrorCode::SHARE_SESSION_NOT_FOUND);
    member.session_epoch = 0;
    assert_eq!(member.fetch(9), [(0, 1), (2, 2), (4, 1), (5, 1)]);
}
