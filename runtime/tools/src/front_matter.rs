//! The fields at the top of a SKILL.md. Many real ones are not valid YAML, such as `description: Use when: …`, so a
//! strict parser would lose them.

use std::collections::BTreeMap;

const QUOTES: [char; 6] = ['"', '\'', '“', '”', '‘', '’'];

/// The fields between the `---` lines, and what follows. A value may be quoted, or go on in indented lines.
pub fn front_matter(document: &str) -> (BTreeMap<String, String>, &str) {
    let opened = document
        .trim_start()
        .strip_prefix("---")
        .and_then(|rest| rest.split_once('\n'))
        .filter(|(first, _)| first.trim().is_empty());
    let Some((head, rest)) = opened.and_then(|(_, rest)| rest.split_once("\n---")) else {
        return (BTreeMap::new(), document);
    };
    let indent = |line: &str| line.len() - line.trim_start().len();
    let lines = head
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    let (top, mut fields) = (
        lines.clone().map(indent).min(),
        Vec::<(String, String)>::new(),
    );
    for line in lines {
        match (
            line.split_once([':', '：'])
                .filter(|_| Some(indent(line)) == top),
            fields.last_mut(),
        ) {
            (Some((key, value)), _) => fields.push((
                key.trim().trim_matches(QUOTES).to_lowercase(),
                opening(value).into(),
            )),
            (None, Some((_, value))) => *value += &format!(" {}", line.trim()),
            _ => {}
        }
    }
    let unquoted =
        |(key, value): (String, String)| (key, value.trim().trim_matches(QUOTES).to_owned());
    (
        fields.into_iter().map(unquoted).collect(),
        rest.split_once('\n').map_or("", |(_, body)| body),
    )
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
    fn it_is_read_however_it_is_typed_and_the_body_is_never_altered() {
        for document in TYPED {
            let (fields, body) = front_matter(document);
            assert_eq!(
                (&*fields["name"], &*fields["description"], body),
                ("发布", "Ship it: safely", "Body")
            );
        }
        troupe_mangle::mangled(&TYPED, 2000)
            .for_each(|document| assert!(document.ends_with(front_matter(&document).1)));
    }
}
