//! Merges a block of code into a file, one named definition at a time.
//!
//! What the block leaves out stays, since a model gives only what it changed.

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

#[derive(Debug)]
struct Definition {
    name: String,
    qualifier: String,
    /// The names of those around it, each followed by a dot.
    scope: String,
    range: Range<usize>,
    /// From its decorators.
    outer_start: usize,
    is_container: bool,
    is_variable: bool,
    /// It lies in a function.
    is_local: bool,
    /// Python's docstring, or else the empty place for one.
    docstring: Option<Range<usize>>,
}

#[derive(Default)]
struct Outline {
    definitions: Vec<Definition>,
    imports: Vec<Range<usize>>,
    /// Statements at the top that are neither.
    statements: Vec<Range<usize>>,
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
        _ if kind.contains("parameter") => None,
        _ if ["_definition", "_declaration", "_item"]
            .iter()
            .any(|end| kind.ends_with(end)) =>
        {
            Some((field(node, "name")?, false))
        }
        _ => None,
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
    let decorators = &text[parent.start_byte()..node.start_byte()];
    let is_decorated =
        |role: &&str| parent.kind() == "decorated_definition" && decorators.contains(role);
    [".setter", ".deleter"]
        .into_iter()
        .find(is_decorated)
        .unwrap_or_default()
}

fn docstring(node: Node<'_>) -> Option<Range<usize>> {
    let body = node
        .child_by_field_name("body")
        .filter(|_| node.kind() == "function_definition")?;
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
    fn of(language: &Language, text: &str) -> Self {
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
                let known = self.definitions.len();
                let holds_definitions = depth > 0
                    || !node.kind().ends_with("_statement")
                    || node.kind() == "export_statement";
                if holds_definitions {
                    self.read(node, text, scope, is_local, depth + 1);
                }
                let is_prose = node.kind().contains("comment")
                    || text[node.byte_range()].starts_with(['"', '\'']);
                if depth == 0 && IMPORTS.contains(&node.kind()) {
                    self.imports.push(node.byte_range());
                } else if depth == 0 && !is_prose && self.definitions.len() == known {
                    self.statements.push(node.byte_range());
                }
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

    /// The definition that `wanted`, from another text, stands for. A method may come without its class.
    fn counterpart(&self, wanted: &Definition) -> Option<&Definition> {
        let named = self.definitions.iter().filter(|own| {
            own.name == wanted.name
                && own.qualifier == wanted.qualifier
                && own.is_container == wanted.is_container
                && own.is_variable == wanted.is_variable
        });
        let mut exact = named.clone().filter(|own| own.scope == wanted.scope);
        if let Some(first) = exact.next() {
            return Some(first).filter(|_| wanted.is_container || exact.next().is_none());
        }
        let mut elsewhere = named.filter(|_| wanted.scope.is_empty() && !wanted.is_variable);
        elsewhere.next().filter(|_| elsewhere.next().is_none())
    }
}

/// The names of the functions and types that `text` defines.
pub fn names(language: &Language, text: &str) -> Vec<String> {
    let definitions = Outline::of(language, text).definitions.into_iter();
    let named = definitions.filter(|definition| !definition.is_variable && !definition.is_local);
    named.map(|definition| definition.name).collect()
}

fn indent_at(text: &str, offset: usize) -> &str {
    let line = &text[text[..offset].rfind('\n').map_or(0, |at| at + 1)..offset];
    &line[..line.len() - line.trim_start().len()]
}

fn line_end(text: &str, offset: usize) -> usize {
    text[offset..]
        .find('\n')
        .map_or(text.len(), |at| offset + at)
}

/// Code whose first line stood at `from`, for a place where it stands at `to`.
fn reindented(code: &str, from: &str, to: &str, uses_tabs: bool) -> String {
    let mut lines = code.split('\n');
    let mut out = lines.next().unwrap_or_default().to_owned();
    for line in lines {
        out.push('\n');
        let Some(rest) = line.strip_prefix(from).filter(|_| !line.trim().is_empty()) else {
            out += line.trim_end();
            continue;
        };
        let body = rest.trim_start_matches(' ');
        let depth = &rest[..rest.len() - body.len()];
        out += to;
        out += &if uses_tabs {
            depth.replace("    ", "\t")
        } else {
            depth.into()
        };
        out += body;
    }
    out
}

/// The same but for blank lines, comments and the space at the ends of lines.
fn is_same_code(a: &str, b: &str, comment_mark: &str) -> bool {
    let code = |text: &str| -> Vec<String> {
        let lines = text.lines().map(|line| {
            let comment = line
                .find(comment_mark)
                .filter(|at| !line[*at..].contains(['"', '\'']));
            line[..comment.unwrap_or(line.len())].trim_end().to_owned()
        });
        lines.filter(|line| !line.is_empty()).collect()
    };
    code(a) == code(b)
}

struct Merger<'a> {
    file: &'a str,
    block: &'a str,
    uses_tabs: bool,
    comment_mark: &'a str,
    changes: Vec<(Range<usize>, String)>,
}

impl Merger<'_> {
    fn code_for(&self, range: Range<usize>, place: usize) -> String {
        let from = indent_at(self.block, range.start);
        reindented(
            &self.block[range],
            from,
            indent_at(self.file, place),
            self.uses_tabs,
        )
    }

    fn replace(&mut self, old: &Definition, new: &Definition) {
        let has_decorators = new.outer_start < new.range.start;
        let start = if has_decorators {
            old.outer_start
        } else {
            old.range.start
        };
        let mut code = self.code_for(new.outer_start..new.range.end, start);
        // A model that leaves the docstring out is saving words, not asking to delete it.
        if let (Some(kept), Some(place)) = (&old.docstring, &new.docstring)
            && place.is_empty()
            && !kept.is_empty()
        {
            let first_line =
                self.code_for(new.outer_start..line_end(self.block, place.start), start);
            let last_line = first_line.rsplit('\n').next().unwrap_or_default();
            let head = first_line.len() - last_line.trim_start().len();
            if code.is_char_boundary(head) {
                let indent = indent_at(&first_line, head);
                code.insert_str(head, &format!("{}\n{indent}", &self.file[kept.clone()]));
            }
        }
        if !is_same_code(&self.file[start..old.range.end], &code, self.comment_mark) {
            self.changes.push((start..old.range.end, code));
        }
    }

    /// Puts `new` on lines of its own, before or after `neighbour`.
    fn insert(&mut self, new: &Definition, neighbour: &Definition, is_before: bool) {
        let indent = indent_at(self.file, neighbour.outer_start);
        let code = self.code_for(new.outer_start..new.range.end, neighbour.outer_start);
        let gap = if indent.is_empty() && self.file.contains("\n\n\n") {
            "\n\n\n"
        } else {
            "\n\n"
        };
        let (at, text) = if is_before {
            let line_start = self.file[..neighbour.outer_start]
                .rfind('\n')
                .map_or(0, |at| at + 1);
            (line_start, format!("{indent}{code}{gap}"))
        } else {
            (
                line_end(self.file, neighbour.range.end),
                format!("{gap}{indent}{code}"),
            )
        };
        self.changes.push((at..at, text));
    }

    fn add_imports(&mut self, old: &Outline, new: &Outline, is_used: impl Fn(&str) -> bool) {
        let after_imports = old
            .imports
            .last()
            .map(|last| (line_end(self.file, last.end) + 1).min(self.file.len()));
        let first_code = old
            .definitions
            .iter()
            .map(|definition| definition.outer_start);
        let first_code = first_code
            .chain(old.statements.iter().map(|range| range.start))
            .min();
        let first_line = first_code
            .and_then(|at| self.file[..at].rfind('\n'))
            .map_or(0, |at| at + 1);
        let at = after_imports.unwrap_or(first_line);
        for import in new.imports.iter().map(|range| &self.block[range.clone()]) {
            let names = import.rsplit("import ").next().unwrap_or(import);
            let mut names = names.split(|c: char| !c.is_alphanumeric() && c != '_');
            if !self.file.contains(import) && names.any(|name| !name.is_empty() && is_used(name)) {
                self.changes.push((at..at, format!("{import}\n")));
            }
        }
    }

    fn finish(mut self) -> String {
        self.changes
            .sort_by_key(|(range, _)| (range.start, range.end));
        let mut merged = String::new();
        let mut done = 0;
        for (range, code) in self.changes {
            if range.start >= done {
                merged.extend([&self.file[done..range.start], &code]);
                done = range.end;
            }
        }
        merged + &self.file[done..]
    }
}

fn has_word(text: &str, word: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .any(|each| each == word)
}

/// `file` with the definitions of `block`. `None` if the block has none that belong there.
///
/// A new definition is added if `is_asked_for` its name, or if a changed one uses it. Any other is
/// taken for an example or a test.
pub fn merge(
    path: &str,
    file: &str,
    block: &str,
    is_asked_for: impl Fn(&str) -> bool,
) -> Option<String> {
    let language = &syntax::language(path)?;
    let has_hash_comments = [".py", ".pyi", ".sh", ".bash"]
        .iter()
        .any(|end| path.ends_with(end));
    let old = Outline::of(language, file);
    let new = Outline::of(language, block);
    let leaves = || {
        new.definitions
            .iter()
            .filter(|new| !new.is_local && !new.is_container)
    };
    let pairs: Vec<_> = leaves()
        .filter_map(|new| Some((old.counterpart(new)?, new)))
        .collect();
    // Overloads cannot be told apart, and one must not take another's place.
    let mut replaced = std::collections::HashSet::new();
    if !pairs
        .iter()
        .all(|(old, _)| old.is_variable || replaced.insert(old.range.start))
    {
        return None;
    }
    if is_whole_script(file, &old, block, &new) {
        return Some(block.into());
    }
    let mut merger = Merger {
        file,
        block,
        uses_tabs: file.contains("\n\t") && !file.contains("\n    "),
        comment_mark: if has_hash_comments { "# " } else { "// " },
        changes: Vec::new(),
    };
    for (old, new) in &pairs {
        merger.replace(old, new);
    }
    let mut written: String = merger
        .changes
        .iter()
        .map(|(_, code)| format!("{code}\n"))
        .collect();
    for added in new
        .definitions
        .iter()
        .filter(|new| !new.is_local && old.counterpart(new).is_none())
    {
        let is_ambiguous = old.definitions.iter().any(|own| {
            own.name == added.name
                && own.qualifier == added.qualifier
                && !own.is_local
                && added.scope.is_empty()
        });
        let is_wanted =
            has_word(&written, &added.name) || !added.is_variable && is_asked_for(&added.name);
        let siblings = || {
            old.definitions
                .iter()
                .filter(|own| own.scope == added.scope)
        };
        // A value must exist before the code that reads it runs.
        let neighbour = if added.is_variable {
            siblings().next()
        } else {
            siblings().next_back()
        };
        if let Some(neighbour) = neighbour.filter(|_| is_wanted && !is_ambiguous) {
            merger.insert(added, neighbour, added.is_variable);
            written += &block[added.range.clone()];
        }
    }
    if pairs.is_empty() && merger.changes.is_empty() {
        return None;
    }
    // An import may be the whole of a fix.
    let given = || pairs.iter().map(|(_, new)| &block[new.range.clone()]);
    let is_defined = |name: &str| old.definitions.iter().any(|own| own.name == name);
    merger.add_imports(&old, &new, |name| {
        !is_defined(name) && (has_word(&written, name) || given().any(|code| has_word(code, name)))
    });
    Some(merger.finish())
}

/// Whether the block is all of a file that does its work at the top, where nothing has a name.
fn is_whole_script(file: &str, old: &Outline, block: &str, new: &Outline) -> bool {
    let lines = |text: &'_ str, outline: &Outline| -> Vec<String> {
        let statements = outline
            .statements
            .iter()
            .flat_map(|range| text[range.clone()].lines());
        statements.map(|line| line.trim().to_owned()).collect()
    };
    let before = lines(file, old);
    let after = lines(block, new);
    let has_all = old
        .definitions
        .iter()
        .all(|own| own.is_local || new.counterpart(own).is_some());
    // Statements that are all new are an example of use, and so are any beyond the old ones.
    let kept = before.iter().filter(|line| after.contains(line)).count();
    has_all
        && kept * 2 >= before.len()
        && kept < before.len()
        && after.len() >= before.len()
        && old.imports.len() <= new.imports.len()
        && !old.definitions.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "import os\n\nRATE = 1\n\n\nclass A:\n    @cached\n    def f(self):\n        \"\"\"说明\"\"\"\n        return 1\n\n    def g(self):\n        return 2\n";

    fn merged(path: &str, file: &str, block: &str) -> Option<String> {
        merge(path, file, block, |_| false)
    }

    #[test]
    fn a_method_alone_replaces_its_own_and_keeps_decorator_and_docstring() {
        let expected = FILE.replace("return 1", "return 3");
        assert_eq!(
            merged("a.py", FILE, "def f(self):\n    return 3\n"),
            Some(expected)
        );
    }

    #[test]
    fn members_that_a_class_leaves_out_stay() {
        let block = "class A:\n    def g(self):\n        return 4\n";
        assert_eq!(
            merged("a.py", FILE, block),
            Some(FILE.replace("return 2", "return 4"))
        );
    }

    #[test]
    fn what_the_change_uses_is_added_and_examples_are_not() {
        let block = "import math\nimport unittest\ndef h():\n    return math.pi\ndef g(self):\n    return h()\ndef test_g():\n    pass\nprint(g(0))\n";
        let expected = FILE
            .replace("os\n", "os\nimport math\n")
            .replace("return 2", "return h()");
        assert_eq!(
            merged("a.py", FILE, block),
            Some(expected + "\n\ndef h():\n    return math.pi\n")
        );
    }

    #[test]
    fn code_that_differs_only_in_comments_changes_nothing() {
        let block = "def g(self):\n    # The bug is here.\n    return 2  # wrong\n";
        assert_eq!(merged("a.py", FILE, block).as_deref(), Some(FILE));
    }

    #[test]
    fn an_example_of_use_does_not_replace_the_file_s_own_statements() {
        let file = "function f() {\n  return 1;\n}\nmodule.exports = { f };\n";
        let block = "function f() {\n  return 2;\n}\nconsole.log(f());\n";
        assert_eq!(merged("a.js", file, block), Some(file.replace('1', "2")));
    }

    #[test]
    fn floor_division_is_no_comment() {
        let fixed = "def f(n):\n    return n // 2\n";
        assert_eq!(
            merged("a.py", &fixed.replace('2', "3"), fixed).as_deref(),
            Some(fixed)
        );
    }

    #[test]
    fn another_type_s_method_of_the_same_name_is_left_alone() {
        let file = "package a\n\nfunc (a A) Close() {}\n";
        assert_eq!(
            merged("a.go", file, "func (b *B) Close() { b.x() }\n"),
            None
        );
    }

    #[test]
    fn other_languages_are_merged_by_name_too() {
        for (path, file, block) in [
            (
                "a.rs",
                "struct A;\nimpl A {\n    /// F.\n    fn f() -> u8 {\n        1\n    }\n}\n",
                "fn f() -> u8 {\n    2\n}\n",
            ),
            (
                "a.js",
                "const a = 0;\nexport function f() {\n  return 1;\n}\n",
                "function f() {\n  return 2;\n}\n",
            ),
            (
                "a.go",
                "package a\n\nfunc F() int {\n\treturn 1\n}\n",
                "func F() int {\n    return 2\n}\n",
            ),
        ] {
            assert_eq!(
                merged(path, file, block),
                Some(file.replace('1', "2")),
                "{path}"
            );
        }
    }

    #[test]
    fn no_block_removes_a_definition_that_it_does_not_name() {
        let block = "import re\nN = 2\nclass A:\n    def f(self):\n        汉 = re.x(N)\n        return 汉\n";
        for block in troupe_mangle::mangled(&[block], 1500).filter(|block| !block.contains('g')) {
            assert!(
                merged("a.py", FILE, &block).is_none_or(|text| text.contains("def g(self)")),
                "{block:?}"
            );
        }
    }
}
