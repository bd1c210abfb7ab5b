//! `mcp`: the servers in the person's own settings.

use crate::args::Json;
use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use std::{
    process::{Command, Stdio},
    time::Duration,
};
use toml::{Table, Value};
use troupe::{Project, Troupe, config::edit, event::Choices, text::count};
use troupe_terminal::{
    Exit, ask, interruption,
    output::{self, note},
    usage,
};

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(60);
const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(600);
/// They download the server before they run it.
const DOWNLOADERS: [&str; 5] = ["npx", "uvx", "bunx", "pnpx", "pipx"];

#[derive(Subcommand)]
pub enum Mcp {
    /// Add a server to your own settings
    #[command(
        after_help = "Examples:\n  troupe mcp add tracker https://tracker.example.org/mcp\n  troupe mcp add everything -- npx -y @modelcontextprotocol/server-everything"
    )]
    Add(Add),
    /// Start each server, and show what it offers
    List(Json),
    /// Take a server out of your own settings
    Remove { name: String },
    /// Sign in to a server with OAuth, in your browser
    Login {
        name: String,
        /// For a server with which troupe cannot register by itself
        #[arg(long, value_name = "ID")]
        client_id: Option<String>,
        /// The browser comes back to http://127.0.0.1:PORT/callback; any free one, if absent
        #[arg(long, default_value_t = 0, hide_default_value = true)]
        port: u16,
    },
    /// Forget a server's tokens
    Logout { name: String },
}

#[derive(Args)]
pub struct Add {
    name: String,
    /// Its URL, or after -- its command
    #[arg(required = true, value_name = "URL_OR_COMMAND")]
    target: Vec<String>,
    /// A variable for its command
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for its URL
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Give its command the network, as npx and uvx get by themselves
    #[arg(long)]
    network: bool,
    #[arg(long, short, value_parser = ["stdio", "http", "sse"])]
    transport: Option<String>,
}

pub async fn mcp(troupe: &Troupe, command: Mcp, choices: Choices) -> Result<Exit> {
    let project = crate::settings::load(troupe, choices).await?;
    let file = troupe.dirs().settings_file();
    match command {
        Mcp::Add(add) => {
            let settings = add.settings()?;
            edit::add_table(troupe.dirs(), "mcp", &add.name, &settings)?;
            let network = if settings.contains_key("network") {
                " It may use the network."
            } else {
                ""
            };
            note(&format!(
                "Added `{}` to {}.{network} `troupe mcp list` tries it.",
                add.name,
                file.display()
            ));
        }
        Mcp::List(json) => return list(&project, json.json).await,
        Mcp::Remove { name } => {
            edit::remove_table(troupe.dirs(), "mcp", &name)?;
            // One that is started by a command has no tokens.
            project.sign_out(&name).await.ok();
            note(&format!("Removed `{name}` from {}.", file.display()));
        }
        Mcp::Login {
            name,
            client_id,
            port,
        } => return log_in(&project, &name, client_id, port).await,
        Mcp::Logout { name } => project.sign_out(&name).await?,
    }
    Ok(Exit::Done)
}

fn pairs(typed: &[String], separator: char, form: &str) -> Result<Value> {
    let mut table = Table::new();
    for pair in typed {
        let (name, value) = pair
            .split_once(separator)
            .ok_or_else(|| usage(format!("write it as {form}")))?;
        table.insert(name.trim().into(), value.trim().into());
    }
    Ok(table.into())
}

impl Add {
    fn settings(&self) -> Result<Table> {
        if self.name.is_empty()
            || self
                .name
                .contains(|c: char| c.is_whitespace() || c.is_control() || c == '/')
        {
            return Err(usage(
                "a server's name is one word, and comes before its URL or command",
            ));
        }
        let mut settings = Table::new();
        match &self.target[..] {
            [url] if url.starts_with("http://") || url.starts_with("https://") => {
                if !self.env.is_empty() {
                    return Err(usage(
                        "--env is for a command; a server at a URL takes --header",
                    ));
                }
                settings.insert("url".into(), url.as_str().into());
                let transport = self.transport.as_deref().filter(|kind| *kind != "stdio");
                settings.extend(transport.map(|kind| ("transport".to_owned(), kind.into())));
                if !self.header.is_empty() {
                    settings.insert(
                        "headers".into(),
                        pairs(&self.header, ':', "--header 'NAME: VALUE'")?,
                    );
                }
            }
            _ if !self.header.is_empty()
                || self.transport.as_ref().is_some_and(|kind| kind != "stdio") =>
            {
                return Err(usage(
                    "that needs one URL, which starts with http:// or https://",
                ));
            }
            words => {
                let words: Vec<String> = words.iter().map(|word| made_absolute(word)).collect();
                settings.insert("command".into(), words[0].as_str().into());
                settings.insert("args".into(), words[1..].to_vec().into());
                if !self.env.is_empty() {
                    settings.insert("env".into(), pairs(&self.env, '=', "--env NAME=VALUE")?);
                }
                if self.network || DOWNLOADERS.contains(&words[0].as_str()) {
                    settings.insert("network".into(), true.into());
                }
            }
        }
        Ok(settings)
    }
}

/// The person's own settings hold in every project, so a file that is named from here is named in full.
fn made_absolute(word: &str) -> String {
    let is_file = word.contains(['/', '.']) && std::path::Path::new(word).is_file();
    if is_file && let Ok(full) = std::path::absolute(word) {
        return full.display().to_string();
    }
    word.into()
}

async fn list(project: &Project, json: bool) -> Result<Exit> {
    let servers = project.mcp_servers().await?;
    if json {
        return output::json(&servers);
    }
    if servers.is_empty() {
        note("There are no servers. `troupe mcp add` adds one.");
    }
    let mut lines = String::new();
    for server in servers {
        let state = server
            .fault
            .unwrap_or_else(|| count(server.tools.len(), "tool"));
        lines += &format!("{}: {state}  # {}\n", server.name, server.origin);
        for name in server.tools.iter().chain(&server.prompts) {
            lines += &format!("  {name}\n");
        }
    }
    output::text(&lines)
}

async fn log_in(
    project: &Project,
    name: &str,
    client_id: Option<String>,
    port: u16,
) -> Result<Exit> {
    let begun =
        tokio::time::timeout(DISCOVERY_TIMEOUT, project.sign_in(name, client_id, port)).await;
    let Ok(sign_in) = begun else {
        bail!("`{name}` did not say within a minute how to sign in; it may need no sign-in");
    };
    let sign_in = sign_in?;
    note(&format!(
        "Open this in a browser on this machine:\n{}",
        sign_in.url()
    ));
    let browser = std::env::var("BROWSER")
        .ok()
        .or(ask::is_attended().then(|| "xdg-open".into()));
    if let Some(browser) = browser.filter(|_| sign_in.url().starts_with("http")) {
        let mut command = Command::new(browser);
        // The address has been shown, so a missing browser is no fault.
        command
            .arg(sign_in.url())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .ok();
    }
    let finished = tokio::time::timeout(SIGN_IN_TIMEOUT, sign_in.finish());
    match interruption()?.run_until_cancelled(finished).await {
        None => return Ok(Exit::Interrupted),
        Some(Err(_)) => bail!("the browser did not come back within ten minutes"),
        Some(Ok(outcome)) => outcome?,
    }
    output::text(&format!("Signed in to `{name}`."))
}
