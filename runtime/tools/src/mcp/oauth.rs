//! Signs in to an MCP server with OAuth. The tokens are in a file that only the person can read, and no tool.

use super::{HttpServer, connection::client_for};
use async_trait::async_trait;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession,
    CredentialRefreshGuard, CredentialStore, StoredCredentials,
};
use serde::{Deserialize, Serialize};
use std::{
    fs,
    io::{self, Write},
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use troupe_task::blocking;

const FORMAT: u32 = 1;
const CALLBACK: &str = "/callback";
const MAX_REQUEST_BYTES: u64 = 32_000;
/// A browser opens connections that it never uses.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum SignInError {
    #[error("{0}")]
    OAuth(#[from] AuthError),
    #[error("cannot wait for the browser: {0}")]
    Listen(#[from] io::Error),
}

pub(super) fn advice(name: &str) -> String {
    format!("it wants you to sign in; run `troupe mcp login {name}`")
}

#[derive(Serialize, Deserialize)]
struct Saved {
    format: u32,
    credentials: StoredCredentials,
}

struct TokenFile(PathBuf);

impl TokenFile {
    async fn with_path<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, AuthError> {
        let path = self.0.clone();
        let done = blocking(move || work(&path))
            .await
            .map_err(io::Error::other)
            .flatten();
        done.map_err(|error| AuthError::InternalError(format!("{}: {error}", self.0.display())))
    }
}

#[async_trait]
impl CredentialStore for TokenFile {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        let read = |path: &Path| {
            if !path.exists() {
                return Ok(None);
            }
            let saved: Saved = serde_json::from_slice(&fs::read(path)?)?;
            if saved.format > FORMAT {
                return Err(io::Error::other("it is from a newer troupe"));
            }
            Ok(Some(saved.credentials))
        };
        self.with_path(read).await
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let write = move |path: &Path| {
            let folder = path.with_file_name("");
            troupe_sandbox::private_dir(&folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            // With a field on each line, the masker finds the tokens.
            draft.write_all(&serde_json::to_vec_pretty(&Saved {
                format: FORMAT,
                credentials,
            })?)?;
            draft.as_file().sync_data()?;
            draft.persist(path)?;
            Ok(())
        };
        self.with_path(write).await
    }

    /// rmcp asks for this when discovery gets a passing 404, which must not cost the sign-in.
    async fn clear(&self) -> Result<(), AuthError> {
        Ok(())
    }

    /// A refresh token may be good for one use, so two processes must not both spend it.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let lock = |path: &Path| {
            let folder = fs::File::open(path.with_file_name(""))?;
            folder.lock().map(|()| folder)
        };
        Ok(Some(CredentialRefreshGuard::new(
            self.with_path(lock).await?,
        )))
    }
}

async fn manager_for(server: &HttpServer) -> Result<AuthorizationManager, AuthError> {
    let mut manager = AuthorizationManager::new(&server.url).await?;
    if crate::web::is_local(&server.url) {
        manager.with_client(client_for(&server.url).map_err(AuthError::InternalError)?)?;
    }
    manager.set_credential_store(TokenFile(server.tokens.clone()));
    Ok(manager)
}

/// What gives and renews the tokens, if the person has signed in.
pub(super) async fn signed_in(
    server: &HttpServer,
) -> Result<Option<AuthorizationManager>, AuthError> {
    if tokio::fs::metadata(&server.tokens).await.is_err() {
        return Ok(None);
    }
    let mut manager = manager_for(server).await?;
    Ok(manager.initialize_from_store().await?.then_some(manager))
}

/// A sign-in that waits for the person's browser.
pub struct SignIn {
    session: AuthorizationSession,
    listener: TcpListener,
}

impl SignIn {
    /// troupe registers itself, unless it is given a `client_id`. A `port` of 0 takes any.
    pub async fn begin(
        server: &HttpServer,
        client_id: Option<String>,
        port: u16,
    ) -> Result<Self, SignInError> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let mut manager = manager_for(server).await?;
        manager.set_metadata(manager.resolve_metadata().await?.metadata);
        let address = format!("http://{}{CALLBACK}", listener.local_addr()?);
        let mut request = AuthorizationRequest::new(address).with_client_name("troupe");
        if let Some(id) = client_id {
            request = request.with_preregistered_client(id);
        }
        let session = AuthorizationSession::new(manager, request)
            .await
            .map_err(|(_, error)| error)?;
        Ok(Self { session, listener })
    }

    /// For the person to open.
    pub fn url(&self) -> &str {
        self.session.get_authorization_url()
    }

    /// Waits until the browser comes back, and saves the tokens.
    pub async fn finish(self) -> Result<(), SignInError> {
        loop {
            let (mut browser, _) = self.listener.accept().await?;
            let Ok(Some(path)) =
                tokio::time::timeout(REQUEST_TIMEOUT, callback_path(&mut browser)).await
            else {
                continue;
            };
            let outcome = self
                .session
                .handle_callback_url(&format!("http://127.0.0.1{path}"))
                .await;
            let words = if outcome.is_ok() {
                "You are signed in. You can close this page."
            } else {
                "That failed. The terminal says why."
            };
            let response = format!(
                "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{words}",
                words.len()
            );
            // The person may have closed the page.
            browser.write_all(response.as_bytes()).await.ok();
            return Ok(outcome.map(drop)?);
        }
    }
}

/// Reads a request, and gives its path and query if it is the callback.
async fn callback_path(browser: &mut TcpStream) -> Option<String> {
    let mut lines = BufReader::new(browser.take(MAX_REQUEST_BYTES)).lines();
    let first = lines.next_line().await.ok()??;
    while !lines.next_line().await.ok()??.is_empty() {}
    let path = first.split(' ').nth(1)?;
    path.starts_with(CALLBACK).then(|| path.into())
}
