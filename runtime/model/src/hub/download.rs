//! Downloads one file. What has arrived stays under another name, and a later try goes on from there.

use super::{
    HubError,
    error::{download_error, io_error},
};
use reqwest::{
    Client, Method, RequestBuilder, Response, StatusCode,
    header::{CONTENT_LENGTH, ETAG, RANGE},
    redirect::Policy,
};
use sha2::{Digest, Sha256};
use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::io::{AsyncWriteExt, BufWriter};
use troupe_task::{OrTrace, blocking};

/// In a row, with no byte gained.
const MAX_FAILURES: u32 = 3;
const BUFFER_BYTES: usize = 1 << 20;

fn request(method: Method, url: &str, redirects: Policy) -> Result<RequestBuilder, HubError> {
    let client = Client::builder()
        .connect_timeout(Duration::from_secs(20))
        .read_timeout(Duration::from_secs(120))
        .redirect(redirects)
        .build();
    let request = client.map_err(download_error(url))?.request(method, url);
    Ok(match std::env::var("HF_TOKEN") {
        Ok(token) => request.bearer_auth(token.trim()),
        Err(_) => request,
    })
}

pub async fn send(method: Method, url: &str, redirects: Policy) -> Result<Response, HubError> {
    request(method, url, redirects)?
        .send()
        .await
        .map_err(download_error(url))
}

fn header(response: &Response, name: impl AsRef<str>) -> Option<String> {
    let value = response.headers().get(name.as_ref())?.to_str().ok()?;
    Some(value.trim_matches('"').into())
}

/// The hub answers alike for what does not exist and for what is gated.
pub fn is_withheld(response: &Response) -> bool {
    [
        StatusCode::NOT_FOUND,
        StatusCode::FORBIDDEN,
        StatusCode::UNAUTHORIZED,
    ]
    .contains(&response.status())
}

/// A file that the hub has.
pub struct Download {
    url: String,
    pub target: PathBuf,
    /// Its name depends on the file's version, so that parts of two are never joined.
    part: PathBuf,
    pub bytes: Option<u64>,
    sha256: Option<String>,
}

impl Download {
    /// Asks about a file. `None` if the hub does not give it.
    pub async fn find(url: String, target: PathBuf) -> Result<Option<Self>, HubError> {
        // The hub states a large file's hash on the redirect that leads to it.
        let mut response = send(Method::HEAD, &url, Policy::none()).await?;
        let sha256 = header(&response, "x-linked-etag").filter(|hash| hash.len() == 64);
        if !response.status().is_success() {
            // A signed address may be for this method alone. The body is not read.
            response = send(Method::GET, &url, Policy::default()).await?;
        }
        if is_withheld(&response) {
            return Ok(None);
        }
        let response = response.error_for_status().map_err(download_error(&url))?;
        let bytes = header(&response, CONTENT_LENGTH).and_then(|bytes| bytes.parse().ok());
        let version = sha256.clone().or_else(|| header(&response, ETAG));
        let version = format!("{:x}", Sha256::digest(format!("{version:?} {bytes:?}")));
        let part = target.with_added_extension(format!("{version:.12}.part"));
        Ok(Some(Self {
            url,
            target,
            part,
            bytes,
            sha256,
        }))
    }

    /// How much of it is here.
    pub async fn arrived(&self) -> u64 {
        tokio::fs::metadata(&self.part)
            .await
            .map_or(0, |part| part.len())
    }

    /// `progress` is told how much of it is here.
    pub async fn run(self, progress: &mut (dyn FnMut(u64) + Send)) -> Result<(), HubError> {
        let folder = self.target.with_file_name("");
        tokio::fs::create_dir_all(&folder)
            .await
            .map_err(io_error(&folder))?;
        let mut failures = 0;
        loop {
            let before = self.arrived().await;
            match self.fetch_from(before, progress).await {
                Err(HubError::Download { .. }) if self.arrived().await > before => failures = 0,
                Err(HubError::Download { .. }) if failures + 1 < MAX_FAILURES => failures += 1,
                fetched => break fetched?,
            }
            tokio::time::sleep(Duration::from_secs(failures.into())).await;
        }
        blocking(move || self.finish()).await?
    }

    async fn fetch_from(
        &self,
        mut arrived: u64,
        progress: &mut (dyn FnMut(u64) + Send),
    ) -> Result<(), HubError> {
        if arrived > 0 && self.bytes.is_some_and(|bytes| arrived >= bytes) {
            return Ok(());
        }
        let failed = download_error(&self.url);
        let mut request = request(Method::GET, &self.url, Policy::default())?;
        if arrived > 0 && self.bytes.is_some() {
            request = request.header(RANGE, format!("bytes={arrived}-"));
        }
        let mut response = request
            .send()
            .await
            .and_then(Response::error_for_status)
            .map_err(&failed)?;
        // A server may ignore the range, and send it all.
        if response.status() != StatusCode::PARTIAL_CONTENT {
            arrived = 0;
        }
        let unwritten = io_error(&self.part);
        let file = tokio::fs::File::options()
            .create(true)
            .append(true)
            .open(&self.part)
            .await
            .map_err(&unwritten)?;
        file.set_len(arrived).await.map_err(&unwritten)?;
        let mut file = BufWriter::with_capacity(BUFFER_BYTES, file);
        let ending = loop {
            match response.chunk().await {
                Ok(Some(chunk)) => {
                    file.write_all(&chunk).await.map_err(&unwritten)?;
                    arrived += chunk.len() as u64;
                    progress(arrived);
                }
                ending => break ending,
            }
        };
        file.flush().await.map_err(&unwritten)?;
        ending.map(drop).map_err(failed)
    }

    /// Gives the file its name, if it is whole. It blocks.
    fn finish(&self) -> Result<(), HubError> {
        if !self.is_whole(&self.part).map_err(io_error(&self.part))? {
            fs::remove_file(&self.part).map_err(io_error(&self.part))?;
            return Err(HubError::Damaged {
                url: self.url.clone(),
            });
        }
        fs::File::open(&self.part)
            .and_then(|file| file.sync_all())
            .and_then(|()| fs::rename(&self.part, &self.target))
            .map_err(io_error(&self.target))?;
        self.remove_other_parts();
        Ok(())
    }

    /// Removes what had arrived of the file's earlier versions.
    fn remove_other_parts(&self) {
        for name in super::names_in(&self.target.with_file_name("")) {
            let path = self.target.with_file_name(&name);
            if name.ends_with(".part") && path.with_extension("").with_extension("") == self.target
            {
                fs::remove_file(path).or_trace("removing an outdated download");
            }
        }
    }

    fn is_whole(&self, path: &Path) -> io::Result<bool> {
        let length = path.metadata()?.len();
        if self.bytes.is_some_and(|bytes| bytes != length) {
            return Ok(false);
        }
        let Some(stated) = &self.sha256 else {
            return Ok(true);
        };
        let mut hash = Sha256::new();
        io::copy(
            &mut io::BufReader::with_capacity(BUFFER_BYTES, fs::File::open(path)?),
            &mut hash,
        )?;
        Ok(*stated == format!("{:x}", hash.finalize()))
    }
}
