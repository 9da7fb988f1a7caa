//! Decides when a connection has taken too long to log in, to finish a request or to send another.
//!
//! A request only sets a flag, which the next check reads. So a request reads no clock and resets
//! no timer. In exchange, an idle connection may exceed its limit by the time between two checks.

use std::time::Duration;

use tokio::time::Instant;

use crate::sasl::Login;

pub(super) struct Deadlines {
    idle_limit: Duration,
    /// The limit for the login, and for one frame. It is also the longest time between two checks.
    read_limit: Duration,
    /// `None` from the end of a login until a check finds the next one under way.
    login_since: Option<Instant>,
    idle_since: Instant,
    was_active: bool,
    partial_since: Option<Instant>,
}

impl Deadlines {
    pub fn new(opened: Instant, idle_limit: Duration, read_limit: Duration) -> Self {
        let (idle_since, was_active, partial_since) = (opened, false, None);
        Self {
            idle_limit,
            read_limit,
            login_since: Some(opened),
            idle_since,
            was_active,
            partial_since,
        }
    }

    /// `login` is the state before the frame.
    pub fn note_frame(&mut self, login: &Login) {
        self.login_since.take_if(|_| matches!(login, Login::Done));
        (self.was_active, self.partial_since) = (true, None);
    }

    /// A reply was sent or is still owed. A client that waits for the broker is not idle.
    pub fn note_activity(&mut self) {
        self.was_active = true;
    }

    pub fn note_partial_frame(&mut self, now: impl FnOnce() -> Instant) {
        self.partial_since.get_or_insert_with(now);
    }

    /// When to check again, or `None` if a limit has passed.
    pub fn check(&mut self, now: Instant, login: &Login) -> Option<Instant> {
        if std::mem::take(&mut self.was_active) {
            self.idle_since = now;
        }
        let reading_since = match login {
            Login::Done => self.partial_since.unwrap_or(now),
            _ => *self.login_since.get_or_insert(now),
        };
        let first = (self.idle_since + self.idle_limit).min(reading_since + self.read_limit);
        (first > now).then_some(first)
    }
}
