//! HTTP calls with a limit on their time and size, to identity providers and schema registries.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
pub use reqwest::Url;
use reqwest::{Certificate, Client, Identity, RequestBuilder, header, redirect};
use serde::de::DeserializeOwned;

use crate::{TlsError, TlsProperties};

const MAX_REPLY_BYTES: usize = 16 << 20;

/// Why a call failed. It names no URL, because clients may be shown it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct HttpError(pub String);

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        Self(causes.last().map(ToString::to_string).unwrap_or_default())
    }
}

/// It follows no redirect and uses no proxy, so a login goes only where it was meant to.
#[derive(Clone)]
pub struct HttpClient(Client);

impl HttpClient {
    /// `tls` is needed for https URLs.
    pub fn new(tls: Option<&TlsProperties>, limit: Duration) -> Result<Self, HttpError> {
        let mut client = Client::builder().no_proxy().redirect(redirect::Policy::none());
        let (trusted, identity) = (tls.map(http_tls).transpose())
            .map_err(|error| HttpError(error.to_string()))?
            .unwrap_or_default();
        if let Some(identity) = identity {
            client = client.identity(identity);
        }
        Ok(Self(client.tls_certs_only(trusted).timeout(limit).build()?))
    }

    /// Returns the status and the body. `login` is a user and a password.
    pub async fn get(
        &self,
        url: Url,
        accepted: &str,
        login: Option<&(String, String)>,
    ) -> Result<(u16, Bytes), HttpError> {
        send(self.0.get(url).header(header::ACCEPT, accepted), login).await
    }

    pub async fn get_json<T: DeserializeOwned>(&self, url: Url) -> Result<T, HttpError> {
        match self.get(url, "application/json", None).await? {
            (200, body) => serde_json::from_slice(&body)
                .map_err(|fault| HttpError(format!("its reply is malformed: {fault}"))),
            (status, _) => Err(HttpError(format!("it answers with status {status}"))),
        }
    }

    pub(crate) async fn post_form(
        &self,
        url: Url,
        fields: &[(&str, &str)],
        login: Option<&(String, String)>,
    ) -> Result<(u16, Bytes), HttpError> {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = (self.0.post(url).body(body))
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(header::ACCEPT, "application/json");
        send(request, login).await
    }
}

async fn send(
    mut request: RequestBuilder,
    login: Option<&(String, String)>,
) -> Result<(u16, Bytes), HttpError> {
    if let Some((user, password)) = login {
        request = request.basic_auth(user, Some(password));
    }
    let (mut reply, mut body) = (request.send().await?, BytesMut::new());
    while let Some(chunk) = reply.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(HttpError(format!("its reply has over {MAX_REPLY_BYTES} bytes")));
        }
    }
    Ok((reply.status().as_u16(), body.freeze()))
}

/// The certificates to trust and the identity to show, in the form that reqwest takes.
pub fn http_tls(tls: &TlsProperties) -> Result<(Vec<Certificate>, Option<Identity>), TlsError> {
    let unusable = |error: reqwest::Error| TlsError::Setting(HttpError::from(error).0);
    let trusted = tls.trusted_or_system()?.into_iter();
    let trusted = trusted.map(|it| Certificate::from_der(&it.to_der()?).map_err(unusable));
    let identity = tls.identity()?.map(|identity| {
        let (chain, key) = identity.to_pem()?;
        Identity::from_pkcs8_pem(chain.as_bytes(), key.as_bytes()).map_err(unusable)
    });
    Ok((trusted.collect::<Result<_, _>>()?, identity.transpose()?))
}

/// Parses a URL that holds no login. An error does not quote the text, which may hold a password.
pub fn parse_url(text: &str) -> Result<Url, HttpError> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    match url {
        None => Err(HttpError("it must be a URL that starts with http:// or https://".into())),
        Some(url) if !url.username().is_empty() || url.password().is_some() => {
            Err(HttpError("a URL is shown to others, so it cannot hold a login".into()))
        }
        Some(url) => Ok(url),
    }
}
