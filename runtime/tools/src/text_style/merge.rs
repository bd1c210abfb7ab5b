//! Merges a block of code into a file, one named definition at a time.
//!
//! What the block leaves out stays, since a model gives only what it changed.

use super::outline::{Definition, Outline};
use crate::files::syntax;
use std::{collections::HashSet, ops::Range};

fn indent_at(text: &str, offset: usize) -> &str {
    let line = &text[line_start(text, offset)..offset];
    &line[..line.len() - line.trim_start().len()]
}

fn line_start(text: &str, offset: usize) -> usize {
    text[..offset].rfind('\n').map_or(0, |at| at + 1)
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
        if line.trim().is_empty() {
            continue;
        }
        let Some(rest) = line.strip_prefix(from) else {
            out += line.trim_end();
            continue;
        };
        let body = rest.trim_start_matches(' ');
        let depth = &rest[..rest.len() - body.len()];
        out += to;
        if uses_tabs {
            out += &depth.replace("    ", "\t");
        } else {
            out += depth;
        }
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

/// Gathers the changes that a block makes to a file.
struct Merger<'a> {
    file: &'a str,
    block: &'a str,
    uses_tabs: bool,
    comment_mark: &'a str,
    changes: Vec<(Range<usize>, String)>,
}

impl Merger<'_> {
    /// A range of the block, indented for the offset `place` of the file.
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
        if is_before {
            let at = line_start(self.file, neighbour.outer_start);
            self.changes.push((at..at, format!("{indent}{code}{gap}")));
        } else {
            let at = line_end(self.file, neighbour.range.end);
            self.changes.push((at..at, format!("{gap}{indent}{code}")));
        }
    }

    /// Adds the definitions that the file lacks, if they are asked for or used by what has changed.
    /// Gives all the code that is written so far.
    fn add_definitions(
        &mut self,
        old: &Outline,
        new: &Outline,
        is_asked_for: impl Fn(&str) -> bool,
    ) -> String {
        let mut written = String::new();
        for (_, code) in &self.changes {
            written.extend([code.as_str(), "\n"]);
        }
        for added in &new.definitions {
            if added.is_local || old.counterpart(added).is_some() {
                continue;
            }
            let is_ambiguous = added.scope.is_empty()
                && old.definitions.iter().any(|own| {
                    own.name == added.name && own.qualifier == added.qualifier && !own.is_local
                });
            let is_wanted =
                has_word(&written, &added.name) || !added.is_variable && is_asked_for(&added.name);
            if is_ambiguous || !is_wanted {
                continue;
            }
            let mut siblings = old
                .definitions
                .iter()
                .filter(|own| own.scope == added.scope);
            // A value must exist before the code that reads it runs.
            let neighbour = if added.is_variable {
                siblings.next()
            } else {
                siblings.next_back()
            };
            if let Some(neighbour) = neighbour {
                self.insert(added, neighbour, added.is_variable);
                written += &self.block[added.range.clone()];
            }
        }
        written
    }

    /// Adds each of the block's imports that the file lacks, if one of its names `is_used`.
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
        let first_line = first_code.map_or(0, |at| line_start(self.file, at));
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
    let pairs: Vec<_> = new
        .definitions
        .iter()
        .filter(|new| !new.is_local && !new.is_container)
        .filter_map(|new| Some((old.counterpart(new)?, new)))
        .collect();
    // Overloads cannot be told apart, and one must not take another's place.
    let mut replaced = HashSet::new();
    let has_overloads = pairs
        .iter()
        .any(|(old, _)| !old.is_variable && !replaced.insert(old.range.start));
    if has_overloads {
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
    let written = merger.add_definitions(&old, &new, is_asked_for);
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
