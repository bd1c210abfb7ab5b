//! A text that is searched and edited without its secrets, since whether a guess matches would give them away.

use super::{MASK_OPENING, Masker};
use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

/// Where the last two planes of Unicode begin, which are for private use.
const FIRST_PRIVATE: char = '\u{f0000}';
/// Icon fonts fill those planes from their start, so this part is the least likely to be typed.
const FIRST_PLACEHOLDER: char = '\u{108000}';

/// A text with one character in the place of each secret.
pub struct Concealed<'a> {
    pub text: Cow<'a, str>,
    /// What each placeholder stands for.
    secrets: HashMap<char, &'a str>,
}

impl<'a> Concealed<'a> {
    /// One placeholder for all of `text`, in which nothing can then be found.
    fn whole(text: &'a str) -> Self {
        Self {
            text: FIRST_PLACEHOLDER.to_string().into(),
            secrets: HashMap::from([(FIRST_PLACEHOLDER, text)]),
        }
    }

    /// Puts the secrets back into what was made of the text.
    pub fn restore(&self, edited: String) -> String {
        if self.secrets.is_empty() {
            return edited;
        }
        let mut restored = String::with_capacity(edited.len());
        for character in edited.chars() {
            if character >= FIRST_PRIVATE
                && let Some(secret) = self.secrets.get(&character)
            {
                restored.push_str(secret);
            } else {
                restored.push(character);
            }
        }
        restored
    }
}

/// The private characters that are not among `taken`.
fn free_placeholders(taken: impl Iterator<Item = char>) -> impl Iterator<Item = char> {
    let used: HashSet<char> = taken.filter(|c| *c >= FIRST_PRIVATE).collect();
    (FIRST_PLACEHOLDER..=char::MAX)
        .chain(FIRST_PRIVATE..FIRST_PLACEHOLDER)
        .filter(move |c| !used.contains(c))
}

impl Masker {
    /// `text` with a placeholder for each known secret. If there are too few, all of it is concealed.
    /// None is a character of `edit`, which could otherwise copy a secret.
    pub fn conceal<'a>(&self, text: &'a str, edit: &impl ToString) -> Concealed<'a> {
        let mut secrets: HashMap<char, &'a str> = HashMap::new();
        if self.find(text.as_bytes(), 0).is_none() {
            return Concealed {
                text: text.into(),
                secrets,
            };
        }
        let edit = edit.to_string();
        let mut free = free_placeholders(text.chars().chain(edit.chars()));
        let mut placeholders: HashMap<&str, char> = HashMap::new();
        let mut concealed = String::new();
        let mut done = 0;
        for found in self.find_all(text.as_bytes()) {
            let found_text = &text[found.start..found.end];
            // A value that is masked only beside its name keeps that name.
            let name = found.mask.split(MASK_OPENING).next();
            let name = name.filter(|name| found_text.starts_with(name));
            let (name, secret) = found_text.split_at(name.map_or(0, str::len));
            let known = placeholders.get(secret).copied();
            let Some(placeholder) = known.or_else(|| free.next()) else {
                return Concealed::whole(text);
            };
            placeholders.insert(secret, placeholder);
            secrets.insert(placeholder, secret);
            concealed.push_str(&text[done..found.start]);
            concealed.push_str(name);
            concealed.push(placeholder);
            done = found.end;
        }
        concealed.push_str(&text[done..]);
        Concealed {
            text: concealed.into(),
            secrets,
        }
    }

    /// Masks whole lines in place, each by itself, so that they keep their numbers.
    pub fn mask_lines(&self, lines: &mut Vec<u8>) {
        if self.find(lines.as_slice(), 0).is_some() {
            let each = lines.split_inclusive(|byte| *byte == b'\n');
            *lines = each
                .flat_map(|line| self.drain(&mut line.to_vec(), true))
                .collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asserts that no secret shows in the concealed `text`, and that it is restored as it was.
    #[track_caller]
    fn check(masker: &Masker, text: &str) {
        let concealed = masker.conceal(text, &"");
        assert!(!concealed.text.contains("secret-"));
        assert_eq!(concealed.restore(concealed.text.to_string()), text);
    }

    fn one_secret() -> Masker {
        Masker::default().with([("A", "secret-one")])
    }

    #[test]
    fn a_text_s_own_private_characters_are_not_taken_for_secrets() {
        check(&one_secret(), "\u{108000} secret-one \u{108001}");
    }

    #[test]
    fn an_edit_cannot_copy_a_secret_by_typing_its_placeholder() {
        let typed = FIRST_PLACEHOLDER.to_string();
        let concealed = one_secret().conceal("secret-one", &typed);
        assert_eq!(concealed.restore(typed.clone()), typed);
    }

    #[test]
    fn each_of_many_secrets_is_concealed() {
        let secrets: Vec<String> = (0..33_000).map(|n| format!("secret-{n:05}")).collect();
        let masker = Masker::default().with(secrets.iter().map(|secret| ("A", secret.as_str())));
        check(&masker, &secrets.join("\n"));
    }

    #[test]
    fn a_secret_is_concealed_though_no_placeholder_is_free() {
        let private: String = (FIRST_PRIVATE..=char::MAX).collect();
        check(&one_secret(), &format!("{private} secret-one"));
    }
}
