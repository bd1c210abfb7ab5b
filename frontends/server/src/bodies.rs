//! The bodies of POSTs about runs and names. Each has only its own route's fields, so that none is ignored.

use crate::http::bad_request;
use anyhow::Result;
use base64::{engine::general_purpose::STANDARD, read::DecoderReader};
use serde::Deserialize;
use std::path::PathBuf;
use troupe::{Delivery, NewMessage, event::Choices, ids::MessageId, policy::ModeChoice};

/// What starts a session, or adds to one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Message {
    #[serde(alias = "prompt")]
    pub text: String,
    pub cwd: Option<PathBuf>,
    delivery: Option<Delivery>,
    /// Base64, or data URLs.
    #[serde(default)]
    images: Vec<String>,
    mode: Option<ModeChoice>,
    pub model: Option<String>,
    pub preset: Option<String>,
    bases: Option<Vec<String>>,
}

impl Message {
    pub fn choices(&self) -> Choices {
        Choices {
            mode: self.mode,
            model: self.model.clone(),
            preset: self.preset.clone(),
            bases: self.bases.clone(),
            ..Choices::default()
        }
    }

    pub fn decode(&self) -> Result<NewMessage> {
        if self.text.trim().is_empty() {
            return Err(bad_request("the message is empty"));
        }
        let mut images = Vec::new();
        for data in &self.images {
            let encoded = data.rsplit(',').next().unwrap_or_default();
            let decoded = DecoderReader::new(encoded.as_bytes(), &STANDARD);
            images.push(troupe::load_image("an image", decoded)?);
        }
        let delivery = self.delivery.unwrap_or(Delivery::Steer);
        Ok(NewMessage::new(&self.text)
            .delivery(delivery)
            .images(images))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Named {
    pub name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Withdrawal {
    pub id: MessageId,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resumption {
    pub mode: Option<ModeChoice>,
    pub model: Option<String>,
    pub bases: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AtTurn {
    pub turn: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OfTask {
    pub task: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FollowUp {
    pub text: String,
    #[serde(default)]
    pub review: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewTeam {
    /// The team file. Empty for the built-in team.
    #[serde(default)]
    pub path: PathBuf,
    pub goal: Option<String>,
    pub check: Option<String>,
    #[serde(default)]
    pub review: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Indexing {
    pub name: String,
    /// Empty to read the base's own sources again.
    #[serde(default)]
    pub path: PathBuf,
}
