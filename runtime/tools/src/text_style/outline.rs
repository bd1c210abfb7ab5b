//! What a source text defines and imports, and where.

use super::only;
use crate::files::syntax;
use std::ops::Range;
use tree_sitter::{Language, Node};

/// Deeper definitions are not looked for, which bounds the recursion.
const MAX_DEPTH: usize = 12;
/// Their members are merged one by one.
const CONTAINERS: &[&str] = &[
    "class_definition",
    "class_declaration",
    "impl_item",
    "mod_item",
];
const IMPORTS: &[&str] = &[
    "import_statement",
    "import_from_statement",
    "use_declaration",
    "import_declaration",
];

/// A named function, type or variable in a text.
#[derive(Debug)]
pub struct Definition {
    pub name: String,
    /// What tells it from others of its name. See [`qualifier`].
    pub qualifier: String,
    /// The names of those around it, each followed by a dot.
    pub scope: String,
    pub range: Range<usize>,
    /// Where it starts with its decorators.
    pub outer_start: usize,
    pub is_container: bool,
    pub is_variable: bool,
    /// It lies in a function.
    pub is_local: bool,
    /// Python's docstring, or else the empty place for one.
    pub docstring: Option<Range<usize>>,
}

/// The parts of a text. It is empty for one that is too large or too slow to parse.
#[derive(Default)]
pub struct Outline {
    pub definitions: Vec<Definition>,
    pub imports: Vec<Range<usize>>,
    /// Statements at the top that are neither.
    pub statements: Vec<Range<usize>>,
}

/// The name that a node defines, and whether it is that of a variable.
fn defined<'a>(node: Node<'_>, text: &'a str) -> Option<(&'a str, bool)> {
    let kind = node.kind();
    let field = |node: Node<'_>, name: &str| text.get(node.child_by_field_name(name)?.byte_range());
    match kind {
        "impl_item" => Some((field(node, "type")?, false)),
        "expression_statement" => {
            let assignment = node
                .named_child(0)
                .filter(|child| child.kind() == "assignment")?;
            Some((field(assignment, "left")?, true))
        }
        "lexical_declaration" | "variable_declaration" => {
            let declarator = node.named_child(0)?;
            let value = declarator.child_by_field_name("value");
            let is_function = value.is_some_and(|value| value.kind().contains("function"));
            Some((field(declarator, "name")?, !is_function))
        }
        "type_declaration" => Some((field(node.named_child(0)?, "name")?, false)),
        _ => {
            let endings = ["_definition", "_declaration", "_item"];
            if kind.contains("parameter") || !endings.iter().any(|end| kind.ends_with(end)) {
                return None;
            }
            Some((field(node, "name")?, false))
        }
    }
}

/// What tells a definition from others of its name: a receiver, a trait, or being a setter.
fn qualifier<'a>(node: Node<'_>, parent: Node<'_>, text: &'a str) -> &'a str {
    let receiver = node
        .child_by_field_name("receiver")
        .and_then(|list| list.named_child(0));
    let owner = receiver.and_then(|receiver| receiver.child_by_field_name("type"));
    if let Some(owner) = owner.or(node.child_by_field_name("trait")) {
        return text[owner.byte_range()]
            .rsplit([':', '*'])
            .next()
            .unwrap_or_default();
    }
    if parent.kind() != "decorated_definition" {
        return "";
    }
    let decorators = &text[parent.start_byte()..node.start_byte()];
    [".setter", ".deleter"]
        .into_iter()
        .find(|role| decorators.contains(role))
        .unwrap_or_default()
}

fn docstring(node: Node<'_>) -> Option<Range<usize>> {
    if node.kind() != "function_definition" {
        return None;
    }
    let body = node.child_by_field_name("body")?;
    let first = body
        .named_child(0)
        .filter(|first| first.start_position().row > node.start_position().row)?;
    let is_string = first
        .named_child(0)
        .is_some_and(|child| child.kind() == "string");
    if first.kind() == "expression_statement" && is_string {
        return Some(first.byte_range());
    }
    Some(first.start_byte()..first.start_byte())
}

impl Outline {
    pub fn of(language: &Language, text: &str) -> Self {
        let mut outline = Self::default();
        if let Some(tree) = syntax::parse(language, text) {
            outline.read(tree.root_node(), text, "", false, 0);
        }
        outline
    }

    fn read(&mut self, parent: Node<'_>, text: &str, scope: &str, is_local: bool, depth: usize) {
        if depth > MAX_DEPTH {
            return;
        }
        for node in parent.named_children(&mut parent.walk()) {
            let Some((name, is_variable)) = defined(node, text) else {
                self.read_unnamed(node, text, scope, is_local, depth);
                continue;
            };
            if is_variable && is_local {
                continue;
            }
            let is_container = CONTAINERS.contains(&node.kind());
            let outer = if parent.kind() == "decorated_definition" {
                parent
            } else {
                node
            };
            let qualifier = qualifier(node, parent, text);
            self.definitions.push(Definition {
                name: name.into(),
                qualifier: qualifier.into(),
                scope: scope.into(),
                range: node.byte_range(),
                outer_start: outer.start_byte(),
                is_container,
                is_variable,
                is_local,
                docstring: docstring(node),
            });
            self.read(
                node,
                text,
                &format!("{scope}{name}{qualifier}."),
                is_local || !is_container,
                depth + 1,
            );
        }
    }

    /// Reads a node that defines no name: an import, a statement, or something around definitions.
    fn read_unnamed(
        &mut self,
        node: Node<'_>,
        text: &str,
        scope: &str,
        is_local: bool,
        depth: usize,
    ) {
        if depth > 0 {
            self.read(node, text, scope, is_local, depth + 1);
            return;
        }
        let kind = node.kind();
        let known = self.definitions.len();
        if !kind.ends_with("_statement") || kind == "export_statement" {
            self.read(node, text, scope, is_local, depth + 1);
        }
        let is_prose = kind.contains("comment") || text[node.byte_range()].starts_with(['"', '\'']);
        if IMPORTS.contains(&kind) {
            self.imports.push(node.byte_range());
        } else if !is_prose && self.definitions.len() == known {
            self.statements.push(node.byte_range());
        }
    }

    /// The definition that `wanted`, from another text, stands for. A method may come without its class.
    pub fn counterpart(&self, wanted: &Definition) -> Option<&Definition> {
        let named = self.definitions.iter().filter(|own| {
            own.name == wanted.name
                && own.qualifier == wanted.qualifier
                && own.is_container == wanted.is_container
                && own.is_variable == wanted.is_variable
        });
        let mut exact = named.clone().filter(|own| own.scope == wanted.scope);
        if let Some(first) = exact.next() {
            let is_unambiguous = wanted.is_container || exact.next().is_none();
            return is_unambiguous.then_some(first);
        }
        if !wanted.scope.is_empty() || wanted.is_variable {
            return None;
        }
        only(named)
    }
}

/// The names of the functions and types that `text` defines.
pub fn names(language: &Language, text: &str) -> Vec<String> {
    let definitions = Outline::of(language, text).definitions.into_iter();
    let named = definitions.filter(|definition| !definition.is_variable && !definition.is_local);
    named.map(|definition| definition.name).collect()
}
