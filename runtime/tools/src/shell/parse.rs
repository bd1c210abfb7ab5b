//! Breaks a command line into every simple command that it could run, with bash's grammar.

use tree_sitter::{Node, Parser, Tree};

const MAX_NESTING: usize = 8;
/// They run the rest of their line.
const WRAPPERS: &[&str] = &[
    "sudo", "env", "command", "exec", "nohup", "nice", "time", "timeout", "xargs", "setsid",
    "stdbuf", "builtin", "busybox",
];
const SHELLS: &[&str] = &["sh", "bash", "zsh", "dash", "eval"];

/// The words of a simple command. `None` stands for one that only the shell can work out.
pub type Words = Vec<Option<String>>;

/// The simple commands of a command line.
#[derive(Debug, Default)]
pub struct Script {
    /// As written.
    pub commands: Vec<Words>,
    /// Those, and also what they run through `env`, `xargs`, `sh -c` and the like.
    pub effective: Vec<Words>,
    /// It does something that its words do not show: sets a variable, defines a function, writes by redirection.
    pub opaque: bool,
}

/// Never fails: what cannot be parsed makes the script opaque.
pub fn parse(source: &str) -> Script {
    parse_nested(source, 0)
}

fn parse_nested(source: &str, depth: usize) -> Script {
    let tree = if depth < MAX_NESTING {
        syntax_tree(source)
    } else {
        None
    };
    let Some(tree) = tree else {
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
        if node.kind() == "command" {
            script.commands.push(command_words(node, &children, source));
        }
        script.opaque |= has_hidden_effect(node, source);
        pending.extend(children.into_iter().rev());
    }
    for words in &script.commands {
        add_effective(words, depth, &mut script.effective);
    }
    script
}

fn syntax_tree(source: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser
        .set_language(&tree_sitter_bash::LANGUAGE.into())
        .ok()?;
    parser.parse(source, None)
}

fn command_words<'tree>(command: Node<'tree>, children: &[Node<'tree>], source: &str) -> Words {
    children
        .iter()
        .copied()
        .filter(|child| {
            child.kind() != "variable_assignment" && !child.kind().ends_with("_redirect")
        })
        .chain(words_after_redirects(command))
        .map(|word| literal(word, source, 0))
        .collect()
}

/// Whether this node makes a script [opaque](Script::opaque).
fn has_hidden_effect(node: Node<'_>, source: &str) -> bool {
    match node.kind() {
        "file_redirect" => !is_harmless_redirect(&source[node.byte_range()]),
        "variable_assignment"
        | "declaration_command"
        | "function_definition"
        | "unset_command"
        | "for_statement"
        | "arithmetic_expansion" => true,
        "expansion" => source[node.byte_range()].contains(['=', '@', '[']),
        _ => false,
    }
}

/// Adds the commands that `words` runs, through any wrapper or shell.
fn add_effective(words: &[Option<String>], depth: usize, effective: &mut Vec<Words>) {
    let unwrapped = without_wrappers(words);
    if let Some((shell, arguments)) = unwrapped.split_first()
        && SHELLS.contains(&program(shell))
    {
        // `eval` joins its words. A shell runs one of them, and the others are options or parameters.
        let separator = if program(shell) == "eval" { " " } else { "\n" };
        let known: Vec<&str> = arguments.iter().flatten().map(String::as_str).collect();
        effective.extend(parse_nested(&known.join(separator), depth + 1).effective);
    }
    let mut command = unwrapped.to_vec();
    // What xargs adds is not on the line.
    if words.first().is_some_and(|word| program(word) == "xargs") {
        command.push(None);
    }
    effective.push(command);
}

/// The command that is left after its leading wrappers and their options.
fn without_wrappers(mut words: &[Option<String>]) -> &[Option<String>] {
    while let Some((first, rest)) = words.split_first()
        && WRAPPERS.contains(&program(first))
    {
        let options = rest
            .iter()
            .take_while(|word| word.as_deref().is_some_and(is_wrapper_option));
        words = &rest[options.count()..];
    }
    words
}

fn is_wrapper_option(word: &str) -> bool {
    word.starts_with(|c: char| "-{".contains(c) || c.is_ascii_digit()) || word.contains('=')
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
    let text = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let operator_end = text.find(|c| !"<>&|".contains(c)).unwrap_or(0);
    let (operator, target) = text.split_at(operator_end);
    let target = target.trim();
    target == "/dev/null"
        || operator.ends_with('&')
            && (target == "-" || target.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The text of a word, unless the shell would expand some of it.
fn literal(node: Node<'_>, source: &str, depth: usize) -> Option<String> {
    let text = &source[node.byte_range()];
    let mut cursor = node.walk();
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
