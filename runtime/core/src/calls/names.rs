//! The tool that a name was meant for.

use crate::tool::ToolSpec;

/// Our tools, and what other agents call them. Case and punctuation are left out.
const ALIASES: &[(&str, &str)] = &[
    (
        "shell",
        "bash sh exec execute terminal runcommand execcommand executecommand shellcommand \
         runshell runshellcommand runterminalcmd runinterminal executebash localshell containerexec",
    ),
    (
        "read_file",
        "read view cat viewfile openfile ls listdir listdirectory listfiles",
    ),
    ("write_file", "write createfile writetofile savefile"),
    (
        "edit_file",
        "edit multiedit replace strreplace searchreplace replaceinfile replacestringinfile",
    ),
    (
        "grep",
        "rg ripgrep search grepsearch grepfiles searchfiles searchfilecontent",
    ),
    ("glob", "find findfiles filesearch"),
    ("todo", "todowrite writetodos updateplan"),
    ("delegate", "task agent subagent"),
    ("ask_user", "askuserquestion askfollowupquestion"),
    ("web_fetch", "fetch"),
];

/// Chat templates put tools in these.
const NAMESPACES: &[&str] = &[
    "functions.",
    "functions/",
    "tools.",
    "default_api.",
    "default_api:",
    "repo_browser.",
];

/// A name with no case and no punctuation, under which `ReadFile` and `read_file` are one.
pub(super) fn folded(name: &str) -> String {
    name.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// `written` without the template's tokens, namespace and call number.
pub(super) fn bare(written: &str) -> &str {
    let name = written.trim();
    let name = NAMESPACES
        .iter()
        .find_map(|namespace| name.strip_prefix(namespace))
        .unwrap_or(name);
    let end = name
        .find(|c: char| c.is_whitespace() || "<>([{:\"'".contains(c))
        .unwrap_or(name.len());
    &name[..end]
}

/// The tool among `tools` that `written` stands for.
pub fn resolve<'a>(written: &str, tools: &'a [ToolSpec]) -> Option<&'a ToolSpec> {
    let named = |name: &str| tools.iter().find(|tool| tool.name == name);
    if let Some(exact) = named(written) {
        return Some(exact);
    }
    let key = folded(bare(written));
    if let Some(respelled) = tools.iter().find(|tool| folded(&tool.name) == key) {
        return Some(respelled);
    }
    let (name, _) = ALIASES
        .iter()
        .find(|(_, aliases)| aliases.split_whitespace().any(|alias| alias == key))?;
    named(name)
}

/// What to tell a model that called a tool which does not exist.
pub fn advice(written: &str, offered: &[ToolSpec]) -> String {
    let likeness = |tool: &ToolSpec| strsim::jaro_winkler(&folded(written), &folded(&tool.name));
    let nearest = offered
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        None => String::new(),
        Some(tool) if likeness(tool) > 0.9 => format!("Did you mean `{}`?", tool.name),
        Some(_) => {
            let names: Vec<&str> = offered.iter().map(|tool| tool.name.as_str()).collect();
            format!("The tools are: {}.", names.join(", "))
        }
    }
}
