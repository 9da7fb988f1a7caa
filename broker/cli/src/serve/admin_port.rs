//! The gRPC port.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, bail};
use tidegate_metadata::config::StaticConfig;
use tidegate_node::Node;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub struct AdminPort {
    port: TcpListener,
}

pub async fn bind(config: &StaticConfig) -> Result<AdminPort> {
    let listener = &config.admin_listener;
    let port = super::bind(&listener.bind, "--admin-listen").await?;
    let is_guarded = listener.authenticates() || port.local_addr()?.ip().is_loopback();
    if !is_guarded && !config.broker.admin_allow_unauthenticated {
        bail!(
            "anyone who reaches {} could manage the cluster; ask for a login with \
             listener.security.protocol.map=ADMIN:SASL_SSL, or set admin.allow.unauthenticated=true",
            listener.bind
        );
    }
    Ok(AdminPort { port })
}

impl AdminPort {
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.port.local_addr()?)
    }

    pub fn serve(self, _node: Arc<Node>, stopping: CancellationToken) {
        tokio::spawn(stopping.run_until_cancelled_owned(async move {
            loop {
                tidegate_server::accept(&self.port).await;
            }
        }));
    }
}
