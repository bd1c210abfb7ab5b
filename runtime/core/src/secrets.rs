//! Keeps known secrets out of text.

use aho_corasick::{AhoCorasick, MatchKind};
use std::{borrow::Cow, collections::BTreeMap};

const MASK_OPENING: &str = "[secret:";
/// Shorter values occur in ordinary text, so they are masked only beside their name.
const SHORTEST: usize = 8;

/// Replaces each known secret with `[secret:NAME]`.
#[derive(Clone, Debug, Default)]
pub struct Masker {
    /// What to find, and what to put in its place.
    masks: BTreeMap<String, String>,
    finder: Option<(AhoCorasick, Vec<String>)>,
    longest: usize,
}

/// Whether a variable's name says that it holds a credential.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let word = |word: &str| name.split(['_', '-', '.']).any(|part| part == word);
    ["SECRET", "PASSWORD", "PASSWD", "CREDENTIAL", "APIKEY", "PASSPHRASE"].iter().any(|part| name.contains(part))
        || ["KEY", "KEYS", "PASS", "PW", "AUTH", "PAT", "DSN", "PIN", "SALT", "COOKIE"].into_iter().any(word)
        || name.ends_with("TOKEN")
        || word("TOKEN")
        || name.ends_with("_PWD")
}

/// `.env`, `.env.local` and `prod.env`, but not the templates that people commit.
pub fn is_env_file(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let template = ["example", "sample", "template", "dist"].iter().any(|part| name.split('.').any(|p| p == *part));
    !template && (name.ends_with(".env") || name.starts_with(".env.") || name == ".envrc")
}

impl Masker {
    /// Adds secrets by name and value.
    #[must_use]
    pub fn with<'a>(&self, secrets: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let secrets = secrets.into_iter().filter(|(_, value)| value.len() >= SHORTEST);
        self.extended(secrets.map(|(name, value)| (value.to_owned(), mask(name))))
    }

    /// Adds what may be secret in the text of a `.env` file.
    #[must_use]
    pub fn with_env_file(&self, text: &str) -> Self {
        let mut masks = Vec::new();
        for (name, value, assignment) in assignments(crate::text::without_bom(text)) {
            let secret_name = is_secret_name(name);
            if value.is_empty() || is_setting(value) && !(secret_name && value.len() >= 4 && !is_switch(value)) {
                continue;
            }
            let plain_word = value.len() < 16 && value.bytes().all(|b| b.is_ascii_lowercase());
            if value.len() >= SHORTEST && !plain_word {
                // A key block may be shown a line at a time, and a URL's password apart from its URL.
                let parts = value.lines().flat_map(|line| line.split("\\n")).map(str::trim).chain(url_password(value));
                let parts = parts.filter(|part| part.len() >= SHORTEST && !part.starts_with("-----")).chain([value]);
                masks.extend(parts.map(|part| (part.to_owned(), mask(name))));
            } else if secret_name && let Some(start) = assignment.strip_suffix(value) {
                masks.push((assignment.to_owned(), format!("{start}{}", mask(name))));
                masks.push((format!("{name}={value}"), format!("{name}={}", mask(name))));
            }
        }
        self.extended(masks)
    }

    fn extended(&self, more: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut masks: BTreeMap<String, String> = more.into_iter().collect();
        masks.extend(self.masks.clone());
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(masks.keys()).ok();
        let finder = finder.filter(|_| !masks.is_empty()).map(|finder| (finder, masks.values().cloned().collect()));
        Self { longest: masks.keys().map(String::len).max().unwrap_or(0), masks, finder }
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.finder {
            Some((finder, masks)) if finder.is_match(text) => finder.replace_all(text, masks).into(),
            _ => text.into(),
        }
    }

    /// Takes from `pending` and masks all that cannot be the start of a secret; with `last`, everything.
    pub fn drain(&self, pending: &mut Vec<u8>, last: bool) -> Vec<u8> {
        let Some((finder, masks)) = &self.finder else { return std::mem::take(pending) };
        let may_start = |at: &usize| self.masks.keys().any(|secret| secret.as_bytes().starts_with(&pending[*at..]));
        let undecided = (pending.len().saturating_sub(self.longest)..pending.len()).find(may_start).filter(|_| !last);
        let mut end = undecided.unwrap_or(pending.len());
        let (mut out, mut done) = (Vec::with_capacity(end), 0);
        for found in finder.find_iter(pending.as_slice()) {
            if found.start() >= end {
                break;
            }
            out.extend_from_slice(&pending[done..found.start()]);
            out.extend_from_slice(masks[found.pattern()].as_bytes());
            done = found.end();
        }
        end = end.max(done);
        out.extend_from_slice(&pending[done..end]);
        pending.drain(..end);
        out
    }

    /// A mask in `text` that stands for a known secret.
    pub fn mask_in<'a>(&self, text: &'a str) -> Option<&'a str> {
        text.match_indices(MASK_OPENING).find_map(|(at, _)| {
            let found = &text[at..=at + text[at..].find(']')?];
            self.masks.values().any(|mask| mask.ends_with(found)).then_some(found)
        })
    }
}

fn mask(name: &str) -> String {
    format!("{MASK_OPENING}{name}]")
}

fn is_switch(value: &str) -> bool {
    ["true", "false", "none", "null"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// Numbers, plain names, paths and local addresses: masking these would mangle ordinary output.
fn is_setting(value: &str) -> bool {
    let words = value.len() < 32
        && value.split(['-', '_', '.', '/', ' ', ':', ',']).all(|word| {
            let tail_lower = word.chars().skip(1).all(char::is_lowercase) && word.chars().all(char::is_alphabetic);
            word.len() <= 13 && (tail_lower || word.chars().all(char::is_uppercase))
                || word.len() <= 5 && word.bytes().all(|b| b.is_ascii_digit())
        });
    let origin = value.split_once("://").is_some_and(|(_, rest)| !rest.contains(['@', '?']) && is_setting(rest));
    words || origin
}

fn url_password(value: &str) -> Option<&str> {
    Some(value.split_once("://")?.1.rsplit_once('@')?.0.split_once(':')?.1)
}

/// Each name, its value as written, and the text from the name to the value's end.
fn assignments(text: &str) -> Vec<(&str, &str, &str)> {
    let (mut found, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let from = rest.trim_start();
        let from = from.strip_prefix("export ").unwrap_or(from).trim_start();
        let line = from.lines().next().unwrap_or_default();
        rest = &from[line.len()..];
        let Some((name, after)) = line.split_once('=').filter(|(name, _)| !name.starts_with('#')) else { continue };
        let start = line.len() - after.trim_start().len();
        let quoted = after.trim_start().chars().next().filter(|c| ['"', '\'', '`'].contains(c)).and_then(|quote| {
            let body = &from[start + 1..];
            let closing = body.match_indices(quote).find(|(at, _)| quote != '"' || !body[..*at].ends_with('\\'))?.0;
            Some(start + 1..start + 1 + closing)
        });
        let bare = || start..start + line[start..].split(" #").next().unwrap_or_default().trim_end().len();
        let value = quoted.unwrap_or_else(bare);
        rest = &from[value.end.max(line.len())..];
        found.push((name.trim(), &from[value.clone()], &from[..value.end]));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENV: &str = "\u{feff}DEBUG=true\r\nNODE_ENV=production\nPORT=3000\nHOST=http://localhost:3000/api\n\
        export API_KEY = \"sk-9f8e7d6c5b4a\" # ours\nDB=postgres://app:Xy7pQ2mLk9@db/app\nDB_PASSWORD=postgres\n\
        PEM='-----BEGIN-----\nMIIEvQIBADANBgkq\n-----END-----'\nOTHER=a8F3kL9pQ2xZ\n密码_KEY=我的很长的口令\n";

    #[test]
    fn secrets_go_and_settings_stay() {
        let masker = Masker::default().with_env_file(ENV);
        let masked = masker.mask(ENV);
        for secret in ["sk-9f8e", "Xy7pQ2mLk9", "=postgres\n", "MIIEvQ", "a8F3kL9", "口令"] {
            assert!(!masked.contains(secret), "{secret} in {masked}");
        }
        let prose = "true: in production, postgres listens beside http://localhost:3000/api";
        assert_eq!(masker.mask(prose), prose);
        assert_eq!(masker.mask("login Xy7pQ2mLk9"), "login [secret:DB]");
        assert_eq!(masker.mask_in("x = [secret:API_KEY]; [secret:NOT_OURS]"), Some("[secret:API_KEY]"));
    }

    #[test]
    fn a_stream_is_masked_as_the_whole_would_be_wherever_it_is_split() {
        let masker = Masker::default().with([("A", "secret-one"), ("B", "secret-one-longer")]);
        let text = "汉 secret-one-longer secret-on secret-onesecret-one- end secret-one";
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut pending, mut out) = (Vec::new(), Vec::new());
            for piece in text.as_bytes().chunks(random.usize(1..20)) {
                pending.extend_from_slice(piece);
                out.extend(masker.drain(&mut pending, false));
            }
            out.extend(masker.drain(&mut pending, true));
            assert_eq!(String::from_utf8(out).unwrap(), masker.mask(text));
        }
    }

    #[test]
    fn any_text_can_be_read_as_an_env_file() {
        let pieces = ["A", "=", "\"", "'", "\n", "\r\n", " #", "\\", "汉", "export ", "KEY", "://", "@", ":", " "];
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..random.usize(..25)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert_eq!(Masker::default().with_env_file(&text).mask("plain"), "plain");
        }
    }
}
