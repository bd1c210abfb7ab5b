//! Breaks a command line into every simple command that it could run, with bash's grammar.

use tree_sitter::{Node, Parser};

const MAX_NESTING: usize = 8;
/// They run the rest of their line.
const WRAPPERS: &[&str] = &[
    "sudo", "env", "command", "exec", "nohup", "nice", "time", "timeout", "xargs", "setsid",
    "stdbuf", "builtin", "busybox",
];
const SHELLS: &[&str] = &["sh", "bash", "zsh", "dash", "eval"];

/// `None` stands for a word that only the shell can work out.
pub type Words = Vec<Option<String>>;

#[derive(Debug, Default)]
pub struct Script {
    /// As written.
    pub commands: Vec<Words>,
    /// Those, and also what they run through `env`, `xargs`, `sh -c` and the like.
    pub effective: Vec<Words>,
    /// It does something that its words do not show: sets a variable, defines a function, writes by redirection.
    pub opaque: bool,
}

pub fn parse(source: &str) -> Script {
    parse_nested(source, 0)
}

fn parse_nested(source: &str, depth: usize) -> Script {
    let mut parser = Parser::new();
    let tree = parser
        .set_language(&tree_sitter_bash::LANGUAGE.into())
        .ok()
        .and_then(|()| parser.parse(source, None));
    let Some(tree) = tree.filter(|_| depth < MAX_NESTING) else {
        return Script {
            opaque: true,
            ..Script::default()
        };
    };
    let mut script = Script {
        opaque: tree.root_node().has_error(),
        ..Script::default()
    };
    let mut pending = vec![tree.root_node()];
    while let Some(node) = pending.pop() {
        let children: Vec<Node<'_>> = node.named_children(&mut node.walk()).collect();
        match node.kind() {
            "command" => {
                let words = children.iter().filter(|child| {
                    child.kind() != "variable_assignment" && !child.kind().ends_with("_redirect")
                });
                let words = words.copied().chain(words_after_redirects(node));
                script
                    .commands
                    .push(words.map(|word| literal(word, source, 0)).collect());
            }
            "file_redirect" => script.opaque |= !is_harmless_redirect(&source[node.byte_range()]),
            "variable_assignment"
            | "declaration_command"
            | "function_definition"
            | "unset_command"
            | "for_statement"
            | "arithmetic_expansion" => script.opaque = true,
            "expansion" => script.opaque |= source[node.byte_range()].contains(['=', '@', '[']),
            _ => {}
        }
        pending.extend(children.into_iter().rev());
    }
    for words in &script.commands {
        let mut rest = &words[..];
        while rest
            .first()
            .is_some_and(|word| WRAPPERS.contains(&program(word)))
        {
            let is_option = |word: &Option<String>| {
                word.as_ref().is_some_and(|word| {
                    word.starts_with(|c: char| "-{".contains(c) || c.is_ascii_digit())
                        || word.contains('=')
                })
            };
            rest = &rest[1 + rest[1..].iter().take_while(|word| is_option(word)).count()..];
        }
        if rest
            .first()
            .is_some_and(|word| SHELLS.contains(&program(word)))
        {
            // `eval` joins its words. A shell runs one of them, and the others are options or parameters.
            let inner: Vec<&str> = rest[1..].iter().flatten().map(String::as_str).collect();
            let inner = inner.join(if program(&rest[0]) == "eval" {
                " "
            } else {
                "\n"
            });
            script
                .effective
                .extend(parse_nested(&inner, depth + 1).effective);
        }
        // What xargs adds is not on the line.
        let added = words
            .first()
            .is_some_and(|word| program(word) == "xargs")
            .then_some(None);
        script
            .effective
            .push(rest.iter().cloned().chain(added).collect());
    }
    script
}

/// In `rm 2>/dev/null src`, the grammar takes `src` for a second target of the redirect.
fn words_after_redirects(command: Node<'_>) -> Vec<Node<'_>> {
    let enclosing = std::iter::successors(command.parent(), Node::parent);
    let last_of = |outer: &Node<'_>| {
        outer.end_byte() == command.end_byte() || outer.kind() == "redirected_statement"
    };
    let Some(statement) = enclosing
        .take(MAX_NESTING)
        .take_while(last_of)
        .find(|outer| outer.kind() == "redirected_statement")
    else {
        return Vec::new();
    };
    let redirects: Vec<_> = statement
        .children_by_field_name("redirect", &mut statement.walk())
        .collect();
    redirects
        .into_iter()
        .flat_map(|redirect| {
            redirect
                .children_by_field_name("destination", &mut redirect.walk())
                .skip(1)
                .collect::<Vec<_>>()
        })
        .collect()
}

/// A command's name without its folder.
pub fn program(word: &Option<String>) -> &str {
    word.as_deref()
        .and_then(|word| word.rsplit('/').next())
        .unwrap_or_default()
}

fn is_harmless_redirect(text: &str) -> bool {
    let (operator, target) = text
        .trim_start_matches(|c: char| c.is_ascii_digit())
        .split_at(
            text.trim_start_matches(|c: char| c.is_ascii_digit())
                .find(|c| !"<>&|".contains(c))
                .unwrap_or(0),
        );
    let target = target.trim();
    target == "/dev/null"
        || operator.ends_with('&')
            && (target == "-" || target.bytes().all(|byte| byte.is_ascii_digit()))
}

fn literal(node: Node<'_>, source: &str, depth: usize) -> Option<String> {
    let (text, mut cursor) = (&source[node.byte_range()], node.walk());
    match node.kind() {
        "word" | "number" => Some(text.replace('\\', "")),
        "raw_string" => Some(text.trim_matches('\'').into()),
        "string"
            if node
                .named_children(&mut cursor)
                .all(|child| child.kind() == "string_content") =>
        {
            Some(text.get(1..text.len() - 1)?.replace("\\\"", "\""))
        }
        "command_name" | "concatenation" if depth < MAX_NESTING => node
            .named_children(&mut cursor)
            .map(|child| literal(child, source, depth + 1))
            .collect(),
        _ => None,
    }
}
