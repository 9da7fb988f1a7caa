//! No frame may make a decoder panic, and whatever decodes must survive being encoded again.

use tidegate_protocol::Request;
use tidegate_protocol::frame::{
    RequestHead, SIZE_PREFIX_BYTES, decode_request, decode_response, encode_request,
};
use tidegate_protocol::messages::ApiVisitor;
use tidegate_protocol::messages::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription,
};
use tidegate_protocol::wire::{Decoder, Version};

/// `input` is a frame without its size prefix.
pub fn check(input: &[u8]) {
    if let Some(head) = RequestHead::peek(input) {
        head.key.visit(Frame { head, input });
        // The coordinator reads these out of JoinGroup and SyncGroup, at any version.
        let (embedded, version) = (input[8..].to_vec().into(), Version::classic(head.version));
        let _ = Decoder::new(&embedded, version).read::<ConsumerProtocolSubscription>();
        let _ = Decoder::new(&embedded, version).read::<ConsumerProtocolAssignment>();
    }
}

struct Frame<'a> {
    head: RequestHead,
    input: &'a [u8],
}

impl ApiVisitor for Frame<'_> {
    fn visit<R: Request>(self) {
        // Map the version into the supported range, so that no input is wasted on a version that
        // the listener would refuse.
        let (lowest, highest) = R::VERSIONS.into_inner();
        let version = lowest + self.head.version.rem_euclid(highest - lowest + 1);
        // The command line reads replies with the same decoders.
        let _ = decode_response::<R>(&self.input[4..].to_vec().into(), version);

        let Ok(request) = decode_request::<R>(&self.input.to_vec().into(), version) else { return };
        let encode = |request: &R| {
            let mut frame = Vec::new();
            encode_request(&mut frame, request, version, self.head.correlation_id, &String::new());
            frame.split_off(SIZE_PREFIX_BYTES)
        };
        let canonical = encode(&request);
        let again = decode_request::<R>(&canonical.clone().into(), version).expect(R::NAME);
        assert_eq!(encode(&again), canonical, "{} v{version}", R::NAME);
    }
}
