//! The code blocks of a reply, each with the file that it is said to be for.

use super::only;

/// What a block is meant as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BlockKind {
    Command,
    Diff,
    Code,
}

/// One fenced block of a reply.
#[derive(Debug, PartialEq)]
pub struct CodeBlock {
    pub kind: BlockKind,
    pub path: Option<String>,
    /// Each line ends with a newline.
    pub text: String,
}

const SHELLS: &[&str] = &["sh", "bash", "shell", "zsh", "console", "terminal"];
const DECORATION: &[char] = &[
    '*', '`', '#', ':', '：', '"', '\'', '/', '-', '<', '>', '!', ' ', '\t',
];

/// The blocks of a reply. One that is never closed may have been cut short, and is left out.
pub fn blocks(reply: &str) -> Vec<CodeBlock> {
    let mut blocks = Vec::new();
    let mut lines = reply.lines();
    let mut above = "";
    while let Some(line) = lines.next() {
        let opening = line.trim_start_matches(' ');
        let info = opening.trim_start_matches('`');
        let fence = &opening[..opening.len() - info.len()];
        if fence.len() < 3 || info.contains('`') {
            if !line.trim().is_empty() {
                above = line;
            }
            continue;
        }
        // A block in a list is indented as a whole.
        let indent = &line[..line.len() - opening.len()];
        let Some(text) = body(&mut lines, fence, indent) else {
            break;
        };
        blocks.push(block(info.trim(), above, text));
        above = "";
    }
    blocks
}

/// The lines up to the closing fence, without `indent`. `None` if there is no such fence.
fn body<'a>(
    lines: &mut impl Iterator<Item = &'a str>,
    fence: &str,
    indent: &str,
) -> Option<String> {
    let mut text = String::new();
    // A Markdown file may hold blocks of its own.
    let mut depth = 0;
    loop {
        let line = lines.next()?;
        let line = line.strip_prefix(indent).unwrap_or(line);
        if !line.starts_with("    ") {
            match line.trim().strip_prefix(fence) {
                Some("") if depth == 0 => return Some(text),
                Some("") => depth -= 1,
                Some(_) => depth += 1,
                None => {}
            }
        }
        text.extend([line, "\n"]);
    }
}

/// Works out a block's kind and path from its fence's `info`, the line `above` it and its own first line.
fn block(info: &str, above: &str, mut text: String) -> CodeBlock {
    let mut words = info
        .split([' ', ':', '='])
        .map(|word| word.trim_matches(['"', '\'']));
    let language = words.clone().next().unwrap_or_default().to_lowercase();
    let is_shell = SHELLS.contains(&language.as_str());
    let mut path = words.find(|word| is_path(word)).map(str::to_owned);
    let (first_line, rest) = text.split_once('\n').unwrap_or_default();
    if is_comment(first_line)
        && let Some(named) = label(first_line)
    {
        path = Some(named.into());
        text = rest.into();
    }
    path = path.or_else(|| Some(label(above)?.into()));
    if !is_shell || text.starts_with("#!") {
        path = path.or_else(|| Some(introduced(above)?.into()));
    }
    let is_script = path.as_ref().is_some_and(|path| path.ends_with(".sh"));
    let kind = if is_shell && !is_script {
        BlockKind::Command
    } else if ["diff", "patch"].contains(&language.as_str()) {
        BlockKind::Diff
    } else {
        BlockKind::Code
    };
    CodeBlock { kind, path, text }
}

/// Whether a line is a comment, which a shebang and a diff's header are not.
fn is_comment(line: &str) -> bool {
    let marks = ["#", "//", "--", "<!--", "/*"];
    marks.iter().any(|mark| line.starts_with(mark))
        && !line.starts_with("#!")
        && !line.starts_with("---")
}

/// Whether a word has the shape of a file's name with an extension.
pub fn is_path(word: &str) -> bool {
    let Some((stem, extension)) = word.rsplit_once('.') else {
        return false;
    };
    let fits = |c: char| c.is_alphanumeric() || "_-./".contains(c);
    let is_extension = extension.len() <= 5
        && extension.starts_with(|c: char| c.is_ascii_alphabetic())
        && extension.chars().all(|c| c.is_ascii_alphanumeric());
    is_extension && !stem.is_empty() && stem.chars().all(fits)
}

/// The path of a line that holds nothing else, such as `**a.py**` or `# File: a.py`.
fn label(line: &str) -> Option<&str> {
    let bare = line.trim_matches(DECORATION);
    let (title, rest) = bare.split_once([':', '：']).unwrap_or(("file", bare));
    let is_title = ["file", "filename", "path", "文件"]
        .contains(&title.trim_matches(DECORATION).to_lowercase().as_str());
    let path = rest.trim_matches(DECORATION);
    // The slash of an absolute path is no decoration.
    let is_absolute = line.contains(&format!("/{path}")) && !line.contains(&format!("//{path}"));
    (is_title && is_path(path) && !is_absolute).then_some(path)
}

/// The only path in a sentence that leads into a block, as in ``Here is the new `a.py`:``.
fn introduced(line: &str) -> Option<&str> {
    if !line.trim_end_matches(['*', ' ']).ends_with([':', '：']) {
        return None;
    }
    let quoted = line.split('`').skip(1).step_by(2);
    only(quoted.filter(|word| is_path(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LABELLED: &[&str] = &[
        "src/价.py\n```python\nx = 1\n```",
        "**File: `src/价.py`**\n\n```\nx = 1\n```",
        "Here is the new `src/价.py`:\n```python\nx = 1\n```",
        "```python src/价.py\nx = 1\n```",
        "1. Do this:\n   ```python\n   # src/价.py\n   x = 1\n   ```",
    ];

    #[test]
    fn a_path_may_stand_above_on_or_inside_the_fence() {
        for reply in LABELLED {
            let expected = CodeBlock {
                kind: BlockKind::Code,
                path: Some("src/价.py".into()),
                text: "x = 1\n".into(),
            };
            assert_eq!(blocks(reply), [expected], "{reply}");
        }
    }

    #[test]
    fn a_block_that_is_never_closed_is_left_out() {
        assert_eq!(blocks("```sh\nrm -r bu"), []);
    }

    #[test]
    fn any_block_holds_only_lines_of_the_reply() {
        for reply in troupe_mangle::mangled(LABELLED, 3000) {
            for block in blocks(&reply) {
                assert!(
                    block.text.lines().all(|line| reply.contains(line)),
                    "{reply:?}"
                );
            }
        }
    }
}
