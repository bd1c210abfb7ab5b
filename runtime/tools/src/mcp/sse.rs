//! MCP's first transport over HTTP, which many servers still have and rmcp no longer does. The server's messages come
//! on one stream of events, whose first says where to post ours.

use super::{connection::MAX_MESSAGE_BYTES, oauth};
use futures_util::{StreamExt, stream::BoxStream};
use reqwest::{
    Client, Response, StatusCode, Url,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap},
};
use rmcp::{
    RoleClient,
    service::{RxJsonRpcMessage, TxJsonRpcMessage},
    transport::Transport,
};
use sse_stream::{Sse, SseByteStream};
use std::{future::ready, io};

#[derive(Debug, thiserror::Error)]
pub enum SseError {
    #[error("{}", troupe_task::root_cause(.0))]
    Http(#[from] reqwest::Error),
    #[error("it named no address of its own for messages")]
    NoEndpoint,
    #[error(transparent)]
    Encode(#[from] serde_json::Error),
}

impl SseError {
    pub fn explain(&self, name: &str, url: &str) -> String {
        match self {
            Self::Http(error) if error.status() == Some(StatusCode::UNAUTHORIZED) => {
                oauth::advice(name)
            }
            _ => format!("{url}: {self}"),
        }
    }
}

pub struct SseTransport {
    client: Client,
    headers: HeaderMap,
    endpoint: Url,
    events: BoxStream<'static, Sse>,
}

/// They end at a fault, or at a line that is too long.
fn events_of(response: Response) -> BoxStream<'static, Sse> {
    let mut line_bytes = 0;
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(io::Error::other)?;
        line_bytes = if chunk.contains(&b'\n') {
            0
        } else {
            line_bytes + chunk.len()
        };
        if line_bytes > MAX_MESSAGE_BYTES {
            return Err(io::Error::other("a message is too long"));
        }
        Ok(chunk)
    });
    let events = SseByteStream::new(bytes).take_while(|event| ready(event.is_ok()));
    events.filter_map(|event| ready(event.ok())).boxed()
}

pub async fn connect(
    client: Client,
    url: &str,
    headers: HeaderMap,
) -> Result<SseTransport, SseError> {
    let request = client
        .get(url)
        .headers(headers.clone())
        .header(ACCEPT, "text/event-stream");
    let response = request.send().await?.error_for_status()?;
    let url = response.url().clone();
    let mut events = events_of(response);
    while let Some(event) = events.next().await {
        if event.event.as_deref() == Some("endpoint") {
            let endpoint = url.join(event.data.unwrap_or_default().trim()).ok();
            // The headers may hold a token.
            let endpoint = endpoint.filter(|endpoint| endpoint.origin() == url.origin());
            return Ok(SseTransport {
                client,
                headers,
                endpoint: endpoint.ok_or(SseError::NoEndpoint)?,
                events,
            });
        }
    }
    Err(SseError::NoEndpoint)
}

impl Transport<RoleClient> for SseTransport {
    type Error = SseError;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), SseError>> + Send + 'static {
        let request = self
            .client
            .post(self.endpoint.clone())
            .headers(self.headers.clone());
        async move {
            let request = request
                .header(CONTENT_TYPE, "application/json")
                .body(serde_json::to_vec(&message)?);
            request.send().await?.error_for_status()?;
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        loop {
            // Any other event keeps the stream alive.
            if let Ok(message) =
                serde_json::from_str(&self.events.next().await?.data.unwrap_or_default())
            {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), SseError> {
        self.events = futures_util::stream::empty().boxed();
        Ok(())
    }
}
