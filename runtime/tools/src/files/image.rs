//! `view_image`, and images from a person.

use crate::{DynTool, Site, fail, spec};
use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use std::{io::Read, sync::Arc};
use troupe_core::{
    model::Image,
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};

/// An image, known by its content and not by its name. It blocks.
pub fn load_image(name: &str, source: impl Read) -> Result<Image, ToolError> {
    let mut bytes = Vec::new();
    if source
        .take(Image::MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?
        > Image::MAX_BYTES
    {
        return fail(format!(
            "{name} is over 5 MB, the limit for an image; scale it down"
        ));
    }
    let kind = match bytes.as_slice() {
        [0x89, b'P', b'N', b'G', ..] => "png",
        [0xff, 0xd8, 0xff, ..] => "jpeg",
        [b'G', b'I', b'F', b'8', ..] => "gif",
        [
            b'R',
            b'I',
            b'F',
            b'F',
            _,
            _,
            _,
            _,
            b'W',
            b'E',
            b'B',
            b'P',
            ..,
        ] => "webp",
        _ => return fail(format!("{name} is not a PNG, JPEG, GIF or WebP image")),
    };
    Ok(Image {
        mime: format!("image/{kind}"),
        base64: STANDARD.encode(bytes).into(),
    })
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
                load_image(&path, files.open(&files.locate(&path, false)?.path)?)
            })
            .await?;
        site.host.show(image).await
    }
}
