//! A message on its way to a session.

use crate::error::{Error, Result};
use std::{io::Read, path::Path, sync::Arc, time::Duration};
use troupe_actors::ids::message_id;
use troupe_core::{
    ids::MessageId,
    model::Image,
    policy::Until,
    session::{Delivery, Envelope},
};
use troupe_task::blocking;
use troupe_tools::scripts::script_call;

/// Something to say to a session. Plain text becomes one that is queued as a turn of its own.
#[derive(Clone, Debug)]
pub struct NewMessage(pub(crate) Envelope);

impl NewMessage {
    pub fn new(text: &str) -> Self {
        Self(Envelope::new(message_id(), text, Delivery::Queue))
    }

    /// One whose turn runs the script in this file, and asks no model. Its answer is what the script returns, as JSON.
    pub async fn script(file: &Path, args: &[String], timeout: Option<Duration>) -> Result<Self> {
        let typed = format!("Run the script {} {}", file.display(), args.join(" "));
        let mut message = Self::new(typed.trim_end());
        let file = file.to_owned();
        let args = args.to_vec();
        let read = blocking(move || script_call(&file, None, &args)).await?;
        let mut arguments = read.map_err(Error::BadScript)?;
        if let Some(timeout) = timeout {
            arguments["timeout_s"] = timeout.as_secs_f64().into();
        }
        message.0.script = Some(Arc::new(arguments));
        Ok(message)
    }

    #[must_use]
    pub fn delivery(mut self, delivery: Delivery) -> Self {
        self.0.delivery = delivery;
        self
    }

    #[must_use]
    pub fn images(mut self, images: Vec<Image>) -> Self {
        self.0.images = images;
        self
    }

    /// Makes the turn that it starts go on until a command passes.
    #[must_use]
    pub fn until(mut self, until: Until) -> Self {
        self.0.until = Some(until);
        self
    }

    /// What [`Session::withdraw`](crate::Session::withdraw) takes.
    pub fn id(&self) -> &MessageId {
        &self.0.id
    }

    pub fn text(&self) -> &str {
        &self.0.text
    }
}

impl From<&str> for NewMessage {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for NewMessage {
    fn from(text: String) -> Self {
        Self::new(&text)
    }
}

/// Reads an image for a message, and scales it down if need be. `name` is for errors. It blocks.
pub fn load_image(name: &str, source: impl Read) -> Result<Image> {
    troupe_tools::load_image(name, source).map_err(Error::BadImage)
}
