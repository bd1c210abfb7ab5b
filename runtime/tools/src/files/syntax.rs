//! Finds a syntax error that a change has brought into a file.

use std::{
    ops::ControlFlow,
    path::Path,
    time::{Duration, Instant},
};
use tree_sitter::{Language, Node, ParseOptions, Parser, Tree};
use troupe_core::text;
use troupe_task::OrTrace;

/// A larger file was generated, and is not checked.
const MAX_BYTES: usize = 500_000;
const MAX_TIME: Duration = Duration::from_secs(1);
/// Python's tree is dropped by recursion, and may be as deep as the file is long.
const PYTHON_STACK_BYTES: usize = 256 << 20;

#[derive(Debug, PartialEq)]
struct SyntaxError {
    line: usize,
    message: String,
}

fn extension(path: &str) -> &str {
    let extension = Path::new(path)
        .extension()
        .and_then(|extension| extension.to_str());
    extension.unwrap_or_default()
}

/// The grammar for a file, by its extension.
pub(crate) fn language(path: &str) -> Option<Language> {
    let language = match extension(path) {
        "py" | "pyi" => tree_sitter_python::LANGUAGE,
        "rs" => tree_sitter_rust::LANGUAGE,
        "go" => tree_sitter_go::LANGUAGE,
        "java" => tree_sitter_java::LANGUAGE,
        "js" | "mjs" | "cjs" | "jsx" => tree_sitter_javascript::LANGUAGE,
        "ts" | "mts" | "cts" => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
        "tsx" => tree_sitter_typescript::LANGUAGE_TSX,
        "sh" | "bash" => tree_sitter_bash::LANGUAGE,
        _ => return None,
    };
    Some(language.into())
}

/// The syntax tree of a text. `None` for one that is too large or too slow.
pub(crate) fn parse(language: &Language, text: &str) -> Option<Tree> {
    if text.len() > MAX_BYTES {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(language).ok()?;
    let began = Instant::now();
    let mut in_time = |_: &_| {
        if began.elapsed() < MAX_TIME {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    };
    let mut read = |at: usize, _| text.as_bytes().get(at..).unwrap_or_default();
    let options = ParseOptions::new().progress_callback(&mut in_time);
    parser.parse_with_options(&mut read, None, Some(options))
}

/// Words for the model, if `after` has an error and `before` had none.
///
/// A file that did not parse before may only be in a dialect that the grammar lacks.
pub(crate) fn new_error(path: &str, before: &str, after: &str) -> Option<String> {
    let SyntaxError { line, message } = first_error(path, after)?;
    if !before.trim().is_empty() && first_error(path, before).is_some() {
        return None;
    }
    Some(format!(
        "This leaves a syntax error at line {line} of {path}: {message}"
    ))
}

fn line_at(text: &str, offset: usize) -> usize {
    text::head(text, offset).matches('\n').count() + 1
}

fn first_error(path: &str, text: &str) -> Option<SyntaxError> {
    if text.len() > MAX_BYTES || text.trim().is_empty() {
        return None;
    }
    match extension(path) {
        // The grammar takes wrong indentation, which is the commonest error of all.
        "py" | "pyi" => python_error(text),
        "json" => {
            let error =
                serde_json_lenient::from_str_lenient::<serde_json_lenient::Value>(text).err()?;
            let message = error.to_string();
            let message = message.split(" at line ").next().unwrap_or_default().into();
            let line = error.line();
            Some(SyntaxError { line, message })
        }
        "toml" => {
            let error = text.parse::<toml::Table>().err()?;
            Some(SyntaxError {
                line: line_at(text, error.span().map_or(0, |span| span.start)),
                message: text::one_line(error.message(), 200),
            })
        }
        _ => grammar_error(parse(&language(path)?, text)?.root_node()),
    }
}

fn python_error(text: &str) -> Option<SyntaxError> {
    let check = || {
        let error = ruff_python_parser::parse_module(text).err()?;
        Some(SyntaxError {
            line: line_at(text, error.location.start().into()),
            message: text::one_line(&error.error.to_string(), 200),
        })
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PYTHON_STACK_BYTES);
        let parser = thread
            .spawn_scoped(scope, check)
            .or_trace("starting the Python parser")?;
        parser.join().ok()?
    })
}

fn grammar_error(root: Node<'_>) -> Option<SyntaxError> {
    if !root.has_error() {
        return None;
    }
    let mut node = root;
    while let Some(child) = node.children(&mut node.walk()).find(Node::has_error) {
        node = child;
    }
    let message = if node.is_missing() {
        format!("`{}` is missing", node.kind())
    } else {
        "the code from there on does not parse".into()
    };
    let line = node.start_position().row + 1;
    Some(SyntaxError { line, message })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_s_error_is_placed() {
        for (path, good, bad) in [
            ("a.py", "def f():\n    pass\n", "def f():\npass\n"),
            (
                "a.rs",
                "fn f() {\n    g(1);\n}\n",
                "fn f() {\n    g(1;\n}\n",
            ),
            (
                "a.ts",
                "let a = 1;\nlet b: X = f(2);\n",
                "let a = 1;\nlet b: X = f(2;\n",
            ),
            ("a.json", "{\n\"a\": 1, // 注\n}", "{\n\"a\" 1}"),
            ("a.toml", "a = 1\nb = 2\n", "a = 1\nb = \n"),
        ] {
            assert_eq!(new_error(path, "", good), None, "{path}");
            let said = new_error(path, good, bad).unwrap();
            assert!(said.contains("line 2 "), "{said}");
        }
    }

    #[test]
    fn an_error_that_was_there_before_is_not_blamed_on_the_change() {
        assert_eq!(new_error("a.py", "print 1\n", "print 2\n"), None);
    }

    #[test]
    fn deep_nesting_does_not_overflow_the_stack() {
        let chain = "a+".repeat(200_000) + "a";
        assert_eq!(new_error("a.py", "", &chain), None);
        assert!(new_error("a.py", "", &"(".repeat(20_000)).is_some());
    }
}
