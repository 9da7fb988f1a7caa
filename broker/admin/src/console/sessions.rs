//! Who is logged in at this broker's console. Nothing of it outlives the process.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tidegate_node::Caller;
use tidegate_protocol::scram::secure_random;
use tokio::time::Instant;

const LIFETIME: Duration = Duration::from_secs(8 * 3600);
/// A login beyond either limit ends the oldest session that counts towards it.
const MAX_SESSIONS: usize = 10_000;
const MAX_SESSIONS_PER_PRINCIPAL: usize = 32;

/// A session takes both halves. Scripts cannot read the cookie, but a browser also sends it to
/// every other port of the host. It keeps the proof for the console's origin alone.
pub(super) struct SessionKey {
    pub cookie: String,
    pub proof: String,
}

impl SessionKey {
    /// Looking up a hash reveals nothing by its timing.
    fn hash(&self) -> String {
        sha256(&format!("{} {}", self.cookie, self.proof))
    }
}

pub(super) fn random_text() -> String {
    BASE64.encode(secure_random::<32>())
}

pub(super) fn sha256(text: &str) -> String {
    BASE64.encode(digest(&SHA256, text.as_bytes()))
}

pub(super) struct Login {
    pub caller: Caller,
    pub refresh_token: Option<String>,
}

/// The lock is held while a token is renewed, because a provider may take a refresh token only once.
pub(super) type SharedLogin = Arc<tokio::sync::Mutex<Login>>;

struct Session {
    principal: Arc<str>,
    opened: Instant,
    login: SharedLogin,
}

#[derive(Default)]
pub(super) struct Sessions(Mutex<HashMap<String, Session>>);

impl Sessions {
    pub fn open(&self, login: Login) -> SessionKey {
        let key = SessionKey { cookie: random_text(), proof: random_text() };
        let (principal, mut all) = (login.caller.principal.clone(), self.0.lock());
        all.retain(|_, session| session.opened.elapsed() < LIFETIME);
        let own = all.iter().filter(|(_, session)| session.principal == principal);
        let oldest = match own.clone().count() >= MAX_SESSIONS_PER_PRINCIPAL {
            true => own.min_by_key(|(_, it)| it.opened),
            false if all.len() >= MAX_SESSIONS => all.iter().min_by_key(|(_, it)| it.opened),
            false => None,
        };
        if let Some(hash) = oldest.map(|(hash, _)| hash.clone()) {
            all.remove(&hash);
        }
        let login = Arc::new(login.into());
        all.insert(key.hash(), Session { principal, opened: Instant::now(), login });
        key
    }

    pub fn find(&self, key: &SessionKey) -> Option<SharedLogin> {
        let all = self.0.lock();
        Some(all.get(&key.hash()).filter(|it| it.opened.elapsed() < LIFETIME)?.login.clone())
    }

    pub fn close(&self, key: &SessionKey) {
        self.0.lock().remove(&key.hash());
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_needs_both_halves_and_ends_with_its_limits() {
    let sessions = Sessions::default();
    let caller = Caller::anonymous("".into(), tidegate_metadata::Origin::Grpc);
    let open = || sessions.open(Login { caller: caller.clone(), refresh_token: None });
    let first = open();
    assert!(sessions.find(&first).is_some());
    assert!(
        sessions.find(&SessionKey { cookie: first.cookie.clone(), proof: "".into() }).is_none()
    );
    tokio::time::advance(Duration::from_secs(1)).await;
    let later: Vec<_> = (0..MAX_SESSIONS_PER_PRINCIPAL).map(|_| open()).collect();
    assert!(sessions.find(&first).is_none() && sessions.find(&later[0]).is_some());
    tokio::time::advance(LIFETIME).await;
    assert!(sessions.find(&later[0]).is_none());
}
