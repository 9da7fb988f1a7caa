//! Connects gRPC channels over TLS. tonic's own TLS is rustls, which refuses certificates that
//! Kafka takes.

use std::io;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper_util::rt::TokioIo;
use tidegate_client::{TlsConnector, TlsStream};
use tokio::net::TcpStream;
use tonic::transport::Uri;
use tower::Service;

const HTTPS_PORT: u16 = 443;

type Connecting = BoxFuture<'static, io::Result<TokioIo<TlsStream>>>;

pub fn connector(
    tls: TlsConnector,
) -> impl Service<Uri, Response = TokioIo<TlsStream>, Error = io::Error, Future = Connecting> {
    let tls = tls.for_grpc();
    tower::service_fn(move |uri: Uri| {
        let (host, port) = (uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(HTTPS_PORT));
        let (tls, address) = (tls.clone(), format!("{host}:{port}"));
        let connecting = async move {
            let socket = TcpStream::connect(&address).await?;
            socket.set_nodelay(true)?;
            tls.connect(socket, &address).await.map(TokioIo::new)
        };
        connecting.boxed()
    })
}
