//! A scripted HTTP server. As a model it streams Chat Completions, and refuses a history that a provider would.

use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
};

pub type Call = (String, String);
type Script = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub raw: String,
    pub body: Value,
}

#[derive(Clone, Default)]
pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    /// Held back until this is so.
    when: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    /// The body is sent, and the connection then stays open.
    hangs: bool,
}

pub fn tool(name: &str, arguments: Value) -> Call {
    (name.into(), arguments.to_string())
}

pub fn sh(command: impl AsRef<str>) -> Call {
    tool("shell", json!({"command": command.as_ref()}))
}

pub fn read(path: impl AsRef<std::path::Path>) -> Call {
    tool("read_file", json!({"path": path.as_ref()}))
}

pub fn write(path: impl AsRef<std::path::Path>, content: &str) -> Call {
    tool(
        "write_file",
        json!({"path": path.as_ref(), "content": content}),
    )
}

pub fn edit(path: &str, old: &str, new: &str) -> Call {
    tool("edit_file", json!({"path": path, "old": old, "new": new}))
}

pub fn http(status: u16, headers: &str, body: impl Into<Vec<u8>>) -> Reply {
    Reply {
        status,
        headers: headers.into(),
        body: body.into(),
        ..Reply::default()
    }
}

pub fn error(status: u16, message: &str) -> Reply {
    http(
        status,
        "Retry-After: 0\r\n",
        json!({"error": {"message": message}}).to_string(),
    )
}

pub fn events(events: impl IntoIterator<Item = Value>) -> Reply {
    http(
        200,
        "",
        events
            .into_iter()
            .map(|event| format!(": ping\n\ndata: {event}\n\n"))
            .collect::<String>(),
    )
}

pub fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

pub fn finish(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

/// Its usage is filled in from the size of the request.
const USAGE: &str = "PROMPT_TOKENS";

fn completion(delta_json: Value, reason: &str) -> Reply {
    events([
        delta(delta_json),
        finish(reason),
        json!({"choices": [], "usage": {"prompt_tokens": USAGE, "completion_tokens": 10}}),
    ])
}

pub fn say(text: &str) -> Reply {
    completion(json!({"content": text}), "stop")
}

pub fn call_deltas(calls: impl IntoIterator<Item = Call>) -> Value {
    let piece = |(index, (name, arguments)): (usize, Call)| json!({"index": index, "id": format!("c{}", fastrand::u64(..)), "function": {"name": name, "arguments": arguments}});
    json!({"tool_calls": calls.into_iter().enumerate().map(piece).collect::<Vec<_>>()})
}

pub fn call(calls: impl IntoIterator<Item = Call>) -> Reply {
    completion(call_deltas(calls), "tool_calls")
}

impl Reply {
    pub fn when(self, holds: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            when: Some(Arc::new(holds)),
            ..self
        }
    }

    pub fn hanging(self) -> Self {
        Self {
            hangs: true,
            ..self
        }
    }
}

impl Request {
    pub fn messages(&self) -> Vec<Value> {
        self.body["messages"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    fn contents(&self, role: &str) -> Vec<String> {
        let text = |message: &Value| {
            message["content"]
                .as_str()
                .map_or_else(|| message["content"].to_string(), Into::into)
        };
        self.messages()
            .iter()
            .filter(|message| message["role"] == role)
            .map(text)
            .collect()
    }

    pub fn results(&self) -> Vec<String> {
        self.contents("tool")
    }

    pub fn said_by(&self, role: &str) -> String {
        self.contents(role).join("\n")
    }

    /// The user's messages, less troupe's note that a turn was resumed.
    pub fn prompts(&self) -> String {
        let mut said = self.contents("user");
        said.retain(|text| !text.starts_with("The user has resumed"));
        said.join("\n")
    }

    pub fn tools(&self) -> Vec<&str> {
        self.body["tools"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|tool| tool["function"]["name"].as_str())
            .collect()
    }

    pub fn is_for(&self, purpose: &str) -> bool {
        self.head.contains(&format!("x-troupe-purpose: {purpose}"))
    }

    pub fn extends(&self, earlier: &Self) -> bool {
        self.body["tools"] == earlier.body["tools"]
            && self.messages().starts_with(&earlier.messages())
    }

    fn is_valid(&self) -> bool {
        let mut owed: Vec<Value> = Vec::new();
        let in_order = self
            .messages()
            .iter()
            .all(|message| match message["role"] == "tool" {
                true => owed
                    .pop()
                    .is_some_and(|call| call["id"] == message["tool_call_id"]),
                false => std::mem::replace(
                    &mut owed,
                    message["tool_calls"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .rev()
                        .cloned()
                        .collect(),
                )
                .is_empty(),
            });
        in_order && owed.is_empty()
    }
}

/// One reply for each request, and then the last for ever.
pub fn in_turn(
    replies: impl IntoIterator<Item = Reply>,
) -> impl Fn(&Request) -> Reply + Send + Sync + 'static {
    let replies = Mutex::new(Vec::from_iter(replies));
    move |request| match replies.lock() {
        _ if request.is_for("summary") => say("So far, so good."),
        mut replies if replies.len() > 1 => replies.remove(0),
        replies => replies[0].clone(),
    }
}

#[derive(Clone)]
pub struct Server {
    pub url: String,
    script: Arc<Mutex<Script>>,
    requests: Arc<Mutex<Vec<Request>>>,
    /// The answers to `GET /v1/models` and to Ollama's `POST /api/show`.
    description: Arc<Mutex<[Value; 2]>>,
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            script: Arc::new(Mutex::new(Arc::new(|_| say("done")))),
            requests: Arc::default(),
            description: Arc::default(),
        };
        let serving = server.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = serving.clone();
                std::thread::spawn(move || server.serve(&stream));
            }
        });
        server
    }

    fn serve(&self, mut stream: &TcpStream) -> Option<()> {
        let mut reader = BufReader::new(stream);
        let head = (&mut reader)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect::<Vec<_>>()
            .join("\n")
            .to_lowercase();
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
            .unwrap_or(0);
        let mut raw = String::new();
        (&mut reader)
            .take(length)
            .read_to_string(&mut raw)
            .ok()
            .filter(|bytes| *bytes as u64 == length && !head.is_empty())?;
        let questions = ["get /v1/models", "post /api/show"];
        if let Some(n) = questions.iter().position(|start| head.starts_with(start)) {
            let answer = self.description.lock()[n].clone();
            return write!(
                stream,
                "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{answer}"
            )
            .ok();
        }
        let (request, script) = (
            Request {
                head,
                body: serde_json::from_str(&raw).unwrap_or_default(),
                raw,
            },
            self.script.lock().clone(),
        );
        self.requests.lock().push(request.clone());
        let reply = script(&request);
        reply.when.iter().for_each(|holds| super::until(|| holds()));
        let body = bstr::ByteSlice::replace(
            &reply.body[..],
            format!("\"{USAGE}\""),
            (request.raw.len() / 4).to_string(),
        );
        stream
            .write_all(
                &[
                    format!(
                        "HTTP/1.1 {} X\r\n{}Connection: close\r\n\r\n",
                        reply.status, reply.headers
                    )
                    .as_bytes(),
                    &body,
                ]
                .concat(),
            )
            .ok()?;
        reply.hangs.then(|| _ = reader.read(&mut [0]))
    }

    pub fn answer(&self, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        *self.script.lock() = Arc::new(script);
    }

    /// What the server says of its model: its entry in the list, and what Ollama would show.
    pub fn describe(&self, entry: Value, shown: Value) {
        *self.description.lock() = [json!({"data": [entry]}), shown];
    }

    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.answer(in_turn(replies));
    }

    /// Picks a script by the request's purpose, or else by a marker in its user messages.
    pub fn route<const N: usize>(&self, scripts: [(&'static str, Vec<Reply>); N]) {
        let scripts = scripts.map(|(marker, replies)| (marker, in_turn(replies)));
        self.answer(move |request| {
            let by_purpose = scripts.iter().find(|(marker, _)| request.is_for(marker));
            by_purpose
                .or_else(|| {
                    scripts.iter().find(|(marker, _)| {
                        marker.starts_with(char::is_uppercase)
                            && request.said_by("user").contains(marker)
                    })
                })
                .unwrap()
                .1(request)
        });
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    pub fn last(&self) -> Request {
        self.requests.lock().last().unwrap().clone()
    }

    /// Whether the agent whose prompt holds `marker` has had a result.
    pub fn acted(&self, marker: &'static str) -> impl Fn() -> bool + Send + Sync + 'static {
        let server = self.clone();
        move || {
            server.requests.lock().iter().any(|request| {
                request.said_by("user").contains(marker) && !request.results().is_empty()
            })
        }
    }

    pub fn assert_all_valid(&self) {
        assert!(
            self.requests.lock().iter().all(Request::is_valid),
            "a call was parted from its result"
        );
    }
}
