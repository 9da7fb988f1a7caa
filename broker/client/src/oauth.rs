//! Gets access tokens from an OAuth provider.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{HttpClient, HttpError, Properties, TlsProperties, Url, parse_url};

const CALL_LIMIT: Duration = Duration::from_secs(10);
const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";

#[derive(Clone)]
pub enum TokenSource {
    Given(String),
    /// It is read for each login, because something else keeps it fresh.
    File(PathBuf),
    /// The client credentials grant.
    Provider {
        url: Url,
        tls: TlsProperties,
        client: (String, String),
        scope: Option<String>,
    },
}

#[derive(Deserialize)]
struct Granted {
    access_token: String,
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
}

impl TokenSource {
    /// `options` are those of `sasl.jaas.config`, where older clients have the same settings.
    pub(crate) fn from_properties(
        properties: &Properties,
        options: &Properties,
    ) -> Result<Self, String> {
        let url = properties.get(ENDPOINT).ok_or(format!("OAUTHBEARER needs {ENDPOINT}"))?;
        if let Some(path) = Url::parse(url).ok().filter(|url| url.scheme() == "file") {
            return path
                .to_file_path()
                .map(Self::File)
                .map_err(|()| format!("{ENDPOINT} is no path"));
        }
        let get = |key: &str, option: &str| {
            let key = format!("sasl.oauthbearer.{key}");
            let found = properties.get(&key).or(options.get(option)).cloned();
            found.ok_or(format!("OAUTHBEARER needs {key}, or {option} in sasl.jaas.config"))
        };
        let client = (
            get("client.credentials.client.id", "clientId")?,
            get("client.credentials.client.secret", "clientSecret")?,
        );
        // Kafka's clients depart from the standard here, unless they are asked not to.
        let encodes = properties.get("sasl.oauthbearer.header.urlencode");
        let encodes = encodes.is_some_and(|it| it.eq_ignore_ascii_case("true"));
        Ok(Self::Provider {
            url: parse_url(url).map_err(|fault| format!("{ENDPOINT}: {fault}"))?,
            tls: Some(TlsProperties::new(properties, "sasl.oauthbearer."))
                .filter(|it| !it.is_empty())
                .unwrap_or_else(|| TlsProperties::new(options, "")),
            client: if encodes { encoded_client(&client.0, &client.1) } else { client },
            scope: get("scope", "scope").ok(),
        })
    }

    pub async fn token(&self) -> Result<String, HttpError> {
        match self {
            Self::Given(token) => Ok(token.clone()),
            Self::File(path) => match tokio::fs::read_to_string(path).await {
                Ok(text) => Ok(text.trim_start_matches('\u{feff}').trim().into()),
                Err(cause) => Err(HttpError(format!("cannot read {}: {cause}", path.display()))),
            },
            Self::Provider { url, tls, client, scope } => {
                let http =
                    HttpClient::new(Some(tls).filter(|_| url.scheme() == "https"), CALL_LIMIT)?;
                let mut fields = vec![("grant_type", "client_credentials")];
                fields.extend(scope.as_deref().map(|scope| ("scope", scope)));
                let granted = request_token::<Granted>(&http, url.clone(), &fields, Some(client));
                Ok(granted.await?.access_token)
            }
        }
    }
}

/// Calls a token endpoint. `client` is the client's id and secret.
pub async fn request_token<T: DeserializeOwned>(
    http: &HttpClient,
    url: Url,
    fields: &[(&str, &str)],
    client: Option<&(String, String)>,
) -> Result<T, HttpError> {
    let failed =
        |why: &dyn std::fmt::Display| HttpError(format!("the provider gave no token: {why}"));
    let (status, body) = http.post_form(url, fields, client).await.map_err(|it| failed(&it))?;
    match (status, serde_json::from_slice::<Refusal>(&body)) {
        (200, Err(_)) => {
            serde_json::from_slice(&body).map_err(|_| failed(&"its reply is malformed"))
        }
        (_, Ok(Refusal { error })) => Err(failed(&error.escape_debug())),
        (status, _) => Err(failed(&format!("it answers with status {status}"))),
    }
}

/// A client's id and secret as RFC 6749, section 2.3.1, wants them in the `Authorization` header.
pub fn encoded_client(id: &str, secret: &str) -> (String, String) {
    let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect();
    (encode(id), encode(secret))
}
