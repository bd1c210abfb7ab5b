//! The fields at the top of a skill, a command or an agent. Many real ones are not valid YAML, such as `description: Use when: …`, so a
//! strict parser would lose them.

use std::collections::BTreeMap;

const QUOTES: [char; 6] = ['"', '\'', '“', '”', '‘', '’'];
const CODE_OPENING: &str = "\u{1b}[";

/// The fields between the `---` lines, and what follows. A value may be quoted, or go on in indented lines.
pub fn front_matter(document: &str) -> (BTreeMap<String, String>, &str) {
    match split(document) {
        Some((head, body)) => (read_fields(&without_colours(head)), body),
        None => (BTreeMap::new(), document),
    }
}

/// The text between the `---` lines, and the text after them.
fn split(document: &str) -> Option<(&str, &str)> {
    let opened = document.trim_start().strip_prefix("---")?;
    let (rest_of_line, rest) = opened.split_once('\n')?;
    if !rest_of_line.trim().is_empty() {
        return None;
    }
    let (head, closed) = rest.split_once("\n---")?;
    let body = closed.split_once('\n').map_or("", |(_, body)| body);
    Some((head, body))
}

/// `text` without the codes that colour it on a terminal, which a tool's saved output may hold.
fn without_colours(text: &str) -> String {
    let mut pieces = text.split(CODE_OPENING);
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        // grep follows each colour with `K`, which clears the rest of the line.
        plain.push_str(rest.strip_prefix(['m', 'K']).unwrap_or(piece));
    }
    plain
}

fn read_fields(head: &str) -> BTreeMap<String, String> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let lines = head
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    let top_indent = lines.clone().map(indent).min();
    let mut fields: Vec<(String, String)> = Vec::new();
    for line in lines {
        if Some(indent(line)) == top_indent
            && !line.trim_start().starts_with("- ")
            && let Some((key, value)) = line.split_once([':', '：'])
        {
            let key = key.trim().trim_matches(QUOTES).to_lowercase();
            fields.push((key, opening(value).into()));
        } else if let Some((_, value)) = fields.last_mut() {
            value.push(' ');
            value.push_str(line.trim());
        }
    }
    fields
        .into_iter()
        .map(|(key, value)| (key, value.trim().trim_matches(QUOTES).to_owned()))
        .collect()
}

/// A value's first line, without a comment or the sign that begins a block.
fn opening(value: &str) -> &str {
    let value = value.trim();
    let quoted = if value.starts_with(QUOTES) {
        value.rfind(QUOTES).unwrap_or(0)
    } else {
        0
    };
    let end = value[quoted..]
        .find(" # ")
        .map_or(value.len(), |at| quoted + at);
    value[..end]
        .trim_start_matches(['>', '|'])
        .trim_start_matches('-')
}

#[cfg(test)]
mod tests {
    use super::*;

    const TYPED: [&str; 5] = [
        "---\nname: 发布\ndescription: Ship it: safely\n---\nBody",
        "\n--- \nName : \"发布\"\n# a note\ndescription: >-\n  Ship it:\n  safely\n---  \nBody",
        "---\nname：发布\ndescription: 'Ship it: safely'\nextra:\n  nested: 1\n---\nBody",
        "---\nname: 发布 # mine\ndescription: “Ship it: safely” # why\n---\nBody",
        "---\n  \"name\": 发布\n  description: Ship it:\n    safely\n---\nBody",
    ];

    #[test]
    fn it_is_read_however_it_is_typed() {
        for document in TYPED {
            let (fields, body) = front_matter(document);
            assert_eq!(fields["name"], "发布");
            assert_eq!(fields["description"], "Ship it: safely");
            assert_eq!(body, "Body");
        }
    }

    #[test]
    fn colour_codes_are_no_part_of_a_field() {
        let document = "---\n\x1b[1;36m\x1b[Kdescription\x1b[m: \x1b[32mShip it\x1b[0m\n---\n";
        assert_eq!(front_matter(document).0["description"], "Ship it");
    }

    #[test]
    fn the_body_is_never_altered() {
        for document in troupe_mangle::mangled(&TYPED, 2000) {
            let (_, body) = front_matter(&document);
            assert!(document.ends_with(body));
        }
    }
}
