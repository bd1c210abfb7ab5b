//! A scripted HTTP server. As a model it streams Chat Completions, and refuses a history that a provider would.

use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
};

/// A tool's name, and its arguments as JSON text.
pub type Call = (String, String);
type Script = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

/// A request that the server received.
#[derive(Clone)]
pub struct Request {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub raw: String,
    pub body: Value,
}

/// A response that the server is to send.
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

/// A command that asks for more than the sandbox gives.
pub fn escalated(command: &str, needs: &str) -> Call {
    tool(
        "shell",
        json!({"command": command, "escalate": "it is needed", "needs": needs}),
    )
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

/// A provider's error, which may be retried at once.
pub fn error(status: u16, message: &str) -> Reply {
    http(
        status,
        "Retry-After: 0\r\n",
        json!({"error": {"message": message}}).to_string(),
    )
}

/// A stream of server-sent events.
pub fn events(events: impl IntoIterator<Item = Value>) -> Reply {
    let body: String = events
        .into_iter()
        .map(|event| format!(": ping\n\ndata: {event}\n\n"))
        .collect();
    http(200, "", body)
}

pub fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

pub fn finish(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

/// Stands for a reply's prompt tokens, which are filled in from the size of the request.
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

/// The delta that makes these calls, each under a fresh id.
pub fn call_deltas(calls: impl IntoIterator<Item = Call>) -> Value {
    let mut tool_calls = Vec::new();
    for (index, (name, arguments)) in calls.into_iter().enumerate() {
        let id = format!("c{}", fastrand::u64(..));
        let function = json!({"name": name, "arguments": arguments});
        tool_calls.push(json!({"index": index, "id": id, "function": function}));
    }
    json!({"tool_calls": tool_calls})
}

pub fn call(calls: impl IntoIterator<Item = Call>) -> Reply {
    completion(call_deltas(calls), "tool_calls")
}

impl Reply {
    /// Holds the reply back until `holds` is true.
    pub fn when(self, holds: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            when: Some(Arc::new(holds)),
            ..self
        }
    }

    /// Keeps the connection open after the body.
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
        let text = |message: &Value| match &message["content"] {
            Value::String(text) => text.clone(),
            parts => parts.to_string(),
        };
        self.messages()
            .iter()
            .filter(|message| message["role"] == role)
            .map(text)
            .collect()
    }

    /// The tool results in the history.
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

    /// The names of the tools that the model was offered.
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

    /// Whether this only adds messages to `earlier`, so that a provider's cache would hold.
    pub fn extends(&self, earlier: &Self) -> bool {
        self.body["tools"] == earlier.body["tools"]
            && self.messages().starts_with(&earlier.messages())
    }

    /// Whether every call is followed at once by its result, in call order.
    fn is_valid(&self) -> bool {
        let mut unanswered: VecDeque<Value> = VecDeque::new();
        for message in self.messages() {
            if message["role"] == "tool" {
                let Some(call) = unanswered.pop_front() else {
                    return false;
                };
                if call["id"] != message["tool_call_id"] {
                    return false;
                }
            } else if !unanswered.is_empty() {
                return false;
            } else if let Some(calls) = message["tool_calls"].as_array() {
                unanswered.extend(calls.iter().cloned());
            }
        }
        unanswered.is_empty()
    }

    /// Reads one request, or nothing if the client went away before its end.
    fn read_from(reader: &mut impl BufRead) -> Option<Self> {
        let lines: Vec<String> = (&mut *reader)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let head = lines.join("\n").to_lowercase();
        let length: u64 = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
            .unwrap_or(0);
        let raw = io::read_to_string(reader.take(length)).ok()?;
        if head.is_empty() || raw.len() as u64 != length {
            return None;
        }
        let body = serde_json::from_str(&raw).unwrap_or_default();
        Some(Self { head, raw, body })
    }
}

/// One reply for each request, and then the last for ever.
pub fn in_turn(
    replies: impl IntoIterator<Item = Reply>,
) -> impl Fn(&Request) -> Reply + Send + Sync + 'static {
    let replies = Mutex::new(Vec::from_iter(replies));
    move |request| {
        if request.is_for("summary") {
            return say("So far, so good.");
        }
        let mut replies = replies.lock();
        if replies.len() > 1 {
            replies.remove(0)
        } else {
            replies[0].clone()
        }
    }
}

/// A loopback server that follows a script and keeps every request.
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

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        let Some(request) = Request::read_from(&mut reader) else {
            return Ok(());
        };
        let questions = ["get /v1/models", "post /api/show"];
        if let Some(n) = questions
            .iter()
            .position(|start| request.head.starts_with(start))
        {
            let answer = self.description.lock()[n].clone();
            return write!(
                stream,
                "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{answer}"
            );
        }
        let script = self.script.lock().clone();
        self.requests.lock().push(request.clone());
        let reply = script(&request);
        if let Some(holds) = &reply.when {
            super::until(|| holds());
        }
        let head = format!(
            "HTTP/1.1 {} X\r\n{}Connection: close\r\n\r\n",
            reply.status, reply.headers
        );
        let tokens = (request.raw.len() / 4).to_string();
        let body = bstr::ByteSlice::replace(&reply.body[..], format!("\"{USAGE}\""), tokens);
        stream.write_all(&[head.as_bytes(), &body].concat())?;
        if reply.hangs {
            // This returns when the client hangs up.
            io::copy(&mut reader, &mut io::sink())?;
        }
        Ok(())
    }

    pub fn port(&self) -> &str {
        self.url.rsplit(':').next().unwrap()
    }

    /// Answers each request with what `script` makes of it.
    pub fn answer(&self, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        *self.script.lock() = Arc::new(script);
    }

    /// What the server says of its model: its entry in the list, and what Ollama would show.
    pub fn describe(&self, entry: Value, shown: Value) {
        *self.description.lock() = [json!({"data": [entry]}), shown];
    }

    /// Answers with these replies in turn, and then with the last for ever.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.answer(in_turn(replies));
    }

    /// Picks a script by the request's purpose, or else by a marker in its user messages.
    pub fn route<const N: usize>(&self, scripts: [(&'static str, Vec<Reply>); N]) {
        let scripts = scripts.map(|(marker, replies)| (marker, in_turn(replies)));
        self.answer(move |request| {
            let by_purpose = scripts.iter().find(|(marker, _)| request.is_for(marker));
            let prompts = request.said_by("user");
            let by_marker = scripts.iter().find(|(marker, _)| {
                marker.starts_with(char::is_uppercase) && prompts.contains(marker)
            });
            let (_, script) = by_purpose.or(by_marker).unwrap();
            script(request)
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

    /// Asserts that no request held a history that a provider would refuse.
    pub fn assert_all_valid(&self) {
        assert!(
            self.requests.lock().iter().all(Request::is_valid),
            "a call was parted from its result"
        );
    }
}
