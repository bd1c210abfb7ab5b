//! Downloads, from the test's own hub.

use super::{ask, generate, gguf, stage};
use crate::support::*;
use parking_lot::Mutex;
use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::Arc,
};

/// Serves the files in `../model` as those of `own/model`.
#[derive(Default)]
struct Hub {
    folder: PathBuf,
    /// It hangs up when it has sent this many bytes of a file's start.
    breaks_at: Option<usize>,
    ignores_ranges: bool,
    stated_bytes: Option<u64>,
    stated_hash: Option<String>,
    /// The first byte of each download.
    starts: Vec<usize>,
}

impl Hub {
    fn answer(&mut self, mut stream: &TcpStream) -> std::io::Result<()> {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let path = head[0].split(' ').nth(1).unwrap();
        let found = match path.strip_prefix("/own/model/resolve/main/") {
            Some(name) => std::fs::read(self.folder.join(name)).ok(),
            None => (path == "/api/models/own/model").then(|| self.listing()),
        };
        let Some(body) = found else {
            return write!(stream, "HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n");
        };
        let range = head
            .iter()
            .find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-'));
        let start = range
            .filter(|_| !self.ignores_ranges)
            .map_or(0, |start| start.parse().unwrap());
        let is_model = path.ends_with(".gguf");
        let length = self
            .stated_bytes
            .filter(|_| is_model)
            .unwrap_or((body.len() - start) as u64);
        let status = if start > 0 { 206 } else { 200 };
        let hash = self.stated_hash.as_deref().unwrap_or("none");
        write!(
            stream,
            "HTTP/1.1 {status} OK\r\nContent-Length: {length}\r\nX-Linked-Etag: \"{hash}\"\r\n\r\n"
        )?;
        if head[0].starts_with("HEAD") {
            return Ok(());
        }
        if is_model {
            self.starts.push(start);
        }
        stream.write_all(&body[start..self.breaks_at.unwrap_or(body.len())])
    }

    fn listing(&self) -> Vec<u8> {
        let files = std::fs::read_dir(&self.folder).unwrap().flatten();
        let files: Vec<Value> = files
            .map(|file| json!({"rfilename": file.file_name().to_str()}))
            .collect();
        json!({"siblings": files}).to_string().into()
    }
}

fn with_hub(hub: Hub) -> (Stage, Arc<Mutex<Hub>>) {
    let mut stage = stage();
    stage.put("../model/m-Q4_K_M.gguf", gguf::file(json!({})));
    stage.put(
        "../model/m-Q8_0.gguf",
        gguf::file(json!({"tokenizer.chat_template": "x"})),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    stage.env.push((
        "HF_ENDPOINT".into(),
        format!("http://{}", listener.local_addr().unwrap()),
    ));
    let hub = Arc::new(Mutex::new(Hub {
        folder: stage.root.path().join("model"),
        ..hub
    }));
    let served = hub.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            served.lock().answer(&stream).ok();
        }
    });
    (stage, hub)
}

#[test]
fn a_file_is_chosen_by_its_name_its_kind_or_by_default() {
    let (stage, _) = with_hub(Hub::default());
    for (name, answer) in [
        ("own/model/m-Q8_0.gguf", "y\n"),
        ("own/model:q8_0", "y\n"),
        ("own/model", "ok\n"),
    ] {
        assert_eq!(ask(&stage, 0, name).out, answer);
    }
}

#[test]
fn a_download_says_its_size_and_is_made_once() {
    let (stage, hub) = with_hub(Hub::default());
    has(
        ask(&stage, 0, "own/model").err,
        "Downloading own/model, 1 MB",
    );
    ask(&stage, 0, "own/model");
    assert_eq!(hub.lock().starts, [0]);
}

#[test]
fn a_download_that_broke_goes_on_inside_its_file() {
    for ignores_ranges in [false, true] {
        let (stage, hub) = with_hub(Hub {
            breaks_at: Some(2000),
            ignores_ranges,
            ..Hub::default()
        });
        has(
            ask(&stage, 1, "own/model/m-Q4_K_M.gguf").err,
            "goes on where it stopped",
        );
        hub.lock().breaks_at = None;
        assert_eq!(ask(&stage, 0, "own/model/m-Q4_K_M.gguf").out, "ok\n");
        assert_eq!(
            hub.lock().starts.pop(),
            Some(if ignores_ranges { 0 } else { 2000 })
        );
    }
}

#[test]
fn parts_of_two_versions_of_a_file_are_not_joined() {
    let (stage, hub) = with_hub(Hub {
        breaks_at: Some(2000),
        ..Hub::default()
    });
    ask(&stage, 1, "own/model/m-Q4_K_M.gguf");
    hub.lock().breaks_at = None;
    stage.shell("cp ../model/m-Q8_0.gguf ../model/m-Q4_K_M.gguf");
    assert_eq!(ask(&stage, 0, "own/model/m-Q4_K_M.gguf").out, "y\n");
    assert_eq!(stage.shell("find ../cache -name '*.part'"), "");
}

#[test]
fn a_file_with_another_hash_is_not_kept() {
    let (stage, _) = with_hub(Hub {
        stated_hash: Some("0".repeat(64)),
        ..Hub::default()
    });
    has(ask(&stage, 1, "own/model").err, "arrived damaged");
    assert_eq!(stage.shell("find ../cache -type f"), "");
}

#[test]
fn a_model_that_is_too_large_for_the_memory_is_not_downloaded() {
    let (stage, hub) = with_hub(Hub {
        stated_bytes: Some(1 << 50),
        ..Hub::default()
    });
    has(ask(&stage, 1, "own/model").err, "choose a smaller model");
    assert!(hub.lock().starts.is_empty());
}

#[test]
fn a_model_that_is_too_large_for_the_disk_is_not_downloaded() {
    let (mut stage, hub) = with_hub(Hub {
        stated_bytes: Some(5_000_000),
        ..Hub::default()
    });
    let mount =
        "mkdir $XDG_CACHE_HOME; mount -t tmpfs -o size=1m none $XDG_CACHE_HOME; exec \"$@\"";
    stage.launcher = ["unshare", "-rm", "sh", "-ec", mount, "sh"]
        .map(Into::into)
        .into();
    has(ask(&stage, 1, "own/model").err, "it needs 5 MB");
    assert!(hub.lock().starts.is_empty());
}

#[test]
fn safetensors_are_kept_only_as_they_were_quantised() {
    let (stage, _) = with_hub(Hub::default());
    generate(&stage, "llama", "你好");
    ask(&stage, 0, "own/model");
    stage.shell("rm -r ../model");
    assert_eq!(ask(&stage, 0, "own/model").out, "你好\n");
    assert_eq!(stage.shell("find ../cache -name '*.safetensors'"), "");
}

#[test]
fn a_wrong_id_is_named() {
    let (stage, _) = with_hub(Hub::default());
    has(ask(&stage, 1, "own/other").err, "check the id");
}
