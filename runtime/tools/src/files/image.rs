//! `view_image`, and images from a person.

use super::hook_calls::with_meant_path;
use crate::{Call, HookCall, Output, Tool, ToolContext, ToolError, refuse};
use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use image::{
    DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, imageops::FilterType,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::{
    io::{Cursor, Read},
    sync::Arc,
};
use troupe_core::{
    approval::Ask,
    model::Image,
    tool::{Access, ToolKind, ToolSpec, ToolTraits},
};
use troupe_sandbox::Files;

const MAX_FILE_BYTES: u64 = 50_000_000;
/// Anthropic refuses a longer side once a request has 20 images, and no provider looks at more.
const MAX_SIDE: u32 = 2000;
const FORMATS: [ImageFormat; 4] = [
    ImageFormat::Png,
    ImageFormat::Jpeg,
    ImageFormat::Gif,
    ImageFormat::WebP,
];

/// An image as every provider takes it, known by its content and not by its name. It blocks.
pub fn load_image(name: &str, source: impl Read) -> Result<Image, ToolError> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return refuse(format!(
            "{name} is over 50 MB, the limit for an image; scale it down"
        ));
    }
    let Some(format) = image::guess_format(&bytes)
        .ok()
        .filter(|format| FORMATS.contains(format))
    else {
        return refuse(format!("{name} is not a PNG, JPEG, GIF or WebP image"));
    };
    let (format, bytes) = fitted(format, bytes).map_err(|error| {
        ToolError::Refused(format!(
            "{name} cannot be read as an image ({error}); save it again"
        ))
    })?;
    Ok(Image {
        mime: format.to_mime_type().into(),
        base64: STANDARD.encode(bytes).into(),
    })
}

/// The image as it is if every provider takes it, or else scaled down or converted.
fn fitted(format: ImageFormat, bytes: Vec<u8>) -> ImageResult<(ImageFormat, Vec<u8>)> {
    let reader = || ImageReader::with_format(Cursor::new(&bytes), format);
    let (width, height) = reader().into_dimensions()?;
    let is_large = width.max(height) > MAX_SIDE;
    // Ollama takes no GIF.
    if !is_large && bytes.len() <= Image::MAX_BYTES && format != ImageFormat::Gif {
        return Ok((format, bytes));
    }
    let orientation = reader().into_decoder()?.orientation()?;
    // The reader's own limit on memory refuses an image of over about 130 million pixels.
    let mut picture = reader().decode()?;
    if is_large {
        picture = picture.resize(MAX_SIDE, MAX_SIDE, FilterType::Triangle);
    }
    picture.apply_orientation(orientation);
    if format != ImageFormat::Jpeg {
        let png = encoded(&picture, ImageFormat::Png)?;
        if png.len() <= Image::MAX_BYTES {
            return Ok((ImageFormat::Png, png));
        }
    }
    let jpeg = encoded(&picture.into_rgb8().into(), ImageFormat::Jpeg)?;
    Ok((ImageFormat::Jpeg, jpeg))
}

fn encoded(picture: &DynamicImage, format: ImageFormat) -> ImageResult<Vec<u8>> {
    let mut bytes = Cursor::new(Vec::new());
    picture.write_to(&mut bytes, format)?;
    Ok(bytes.into_inner())
}

struct ViewImage(ToolSpec);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    path: String,
}

pub fn tool() -> Arc<dyn Tool> {
    Arc::new(ViewImage(ToolSpec::new::<Arguments>(
        "view_image",
        "Look at a PNG, JPEG, GIF or WebP file.",
    )))
}

#[async_trait]
impl Tool for ViewImage {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(
            ToolKind::Read,
            "picture screenshot photo 图片 截图 照片 查看",
        )
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn review(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Vec<Ask>, ToolError> {
        context.ask_to_read(call).await
    }

    fn hook_calls(&self, arguments: &Value, files: &Files) -> Vec<HookCall> {
        vec![with_meant_path(&self.spec().name, arguments.clone(), files)]
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Arguments { path } = call.arguments()?;
        let image = context
            .with_files(move |_, files| {
                let (place, _) = super::near::locate(files, &path)?;
                load_image(&path, files.open(&place.path)?)
            })
            .await?;
        context.host.show(image).await
    }
}
