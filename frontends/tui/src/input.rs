//! Reads the terminal, so that a paste is one event whatever the terminal sends for it.

use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use std::{io, time::Duration};

/// No person types two keys this close together.
const BURST_GAP: Duration = Duration::from_millis(2);

/// Waits for the next event, and gives it with those that came together with it.
pub fn read() -> io::Result<Vec<Event>> {
    let mut burst = vec![event::read()?];
    while event::poll(BURST_GAP)? {
        burst.push(event::read()?);
    }
    if let Some(text) = as_paste(&burst) {
        burst = vec![Event::Paste(text)];
    }
    for event in &mut burst {
        if let Event::Paste(text) = event {
            *text = plain(text);
        }
    }
    Ok(burst)
}

/// The text of keys that are several lines, from a terminal that does not mark a paste.
fn as_paste(burst: &[Event]) -> Option<String> {
    let typed = |event: &Event| {
        let key = event.as_key_event()?;
        match (key.code, key.modifiers - KeyModifiers::SHIFT) {
            (KeyCode::Char(c), KeyModifiers::NONE) => Some(c),
            (KeyCode::Char('j'), KeyModifiers::CONTROL) => Some('\n'),
            (KeyCode::Enter, KeyModifiers::NONE) => Some('\r'),
            (KeyCode::Tab, KeyModifiers::NONE) => Some('\t'),
            _ => None,
        }
    };
    let text: String = burst.iter().map(typed).collect::<Option<_>>()?;
    // A line feed is a new line as a key too, but a tab among those is no wish to complete or to queue.
    let inner = text.trim_end();
    let is_paste = inner.contains('\r') || inner.contains('\n') && inner.contains('\t');
    is_paste.then_some(text)
}

/// A paste with its line endings as LF, and with the characters for which tmux has sent key codes.
fn plain(pasted: &str) -> String {
    let mut pieces = pasted.split("\x1b[");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match key_code(piece) {
            Some((character, rest)) => text.extend([character].into_iter().chain(rest.chars())),
            None => text += &format!("\x1b[{piece}"),
        }
    }
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The character that `CODE;MODIFIERSu` or `27;MODIFIERS;CODE~` stands for, and what follows that.
fn key_code(sequence: &str) -> Option<(char, &str)> {
    const CONTROL: u32 = 4;
    let end = sequence.find(|c: char| !c.is_ascii_digit() && c != ';')?;
    let numbers = sequence[..end].split(';').map(|number| number.parse().ok());
    let numbers: Vec<u32> = numbers.collect::<Option<_>>()?;
    let (last, rest) = sequence[end..].split_at_checked(1)?;
    let (code, modifiers) = match (&numbers[..], last) {
        ([code], "u") => (*code, 1),
        ([code, modifiers], "u") | ([27, modifiers, code], "~") => (*code, *modifiers),
        _ => return None,
    };
    let has_control = modifiers.saturating_sub(1) & CONTROL != 0;
    let code = if has_control { code & 0x1f } else { code };
    Some((char::from_u32(code)?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASTED: &str =
        "一\x1b[106;5u二\x1b[13u三\x1b[27;5;106~四\x1b[13;1u\x1b[106;5u\x1b[9;1u五\x1b[31m";

    #[test]
    fn key_codes_become_their_characters() {
        assert_eq!(plain(PASTED), "一\n二\n三\n四\n\t五\x1b[31m");
    }

    #[test]
    fn no_paste_keeps_a_carriage_return() {
        for pasted in troupe_mangle::mangled(&[PASTED], 2000) {
            assert!(!plain(&pasted).contains('\r'));
        }
    }
}
