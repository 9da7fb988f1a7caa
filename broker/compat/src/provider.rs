//! A real OpenID Connect provider: the npm package `oidc-provider`.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tidegate_client::{HttpClient, request_token};

use crate::certificates::generate_key;
use crate::{KeyType, PATIENCE, Port, Process, http_get, in_checkout, installed, wait_until};

/// Its tokens are for the audience `urn:kafka`. Their claims `sub` and `tenant` are the client's
/// id, or the name of the person who logged in.
pub struct Provider {
    process: Option<Process>,
    port: Port,
    lifetime: Duration,
    /// As PEM. The first one signs.
    keys: Vec<String>,
    /// In the form of OpenID's client metadata. They take effect at the next start.
    pub clients: Vec<Value>,
}

impl Provider {
    /// Each client has the secret `secret`.
    pub fn start(clients: &[&str], lifetime: Duration) -> Self {
        let clients = clients.iter().map(|id| json!({"client_id": id, "client_secret": "secret"}));
        let (port, clients) = (Port::reserve(), clients.collect());
        let mut provider = Self { process: None, port, lifetime, keys: Vec::new(), clients };
        provider.rotate(KeyType::Rsa(2048));
        provider
    }

    pub fn issuer(&self) -> String {
        format!("http://{}", self.port)
    }

    pub fn token_url(&self) -> String {
        self.issuer() + "/token"
    }

    /// What a broker needs to take its tokens.
    pub fn settings(&self) -> [String; 2] {
        [
            format!("sasl.oauthbearer.expected.issuer={}", self.issuer()),
            "sasl.oauthbearer.expected.audience=urn:kafka".into(),
        ]
    }

    /// Starts again with a new key, and withdraws the earlier one.
    pub fn rotate(&mut self, key: KeyType) {
        let pem = generate_key(key).private_key_to_pem_pkcs8().unwrap();
        self.keys = vec![String::from_utf8(pem).unwrap()];
        self.restart();
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.stop();
        let port: u16 = self.port.to_string().rsplit(':').next().unwrap().parse().unwrap();
        let Self { lifetime, keys, clients, .. } = &*self;
        let setup =
            json!({"port": port, "lifetime": lifetime.as_secs(), "keys": keys, "clients": clients});
        let mut node = Command::new(installed("nodejs"));
        node.arg(in_checkout("broker/compat/clients/node/provider/provider.js"));
        let mut process =
            Process::spawn(node.arg(setup.to_string()).env("NODE_PATH", installed("provider")));
        wait_until("the provider to answer", || {
            assert_eq!(process.exit_status(), None, "the provider has ended");
            http_get(&self.port, "/jwks").is_some()
        });
        self.process = Some(process);
    }

    pub fn token(&self, client: &str) -> String {
        self.token_for(client, "urn:kafka")
    }

    pub fn token_for(&self, client: &str, audience: &str) -> String {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (http, url) =
            (HttpClient::new(None, PATIENCE).unwrap(), self.token_url().parse().unwrap());
        let fields = [("grant_type", "client_credentials"), ("resource", audience)];
        let client = (client.into(), "secret".into());
        let reply: Value =
            runtime.block_on(request_token(&http, url, &fields, Some(&client))).unwrap();
        reply["access_token"].as_str().unwrap().into()
    }
}
