//! `view_image`, and images from a person.

use crate::{DynTool, Site, fail, spec};
use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use image::{
    DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, imageops::FilterType,
};
use serde::Deserialize;
use std::{
    io::{Cursor, Read},
    sync::Arc,
};
use troupe_core::{
    model::Image,
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};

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
    if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return fail(format!(
            "{name} is over 50 MB, the limit for an image; scale it down"
        ));
    }
    let Some(format) = image::guess_format(&bytes)
        .ok()
        .filter(|format| FORMATS.contains(format))
    else {
        return fail(format!("{name} is not a PNG, JPEG, GIF or WebP image"));
    };
    let (format, bytes) = fitted(format, bytes).map_err(|error| {
        ToolError(format!(
            "{name} cannot be read as an image ({error}); save it again"
        ))
    })?;
    Ok(Image {
        mime: format.to_mime_type().into(),
        base64: STANDARD.encode(bytes).into(),
    })
}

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

pub fn tool() -> Arc<DynTool> {
    Arc::new(ViewImage(spec(
        "view_image",
        "Look at a PNG, JPEG, GIF or WebP file.",
        &[("path", "string", "")],
    )))
}

#[async_trait]
impl Tool<Site> for ViewImage {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn keywords(&self) -> &str {
        "picture screenshot photo 图片 截图 照片 查看"
    }

    fn access(&self, _: &Call, _: &Site) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            path: String,
        }
        let Arguments { path } = call.arguments()?;
        let image = site
            .with_files(move |_, files| {
                let (place, _) = super::near::locate(files, &path)?;
                load_image(&path, files.open(&place.path)?)
            })
            .await?;
        site.host.show(image).await
    }
}
