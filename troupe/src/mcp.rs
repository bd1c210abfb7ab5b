//! A project's MCP servers, outside any session: looking at them, and signing in.

pub use troupe_tools::mcp::{SignIn, SignInError};

use crate::{
    error::{Error, Result},
    project::Project,
};
use futures_util::future::join_all;
use serde::Serialize;
use std::{path::PathBuf, sync::Arc};
use troupe_actors::{configured_servers, ids::run_id};
use troupe_config::ConfigError;
use troupe_core::secrets::Masker;
use troupe_sandbox::remove_tree;
use troupe_task::{OrTrace, blocking};
use troupe_tools::mcp::{HttpServer, McpConnection};

/// What a server offered when it was started, or why it did not start.
#[derive(Debug, Serialize)]
pub struct ServerStatus {
    pub name: String,
    pub origin: String,
    pub tools: Vec<String>,
    /// How each is called.
    pub prompts: Vec<String>,
    pub fault: Option<String>,
}

impl Project {
    async fn servers_in(&self, folder: PathBuf) -> Result<Vec<Arc<McpConnection>>> {
        let project = self.clone();
        Ok(blocking(move || configured_servers(&project.config, &project.cwd, &folder)).await?)
    }

    /// Starts each server that is trusted, asks what it offers, and stops it.
    pub async fn mcp_servers(&self) -> Result<Vec<ServerStatus>> {
        let folder = self
            .troupe
            .dirs()
            .data
            .join("scratch")
            .join(run_id().as_str());
        let servers = self.servers_in(folder.clone()).await?;
        let masker = self.troupe.masker(&self.cwd).await?;
        let mut statuses =
            join_all(servers.iter().map(|server| self.status_of(server, &masker))).await;
        blocking(move || remove_tree(&folder))
            .await?
            .or_trace("removing a scratch folder");
        for (name, _) in self
            .config
            .settings
            .mcp
            .iter()
            .filter(|(_, server)| server.disabled)
        {
            statuses.push(ServerStatus {
                fault: Some("it is disabled".into()),
                ..self.blank_status(name)
            });
        }
        Ok(statuses)
    }

    fn blank_status(&self, name: &str) -> ServerStatus {
        ServerStatus {
            name: name.into(),
            origin: self.config.source_of(&["mcp", name]),
            tools: Vec::new(),
            prompts: Vec::new(),
            fault: None,
        }
    }

    async fn status_of(&self, server: &Arc<McpConnection>, masker: &Masker) -> ServerStatus {
        let mut status = self.blank_status(&server.name);
        match server.offer().await {
            Ok(offer) => {
                status.tools = offer
                    .tools
                    .iter()
                    .map(|tool| tool.spec().name.clone())
                    .collect();
                status.prompts = server.slash_commands().await.unwrap_or_default();
            }
            Err(fault) => status.fault = Some(masker.mask(&fault).into_owned()),
        }
        server.stop().await;
        status
    }

    async fn http_server(&self, name: &str) -> Result<HttpServer> {
        let servers = self.servers_in(PathBuf::new()).await?;
        let named = servers.iter().find(|server| server.name == name);
        named
            .and_then(|server| server.http().cloned())
            .ok_or_else(|| Error::NoHttpServer(name.into()))
    }

    /// Begins to sign in to a server with OAuth. See [`SignIn::begin`].
    pub async fn sign_in(
        &self,
        name: &str,
        client_id: Option<String>,
        port: u16,
    ) -> Result<SignIn> {
        let begun = SignIn::begin(&self.http_server(name).await?, client_id, port).await;
        begun.map_err(|error| Error::SignIn(Box::new(error)))
    }

    /// Forgets a server's tokens.
    pub async fn sign_out(&self, name: &str) -> Result<()> {
        // One that is disabled may have some too.
        let config = self.config();
        let url = config
            .settings
            .mcp
            .get(name)
            .and_then(|server| server.url.as_deref());
        let url = url.ok_or_else(|| Error::NoHttpServer(name.into()))?;
        let tokens = config
            .dirs
            .tokens_for(&troupe_config::expand_variables(url));
        Ok(
            blocking(move || remove_tree(&tokens).map_err(|error| ConfigError::io(&tokens, error)))
                .await??,
        )
    }
}
