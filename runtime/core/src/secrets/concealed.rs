//! A text that is searched and edited without its secrets, since whether a guess matches would give them away.

use super::{MASK_OPENING, Masker};
use std::{borrow::Cow, collections::HashMap};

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
    /// `text` with a placeholder for each known secret.
    pub fn conceal<'a>(&self, text: &'a str) -> Concealed<'a> {
        let mut secrets: Vec<&'a str> = Vec::new();
        let mut places: HashMap<&str, usize> = HashMap::new();
        let mut concealed = String::new();
        let mut done = 0;
        for found in self.find_all(text.as_bytes()) {
            let found_text = &text[found.start..found.end];
            // A value that is masked only beside its name keeps that name.
            let name = found.mask.split(MASK_OPENING).next();
            let name = name.filter(|name| found_text.starts_with(name));
            let (name, secret) = found_text.split_at(name.map_or(0, str::len));
            let place = *places.entry(secret).or_insert_with(|| {
                secrets.push(secret);
                secrets.len() - 1
            });
            concealed.push_str(&text[done..found.start]);
            concealed.push_str(name);
            match char::from_u32(FIRST_PLACEHOLDER + place as u32) {
                Some(placeholder) => concealed.push(placeholder),
                None => concealed.push_str(secret),
            }
            done = found.end;
        }
        if secrets.is_empty() {
            return Concealed {
                text: text.into(),
                secrets,
            };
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
