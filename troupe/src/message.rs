//! A message on its way to a session.

use crate::error::{Error, Result};
use std::io::Read;
use troupe_actors::ids::message_id;
use troupe_core::{
    ids::MessageId,
    model::Image,
    policy::Until,
    session::{Delivery, Envelope},
};

/// Something to say to a session. Plain text becomes one that is queued as a turn of its own.
#[derive(Clone, Debug)]
pub struct NewMessage(pub(crate) Envelope);

impl NewMessage {
    pub fn new(text: &str) -> Self {
        Self(Envelope::new(message_id(), text, Delivery::Queue))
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
