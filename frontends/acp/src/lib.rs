//! The Agent Client Protocol on standard input and output: an editor's front end to the same sessions.

mod editor;
mod feed;
mod sessions;
mod updates;

use agent_client_protocol::{
    Agent, Client, LineDirection, Stdio, on_receive_notification, on_receive_request,
    v1::{
        ConnectionTo, Responder,
        schema::{
            CancelNotification, InitializeRequest, LoadSessionRequest, NewSessionRequest,
            PromptRequest, SetSessionModeRequest,
        },
    },
};
use anyhow::Result;
use editor::{Editor, SendWindow, typed};
use serde_json::json;
use sessions::Sessions;
use std::sync::Arc;
use troupe::{Troupe, event::Choices};
use troupe_terminal::{Exit, interruption, output};

/// Serves one editor until it hangs up.
pub async fn serve(troupe: &Troupe, choices: Choices) -> Result<Exit> {
    troupe.report_downloads(output::note);
    let sessions = Arc::new(Sessions::new(troupe.clone(), choices));
    let window = Arc::new(SendWindow::default());
    let interrupted = interruption()?;
    // Each request is answered from a task of its own, so that a cancel or a permission can arrive meanwhile.
    macro_rules! answer {
        ($request:ty, $method:ident) => {{
            let sessions = sessions.clone();
            let window = window.clone();
            async move |request: $request,
                        responder: Responder<_>,
                        connection: ConnectionTo<Client>| {
                let sessions = sessions.clone();
                let editor = Editor::new(connection, window.clone());
                let request = json!(request);
                sessions.note_arrival(&request);
                tokio::spawn(async move {
                    responder.respond_with_result(typed(sessions.$method(request, &editor).await))
                });
                Ok(())
            }
        }};
    }
    let to_cancel = sessions.clone();
    let cancel = async move |note: CancelNotification, _: ConnectionTo<Client>| {
        to_cancel.cancel(&json!(note));
        Ok(())
    };
    let to_widen = window.clone();
    let stdio = Stdio::new().with_debug(move |_, direction| {
        if matches!(direction, LineDirection::Stdout) {
            to_widen.line_written();
        }
    });
    let connection = Agent
        .v1()
        .name("troupe")
        .on_receive_request(
            answer!(InitializeRequest, initialize),
            on_receive_request!(),
        )
        .on_receive_request(answer!(NewSessionRequest, create), on_receive_request!())
        .on_receive_request(answer!(LoadSessionRequest, load), on_receive_request!())
        .on_receive_request(
            answer!(SetSessionModeRequest, set_mode),
            on_receive_request!(),
        )
        .on_receive_request(answer!(PromptRequest, prompt), on_receive_request!())
        .on_receive_notification(cancel, on_receive_notification!())
        .connect_to(stdio);
    let ended = interrupted.run_until_cancelled(connection).await;
    sessions.close_all().await?;
    match ended {
        Some(ended) => Ok(ended.map(|()| Exit::Done)?),
        None => Ok(Exit::Interrupted),
    }
}
