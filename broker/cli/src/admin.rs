//! The connection to a broker's gRPC port.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tidegate_client::{Credentials, Login, SaslMechanism, TlsConnector};
use tidegate_proto::MAX_MESSAGE_BYTES;
use tidegate_proto::access_service_client::AccessServiceClient;
use tidegate_proto::balance_service_client::BalanceServiceClient;
use tidegate_proto::cluster_service_client::ClusterServiceClient;
use tidegate_proto::config_service_client::ConfigServiceClient;
use tidegate_proto::dead_letter_service_client::DeadLetterServiceClient;
use tidegate_proto::event_service_client::EventServiceClient;
use tidegate_proto::group_service_client::GroupServiceClient;
use tidegate_proto::mirror_service_client::MirrorServiceClient;
use tidegate_proto::monitor_service_client::MonitorServiceClient;
use tidegate_proto::plugin_service_client::PluginServiceClient;
use tidegate_proto::record_service_client::RecordServiceClient;
use tidegate_proto::remote_storage_service_client::RemoteStorageServiceClient;
use tidegate_proto::schema_service_client::SchemaServiceClient;
use tidegate_proto::topic_service_client::TopicServiceClient;
use tidegate_proto::view_service_client::ViewServiceClient;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

use crate::error::Mistake;
use crate::flags::ClientFlags;
use crate::grpc_tls;
use crate::output::Output;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A deploy compiles its module, which takes minutes for one that holds an interpreter.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const PING_INTERVAL: Duration = Duration::from_secs(20);

/// A command that may talk to the admin port.
pub trait AdminCommand: clap::Args {
    async fn run(self, admin: &Admin) -> Result<()>;
}

#[derive(clap::Args)]
pub struct WithAdmin<C: clap::Args> {
    #[command(flatten)]
    command: C,
    #[command(flatten)]
    admin: Admin,
}

impl<C: AdminCommand> WithAdmin<C> {
    pub async fn run(self) -> Result<()> {
        self.command.run(&self.admin).await
    }
}

/// Connects on first use.
#[derive(clap::Args)]
#[command(next_help_heading = "Output and connection")]
pub struct Admin {
    /// The admin port of any broker
    #[arg(long = "admin", global = true, env = "TIDEGATE_ADMIN", value_name = "HOST:PORT")]
    #[arg(id = "admin", default_value = "127.0.0.1:9644")]
    address: String,
    #[command(flatten)]
    pub client: ClientFlags,
    #[arg(skip)]
    connection: OnceCell<Connection>,
}

pub type Connection = InterceptedService<Channel, Authorization>;

/// Adds the `authorization` header, if there is a login.
#[derive(Clone)]
pub struct Authorization(Option<AsciiMetadataValue>);

impl Interceptor for Authorization {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

macro_rules! services {
    ($($method:ident: $client:ident,)*) => {$(
        pub async fn $method(&self) -> Result<$client<Connection>> {
            let connection = self.connection.get_or_try_init(|| self.connect()).await?;
            Ok($client::new(connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        }
    )*};
}

impl Admin {
    services! {
        access: AccessServiceClient,
        balance: BalanceServiceClient,
        cluster: ClusterServiceClient,
        configs: ConfigServiceClient,
        dead_letters: DeadLetterServiceClient,
        events: EventServiceClient,
        groups: GroupServiceClient,
        mirrors: MirrorServiceClient,
        monitor: MonitorServiceClient,
        plugins: PluginServiceClient,
        records: RecordServiceClient,
        remote: RemoteStorageServiceClient,
        schemas: SchemaServiceClient,
        topics: TopicServiceClient,
        views: ViewServiceClient,
    }

    pub fn output(&self) -> Output {
        self.client.output
    }

    async fn connect(&self) -> Result<Connection> {
        let config = self.client.config(SaslMechanism::Plain)?;
        let tls = config.tls.as_ref().map(TlsConnector::new).transpose()?;
        let channel = match self.open_channel(tls.clone()).await {
            // A file describes a Kafka listener, and the admin port has no TLS by default.
            Err(_)
                if tls.is_some()
                    && !self.client.insists_on_tls()
                    && self.is_plain_and_local().await =>
            {
                self.open_channel(None).await
            }
            outcome => outcome,
        };
        let header = match config.login {
            None => None,
            Some(Login::Password(Credentials { user, password, .. })) => {
                Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
            }
            Some(Login::Token(source, _)) => Some(format!("Bearer {}", source.token().await?)),
        };
        let header = header.map(|it| it.parse()).transpose().context("the token is malformed")?;
        Ok(InterceptedService::new(channel?, Authorization(header)))
    }

    /// Whether the port is on loopback, and answers HTTP without TLS.
    async fn is_plain_and_local(&self) -> bool {
        let probing = async {
            let address = self.address.replace("localhost:", "127.0.0.1:");
            let address = address.parse().ok().filter(|it: &SocketAddr| it.ip().is_loopback())?;
            let (mut socket, mut answer) = (TcpStream::connect(address).await.ok()?, [0; 5]);
            socket.write_all(b"HEAD /tidegate HTTP/1.1\r\nhost: localhost\r\n\r\n").await.ok()?;
            socket.read_exact(&mut answer).await.ok().filter(|_| answer == *b"HTTP/")
        };
        tokio::time::timeout(CONNECT_TIMEOUT, probing).await.is_ok_and(|it| it.is_some())
    }

    async fn open_channel(&self, tls: Option<TlsConnector>) -> Result<Channel> {
        let address = &self.address;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .ok()
            .filter(|endpoint| endpoint.uri().port().is_some())
            .with_context(|| Mistake(format!("--admin takes HOST:PORT, not {address:?}")))?
            .user_agent("tidegate")?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .timeout(CALL_TIMEOUT);
        let channel = match tls {
            Some(tls) => endpoint.connect_with_connector(grpc_tls::connector(tls)).await,
            None => endpoint.connect().await,
        };
        channel.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            anyhow::anyhow!("cannot reach the admin port at {address}: {cause}")
        })
    }
}

/// Gathers every page of a list: `all_pages!(client, method, request, field)`.
macro_rules! all_pages {
    ($client:expr, $method:ident, $request:expr, $field:ident) => {{
        let (mut client, mut request, mut items) = ($client, $request, Vec::new());
        loop {
            let page = client.$method(request.clone()).await?.into_inner();
            items.extend(page.$field);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break items;
            }
        }
    }};
}

pub(crate) use all_pages;
