//! A text that is searched and edited without its secrets, since whether a guess matches would give them away.

use super::{MASK_OPENING, Masker, SecretFinder};
use std::borrow::Cow;

/// The last of Unicode's private characters, of which each secret takes one.
const FIRST_PLACEHOLDER: u32 = 0x10_8000;

/// A text with one character in the place of each secret.
pub struct Concealed<'a> {
    pub text: Cow<'a, str>,
    secrets: Vec<&'a str>,
}

impl Concealed<'_> {
    /// Puts the secrets back into what was made of the text.
    pub fn restore(&self, edited: String) -> String {
        if self.secrets.is_empty() {
            return edited;
        }
        let mut restored = String::with_capacity(edited.len());
        for character in edited.chars() {
            let place = u32::from(character).checked_sub(FIRST_PLACEHOLDER);
            match place.and_then(|place| self.secrets.get(place as usize)) {
                Some(secret) => restored += secret,
                None => restored.push(character),
            }
        }
        restored
    }
}

impl Masker {
    pub fn conceal<'a>(&self, text: &'a str) -> Concealed<'a> {
        let finder = self.finder.as_ref();
        let Some(SecretFinder { automaton, masks }) =
            finder.filter(|finder| finder.automaton.is_match(text))
        else {
            return Concealed {
                text: text.into(),
                secrets: Vec::new(),
            };
        };
        let mut secrets = Vec::new();
        let mut concealed = String::new();
        automaton.replace_all_with(text, &mut concealed, |found, _, concealed| {
            let found_text = &text[found.range()];
            // A value that is masked only beside its name keeps that name.
            let name = masks[found.pattern()].split(MASK_OPENING).next();
            let name = name.filter(|name| found_text.starts_with(name));
            let (name, secret) = found_text.split_at(name.map_or(0, str::len));
            let known = secrets.iter().position(|known| *known == secret);
            let place = known.unwrap_or_else(|| {
                secrets.push(secret);
                secrets.len() - 1
            });
            *concealed += name;
            match char::from_u32(FIRST_PLACEHOLDER + place as u32) {
                Some(placeholder) => concealed.push(placeholder),
                None => *concealed += secret,
            }
            true
        });
        Concealed {
            text: concealed.into(),
            secrets,
        }
    }

    /// Masks whole lines in place, each by itself, so that they keep their numbers.
    pub fn mask_lines(&self, lines: &mut Vec<u8>) {
        if let Some(SecretFinder { automaton, masks }) = &self.finder
            && automaton.is_match(&*lines)
        {
            let each = lines.split_inclusive(|byte| *byte == b'\n');
            *lines = each
                .flat_map(|line| automaton.replace_all_bytes(line, masks))
                .collect();
        }
    }
}
