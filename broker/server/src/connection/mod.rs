//! One task per connection. Produce requests are pipelined: each is appended in order, and its
//! reply is queued. The replies that are ready at the head of the queue leave in one write. Any
//! other request waits until the queue is empty.

mod deadlines;
mod frame_reader;
mod replies;
mod throttle;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tidegate_metadata::Origin;
use tidegate_metadata::config::Listener;
use tidegate_node::Caller;
use tidegate_protocol::frame::{RequestHead, decode_request};
use tidegate_protocol::messages::{ApiKey, ProduceRequest, SaslAuthenticateRequest};
use tidegate_protocol::{Request, millis};
use tokio::time::{Instant, sleep, sleep_until};

use self::deadlines::Deadlines;
use self::frame_reader::{BUFFER_BYTES, Frame, FrameReader};
use self::replies::Replies;
use crate::api::{self, Session};
use crate::error::protocol_error;
use crate::sasl::Login;
use crate::send_buffer::SendBuffer;
use crate::shared::Shared;
use crate::transport::Transport;

/// About how long a round of syncs takes on a fast disk. A quicker request shares its round with
/// those behind it, which saves more than an early start would.
const SYNC_TIME: Duration = Duration::from_micros(400);

pub(crate) struct Connection {
    session: Session,
    transport: Transport,
    frame_reader: FrameReader,
    replies: Replies,
    send_buffer: SendBuffer,
    idle_limit: Duration,
}

impl Connection {
    pub fn new(
        shared: Arc<Shared>,
        listener: Arc<Listener>,
        transport: Transport,
        address: IpAddr,
        principal: Option<Arc<str>>,
    ) -> Self {
        let mut caller = Caller::anonymous(address.to_string().into(), Origin::Kafka);
        caller.principal = principal.unwrap_or(caller.principal);
        caller.listener = listener.name.as_str().into();
        let idle_limit = millis(shared.node.config.broker.connections_max_idle_ms);
        let (frame_reader, replies, send_buffer) = Default::default();
        Self {
            session: Session::new(shared, listener, caller),
            transport,
            frame_reader,
            replies,
            send_buffer,
            idle_limit,
        }
    }

    pub async fn run(mut self) -> io::Result<()> {
        let outcome = self.serve().await;
        // Even after a bad request or the end of the stream, answer the batches that were appended.
        outcome.and(self.send_all().await)
    }

    async fn serve(&mut self) -> io::Result<()> {
        let shared = self.session.shared.clone();
        let read_limit = millis(shared.node.config.broker.request_read_timeout_ms);
        let mut deadlines = Deadlines::new(Instant::now(), self.idle_limit, read_limit);
        let mut alarm = std::pin::pin!(sleep(read_limit.min(self.idle_limit)));
        let draining = shared.draining.child_token();
        let mut draining = std::pin::pin!(draining.cancelled());
        loop {
            while !self.replies.is_full()
                && let Some(frame) = self.next_frame()?
            {
                deadlines.note_frame(&self.session.login);
                self.session.check_not_revoked()?;
                self.handle(frame, Instant::now()).await?;
                if matches!(self.session.login, Login::Failed) {
                    return Ok(());
                }
                if self.session.throttle_ms > 0 {
                    self.send_all().await?;
                    let pause = millis(std::mem::take(&mut self.session.throttle_ms));
                    Box::pin(throttle::pause(&self.session, pause)).await;
                }
            }
            if !self.send_buffer.is_empty() {
                self.send().await?;
                deadlines.note_activity();
            }
            let can_read = !self.replies.is_full();
            if can_read && !self.frame_reader.is_empty() {
                deadlines.note_partial_frame(Instant::now);
            }
            if can_read && self.frame_reader.is_full() {
                Box::pin(self.frame_reader.grow(&shared.request_memory, &shared.spool)).await?;
                continue;
            }
            tokio::select! {
                biased;
                () = self.replies.deliver(shared.metrics(), &mut self.send_buffer), if !self.replies.is_empty() => {}
                () = &mut draining => return Ok(()),
                error = self.session.caller.until_revoked() => return Err(io::Error::other(error)),
                () = &mut alarm => {
                    if !self.replies.is_empty() {
                        deadlines.note_activity();
                    }
                    let next = deadlines.check(Instant::now(), &self.session.login);
                    alarm.set(sleep_until(next.ok_or(io::ErrorKind::TimedOut)?));
                }
                more = self.frame_reader.fill(&mut self.transport), if can_read => if !more? { return Ok(()) },
            }
        }
    }

    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        // Refuse an unknown API by its first bytes, without waiting for the rest of the request.
        if let Some(head) = RequestHead::peek(self.frame_reader.peek())
            .filter(|_| !self.session.expects_bare_token())
        {
            api::check_served(head)?;
        }
        let is_logged_in = matches!(self.session.login, Login::Done);
        let max_bytes = self.session.node().config.broker.request_max_bytes as usize;
        self.frame_reader.next_frame(if is_logged_in {
            max_bytes
        } else {
            max_bytes.min(BUFFER_BYTES / 2)
        })
    }

    async fn handle(&mut self, frame: Frame, arrived: Instant) -> io::Result<()> {
        if self.session.expects_bare_token() {
            return Box::pin(self.handle_bare_token(&frame.bytes)).await;
        }
        let head = RequestHead::peek(&frame.bytes)
            .ok_or_else(|| protocol_error("a request is shorter than its header".into()))?;
        let is_login = [ApiKey::API_VERSIONS, ApiKey::SASL_HANDSHAKE, ApiKey::SASL_AUTHENTICATE]
            .contains(&head.key);
        if !is_login && !matches!(self.session.login, Login::Done) {
            return Err(protocol_error("the listener needs a SASL login first".into()));
        }
        if !is_login {
            self.session.check_not_expired()?;
        }
        let (client_id, _) = RequestHead::client_id(&frame.bytes)
            .map_err(|fault| protocol_error(fault.to_string()))?;
        if self.session.caller.client_id.as_bytes() != client_id {
            self.session.caller.client_id = String::from_utf8_lossy(client_id).into();
        }
        self.session.version = head.version;
        if !is_login && self.session.node().quotas.has_request_quota(&self.session.caller) {
            return Box::pin(self.dispatch_within_quota(head, frame, arrived)).await;
        }
        self.dispatch(head, frame, arrived).await
    }

    /// Charges the request's time to `request_percentage`, and pauses after the reply if need be.
    async fn dispatch_within_quota(
        &mut self,
        head: RequestHead,
        frame: Frame,
        arrived: Instant,
    ) -> io::Result<()> {
        let (outcome, busy) = throttle::timed(self.dispatch(head, frame, arrived)).await;
        let pause = self.session.node().quotas.charge_request(&self.session.caller, busy);
        if outcome.is_ok() && !pause.is_zero() {
            self.send_all().await?;
            let _ = tokio::time::timeout(pause, self.session.until_ending()).await;
            // The reply told of the longer of two pauses, and this much of it is over.
            self.session.throttle_ms = (self.session.throttle_ms - pause.as_millis() as i32).max(0);
        }
        outcome
    }

    async fn dispatch(
        &mut self,
        head: RequestHead,
        mut frame: Frame,
        arrived: Instant,
    ) -> io::Result<()> {
        if head.key == ApiKey::PRODUCE {
            return self.produce(head, &frame, arrived).await;
        }
        self.frame_reader.park(&mut frame);
        self.session.request_memory = frame.memory;
        self.send_all().await?;
        let outcome =
            api::dispatch(&mut self.session, head, frame.bytes, arrived, &mut self.send_buffer)
                .await;
        self.session.request_memory = None;
        outcome
    }

    async fn produce(
        &mut self,
        head: RequestHead,
        frame: &Frame,
        arrived: Instant,
    ) -> io::Result<()> {
        let request: ProduceRequest = decode_request(&frame.bytes, head.version)
            .map_err(|fault| api::malformed("Produce", head, fault))?;
        self.session.caller.call = ProduceRequest::NAME.into();
        let (node, wants_reply) = (self.session.node(), request.acks != 0);
        if !wants_reply && node.quotas.is_produce_quota_overdrawn(&self.session.caller) {
            Box::pin(throttle::await_quota(&self.session, frame)).await;
            self.session.check_not_revoked()?;
        }
        let pending = node.produce.handle(&self.session.caller, head.version, request).await;
        let throttle_ms = pending.response().throttle_time_ms;
        let was_slow = pending.ran_rules() && arrived.elapsed() > SYNC_TIME;
        if wants_reply {
            self.replies.push(
                self.session.shared.metrics(),
                head,
                arrived,
                pending,
                &mut self.send_buffer,
            );
        } else {
            replies::account_unanswered(
                self.session.shared.metrics(),
                arrived,
                pending.response(),
            )?;
        }
        self.session.throttle_ms = throttle_ms;
        if was_slow { self.send_ready().await } else { Ok(()) }
    }

    /// Lets a slow request's sync start, and answers the earlier ones. Otherwise the client, the
    /// rules and the disk would each wait for the others to finish all the requests in flight.
    async fn send_ready(&mut self) -> io::Result<()> {
        // One turn starts a round of syncs, and another hands it to the disk.
        for _ in 0..2 {
            tokio::task::yield_now().await;
        }
        self.replies.deliver(self.session.shared.metrics(), &mut self.send_buffer).now_or_never();
        if self.send_buffer.is_empty() { Ok(()) } else { self.send().await }
    }

    /// After SaslHandshake v0, tokens have a length and no header.
    async fn handle_bare_token(&mut self, token: &[u8]) -> io::Result<()> {
        self.session.caller.call = SaslAuthenticateRequest::NAME.into();
        if let Ok(answer) = self.session.take_token(token).await {
            self.send_buffer.bytes.extend_from_slice(&(answer.len() as u32).to_be_bytes());
            self.send_buffer.bytes.extend_from_slice(answer.as_bytes());
        }
        Ok(())
    }

    async fn send_all(&mut self) -> io::Result<()> {
        while !self.replies.is_empty() {
            self.replies.deliver(self.session.shared.metrics(), &mut self.send_buffer).await;
        }
        if self.send_buffer.is_empty() { Ok(()) } else { self.send().await }
    }

    /// If the client stops reading, its next request must not keep memory that others need.
    async fn send(&mut self) -> io::Result<()> {
        let sending = self.send_buffer.send(&mut self.transport, self.idle_limit);
        let holds_memory = self.session.request_memory.is_some();
        let memory = &self.session.shared.request_memory;
        tokio::select! {
            biased;
            sent = sending => sent,
            error = async { Box::pin(memory.until_needed()).await }, if holds_memory => Err(error),
        }
    }
}
