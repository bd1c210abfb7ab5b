//! Replaces text in a file's bytes, and leaves every other byte as it was.

use bstr::ByteSlice;

pub const BOM: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, PartialEq)]
pub enum Refusal {
    Empty,
    Unchanged,
    NotFound,
    Several(usize),
    /// In another encoding, only ASCII is known to mean the same bytes.
    NotAscii,
    /// A match may be text in one encoding, and half of a character in another.
    Unsure,
}

/// The new content, and how many places were changed. Line endings are compared as LF.
pub fn replace(file: &[u8], old: &str, new: &str, all: bool) -> Result<(Vec<u8>, usize), Refusal> {
    let (old, new) = (troupe_core::text::tidy(old), troupe_core::text::tidy(new));
    let is_utf8 = file.is_utf8();
    match () {
        () if old.is_empty() => return Err(Refusal::Empty),
        () if old == new => return Err(Refusal::Unchanged),
        () if !(is_utf8 || old.is_ascii() && new.is_ascii()) => return Err(Refusal::NotAscii),
        () => {}
    }
    let plain = file.replace("\r\n", "\n");
    // Where each CRLF's newline is in `plain`.
    let joined: Vec<usize> = file
        .find_iter("\r\n")
        .enumerate()
        .map(|(n, at)| at - n)
        .collect();
    let in_file = |at: usize| at + joined.partition_point(|newline| *newline < at);
    // In GBK and Shift JIS, the second byte of a character may look like a letter.
    let whole = |at: &usize| {
        is_utf8
            || old.as_bytes()[0] < 0x40
            || plain[..*at]
                .iter()
                .rev()
                .take_while(|byte| **byte >= 0x80)
                .count()
                % 2
                == 0
    };
    let (places, doubtful): (Vec<usize>, Vec<usize>) = plain.find_iter(&old).partition(whole);
    let overlaps = |at: usize| {
        plain[at + 1..]
            .find(&old)
            .is_some_and(|next| next + 1 < old.len())
    };
    match places[..] {
        _ if !doubtful.is_empty() && (all || places.is_empty()) => return Err(Refusal::Unsure),
        [] => return Err(Refusal::NotFound),
        [only] if !all && overlaps(only) => return Err(Refusal::Several(2)),
        [_, _, ..] if !all => return Err(Refusal::Several(places.len())),
        _ => {}
    }
    // Only what differs is written, so unchanged lines keep their own endings.
    let (old, new) = (old.as_bytes(), new.as_bytes());
    let lead = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let trail = old[lead..]
        .iter()
        .rev()
        .zip(new[lead..].iter().rev())
        .take_while(|(a, b)| a == b)
        .count();
    let (mut out, mut done) = (Vec::with_capacity(file.len()), 0);
    let mut ending = None;
    for at in &places {
        let (start, end) = (in_file(at + lead), in_file(at + old.len() - trail));
        if ending.is_none_or(|ending| ending < start) {
            ending = Some(
                file[start..]
                    .find_byte(b'\n')
                    .map_or(usize::MAX, |n| start + n),
            );
        }
        let local = ending
            .filter(|ending| *ending < file.len())
            .or_else(|| file.rfind_byte(b'\n'));
        let inserted = &new[lead..new.len() - trail];
        out.extend_from_slice(&file[done..start]);
        out.extend(if local.is_some_and(|n| file[..n].ends_with(b"\r")) {
            inserted.replace("\n", "\r\n")
        } else {
            inserted.to_vec()
        });
        done = end;
    }
    out.extend_from_slice(&file[done..]);
    Ok((out, places.len()))
}

/// New content for a whole file, with the BOM and the CRLF endings that the model was never shown.
pub fn in_style_of(old: &[u8], new: &str) -> Vec<u8> {
    let lines = old.find_iter("\n").count();
    let crlf = lines > 0 && old.find_iter("\r\n").count() == lines && !new.contains('\r');
    let bom = if old.starts_with(BOM) && !new.as_bytes().starts_with(BOM) {
        BOM
    } else {
        b""
    };
    [
        bom,
        &if crlf {
            new.as_bytes().replace("\n", "\r\n")
        } else {
            new.into()
        },
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(file: &[u8], old: &str, new: &str) -> Result<Vec<u8>, Refusal> {
        replace(file, old, new, false).map(|(bytes, _)| bytes)
    }

    #[test]
    fn endings_encodings_and_ambiguity() {
        assert_eq!(
            edited(b"a\nb\r\nc\r\nd\n", "a\nb\nc", "a\nb\n$&\nc").unwrap(),
            b"a\nb\r\n$&\r\nc\r\nd\n"
        );
        assert_eq!(edited(b"a\r\nb", "b", "b\nc").unwrap(), b"a\r\nb\r\nc");
        assert_eq!(edited(b"\x81\x61 a", "a", "b").unwrap(), b"\x81\x61 b");
        assert_eq!(edited(b"\xa9 old", "old", "新"), Err(Refusal::NotAscii));
        assert_eq!(
            replace(b"20\xb0C 5 C", "C", "F", true),
            Err(Refusal::Unsure)
        );
        assert_eq!(edited(b"aaa", "aa", "b"), Err(Refusal::Several(2)));
    }

    #[test]
    fn an_edit_equals_a_plain_replacement_and_keeps_the_rest() {
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text = |most| {
                (0..random.usize(1..most))
                    .map(|_| ["a", "b", "汉", "字", "\n", "\r\n"][random.usize(..6)])
                    .collect::<String>()
            };
            let (file, old, new) = (text(30), text(4), text(5));
            let lf = |text: &str| text.replace("\r\n", "\n");
            let Ok((bytes, _)) = replace(file.as_bytes(), &old, &new, true) else {
                assert!(!lf(&file).contains(&lf(&old)) || lf(&old) == lf(&new));
                continue;
            };
            let result = String::from_utf8(bytes).unwrap();
            assert_eq!(
                lf(&result),
                lf(&file).replace(&lf(&old), &lf(&new)),
                "seed {seed}"
            );
            let untouched = file.split_inclusive('\n').take(
                lf(&file)[..lf(&file).find(&lf(&old)).unwrap()]
                    .matches('\n')
                    .count(),
            );
            assert!(
                result.starts_with(&untouched.collect::<String>()),
                "seed {seed}"
            );
        }
    }
}
