//! One connection to one broker.

mod sasl;

use std::collections::HashMap;
use std::io;
use std::marker::PhantomData;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tidegate_protocol::Request;
use tidegate_protocol::frame::{SIZE_PREFIX_BYTES, decode_response, encode_request};
use tidegate_protocol::messages::{ApiKey, ApiVersionsRequest};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::{ClientConfig, ClientError, TlsConnector, tls};

pub const MAX_REPLY_BYTES: usize = 256 << 20;
const READ_BYTES: usize = 64 << 10;

trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub struct Connection {
    stream: Box<dyn Stream>,
    address: String,
    client_id: String,
    timeout: Duration,
    max_versions: HashMap<ApiKey, i16>,
    last_correlation_id: i32,
    input: BytesMut,
    output: Vec<u8>,
    /// Set if the login ends. It is a while before that end.
    usable_until: Option<Instant>,
}

/// A request whose reply is still to be read. Replies come in the order of their requests.
pub struct Sent<R> {
    version: i16,
    correlation_id: i32,
    request: PhantomData<fn() -> R>,
}

impl Connection {
    /// Connects to `HOST:PORT`, learns the broker's versions and logs in.
    pub async fn connect(address: &str, config: &ClientConfig) -> Result<Self, ClientError> {
        let tls = config.tls.as_ref().map(TlsConnector::new).transpose()?;
        let stream = with_timeout(config.timeout, address, async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            Ok(match tls {
                Some(tls) => Box::new(tls.connect(socket, address).await?) as Box<dyn Stream>,
                None => Box::new(socket),
            })
        });
        let mut connection = Self {
            stream: stream.await?,
            address: address.into(),
            client_id: config.client_id.clone(),
            timeout: config.timeout,
            max_versions: HashMap::new(),
            last_correlation_id: 0,
            input: BytesMut::new(),
            output: Vec::new(),
            usable_until: None,
        };
        let apis = connection.call_at(&ApiVersionsRequest::default(), 0).await?.api_keys;
        connection
            .max_versions
            .extend(apis.iter().map(|api| (ApiKey(api.api_key), api.max_version)));
        if let Some(login) = &config.login {
            sasl::log_in(&mut connection, login).await?;
        }
        Ok(connection)
    }

    /// Whether the login is about to end, so that a new connection should take this one's place.
    pub fn is_stale(&self) -> bool {
        self.usable_until.is_some_and(|end| end <= Instant::now())
    }

    /// The newest version that both sides speak.
    pub fn version_of<R: Request>(&self) -> Result<i16, ClientError> {
        (self.max_versions.get(&R::KEY).map(|&theirs| theirs.min(*R::VERSIONS.end())))
            .filter(|version| R::VERSIONS.contains(version))
            .ok_or(ClientError::Unsupported(R::NAME))
    }

    /// Sends a request at the newest common version, and waits for the reply. At those versions,
    /// Produce, Fetch and the offset APIs need topic ids.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        self.call_at(request, self.version_of::<R>()?).await
    }

    pub async fn call_at<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, ClientError> {
        let sent = self.send(request, version).await?;
        self.receive(sent).await
    }

    /// Sends without waiting for the reply, so that several requests can be in flight.
    pub async fn send<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<Sent<R>, ClientError> {
        let correlation_id = self.last_correlation_id.wrapping_add(1);
        self.last_correlation_id = correlation_id;
        self.output.clear();
        encode_request(&mut self.output, request, version, correlation_id, &self.client_id);
        with_timeout(self.timeout, &self.address, async {
            self.stream.write_all(&self.output).await?;
            self.stream.flush().await
        })
        .await?;
        Ok(Sent { version, correlation_id, request: PhantomData })
    }

    pub async fn receive<R: Request>(&mut self, sent: Sent<R>) -> Result<R::Response, ClientError> {
        let reading = read_frame(&mut *self.stream, &mut self.input);
        let frame = with_timeout(self.timeout, &self.address, reading).await?;
        let (actual, response) = decode_response::<R>(&frame, sent.version)?;
        if actual != sent.correlation_id {
            return Err(ClientError::OutOfOrder { expected: sent.correlation_id, actual });
        }
        Ok(response)
    }
}

async fn read_frame(stream: &mut dyn Stream, input: &mut BytesMut) -> io::Result<Bytes> {
    loop {
        let mut wanted = READ_BYTES;
        if let Some(prefix) = input.first_chunk() {
            let size = u32::from_be_bytes(*prefix) as usize;
            if size > MAX_REPLY_BYTES {
                let cause = "the reply is not Kafka's; does the listener expect TLS?";
                return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
            }
            if input.len() >= SIZE_PREFIX_BYTES + size {
                input.advance(SIZE_PREFIX_BYTES);
                return Ok(input.split_to(size).freeze());
            }
            wanted = SIZE_PREFIX_BYTES + size - input.len();
        }
        input.reserve(wanted);
        if AsyncReadExt::read_buf(&mut &mut *stream, input).await? == 0 {
            let cause = "it closed the connection; does the listener expect TLS or a login?";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause));
        }
    }
}

async fn with_timeout<T>(
    timeout: Duration,
    address: &str,
    work: impl Future<Output = io::Result<T>>,
) -> Result<T, ClientError> {
    let outcome = tokio::time::timeout(timeout, work).await.unwrap_or_else(|_| {
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {timeout:?}")))
    });
    let outcome = outcome.map_err(tls::in_plain_words);
    outcome.map_err(|cause| ClientError::Io { address: address.into(), cause })
}
