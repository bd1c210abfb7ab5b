//! The `@path` imports of a CLAUDE.md or a GEMINI.md.

/// What may follow a path in a sentence.
const PUNCTUATION: &[char] = &['.', ',', ';', ':', ')', '!', '?', '*', '"', '\''];
const CHINESE_PUNCTUATION: &[char] = &['，', '。', '；', '：', '、', '（', '）'];

/// The paths that a text imports, as they are written. Code holds none.
pub fn imports(text: &str) -> Vec<String> {
    let mut paths = Vec::new();
    let mut is_in_block = false;
    for line in text.lines() {
        let start = line.trim_start();
        if start.starts_with("```") || start.starts_with("~~~") {
            is_in_block = !is_in_block;
        } else if !is_in_block {
            paths.extend(line.split('`').step_by(2).flat_map(in_prose));
        }
    }
    paths
}

fn in_prose(prose: &str) -> Vec<String> {
    // An escaped space is a part of its path.
    let prose = prose.replace("\\ ", "\0");
    let mut paths = Vec::new();
    for (at, _) in prose.match_indices('@') {
        // An address, or a package with its version.
        if prose[..at].ends_with(|c: char| c.is_ascii_alphanumeric() || "/\\_-.".contains(c)) {
            continue;
        }
        let word = prose[at + 1..]
            .split(|c: char| c.is_whitespace() || CHINESE_PUNCTUATION.contains(&c))
            .next();
        let path = word.unwrap_or_default().trim_end_matches(PUNCTUATION);
        if !path.is_empty() {
            paths.push(path.replace('\0', " "));
        }
    }
    paths
}

/// Whether a word after `@` that leads nowhere was meant as a file, and not as a person or a package.
pub fn looks_like_file(path: &str) -> bool {
    let lowercase = path.to_lowercase();
    ["./", "../", "~/", "/"]
        .iter()
        .any(|start| path.starts_with(start))
        || [".md", ".txt", ".json", ".toml"]
            .iter()
            .any(|ending| lowercase.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "See @README, and (@docs/a.md).\n详见@文档/规范.md。\n- **@my\\ notes.md**\n\
        me@example.org `@code` react@18\n```\n@block.md\n```\n@~/own.md";

    #[test]
    fn imports_are_found_in_prose_and_not_in_code_or_addresses() {
        assert_eq!(
            imports(TEXT),
            [
                "README",
                "docs/a.md",
                "文档/规范.md",
                "my notes.md",
                "~/own.md"
            ]
        );
    }

    #[test]
    fn a_very_long_line_gives_all_its_imports() {
        assert_eq!(imports(&"@a\\ b ".repeat(100_000)), vec!["a b"; 100_000]);
    }

    #[test]
    fn no_import_is_empty_or_spans_lines() {
        for text in troupe_mangle::mangled(&[TEXT], 2000) {
            assert!(
                imports(&text)
                    .iter()
                    .all(|path| !path.is_empty() && !path.contains('\n'))
            );
        }
    }
}
