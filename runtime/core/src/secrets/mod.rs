//! Keeps known secrets out of text.

mod assignments;
mod concealed;
mod key_files;
mod search;
mod stand_ins;

pub use key_files::{is_key_file, secrets_in};
pub use stand_ins::{STAND_IN, with_stand_ins, without_stand_ins};

use aho_corasick::AhoCorasick;
use assignments::{Variable, assignments};
use std::{borrow::Cow, collections::BTreeMap};

const MASK_OPENING: &str = "[secret:";
/// Shorter values occur in ordinary text, so they are masked only beside their name.
const SHORTEST: usize = 8;
/// The same, under a name that says that it is a secret.
const SHORTEST_NAMED: usize = 6;
/// Passwords that are also ordinary words of a project.
const STOCK_PASSWORDS: &[&str] = &[
    "postgres",
    "password",
    "secret",
    "changeme",
    "example",
    "default",
    "development",
    "production",
    "enabled",
    "disabled",
    "bearer",
];

/// A name that holds one of these anywhere is a secret's.
const SECRET_NAME_PARTS: &[&str] = &[
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "CREDENTIAL",
    "APIKEY",
    "PASSPHRASE",
    "密码",
    "密钥",
    "秘钥",
    "口令",
    "令牌",
];
/// These count only as a whole word of the name.
const SECRET_NAME_WORDS: &[&str] = &[
    "KEY", "KEYS", "PASS", "PW", "AUTH", "PAT", "DSN", "PIN", "SALT", "COOKIE", "TOKEN",
];

/// Replaces each known secret with `[secret:NAME]`.
#[derive(Clone, Debug, Default)]
pub struct Masker {
    /// Each secret and what to put in its place, sorted by the secret. None is empty.
    masks: Vec<(String, String)>,
    /// Searches for all of the secrets at once. Without it they are still found, only slowly.
    automaton: Option<AhoCorasick>,
    /// The length of the longest secret, in bytes.
    longest: usize,
}

/// Whether a variable's name says that it holds a credential.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let mut words = name.split(['_', '-', '.']);
    SECRET_NAME_PARTS.iter().any(|part| name.contains(part))
        || words.any(|word| SECRET_NAME_WORDS.contains(&word))
        || name.ends_with("TOKEN")
        || name.ends_with("_PWD")
}

/// Whether a file is one such as `.env`, `.env.local` or `prod.env`, and not a template that people
/// commit.
pub fn is_env_file(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_template = name
        .split('.')
        .any(|part| matches!(part, "example" | "sample" | "template" | "dist"));
    !is_template && (name.ends_with(".env") || name.starts_with(".env.") || name == ".envrc")
}

impl Masker {
    /// Adds secrets by name and value.
    #[must_use]
    pub fn with<'a>(&self, secrets: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let secrets = secrets
            .into_iter()
            .filter(|(_, value)| value.len() >= SHORTEST);
        self.extended(secrets.map(|(name, value)| (value.to_owned(), mask(name))))
    }

    /// Adds the values of a `.env` file: everywhere if they may be secret, and otherwise beside their name.
    #[must_use]
    pub fn with_env_file(&self, text: &str) -> Self {
        let mut masks = Vec::new();
        let text = stand_ins::uncommented(crate::text::without_bom(text));
        for Variable { name, value, text } in assignments(&text) {
            if value.is_empty() || is_switch(value) {
                continue;
            }
            let is_secret = is_secret_name(name) || looks_secret(value);
            let is_stock = is_stock(value);
            let is_short = value.len() < SHORTEST;
            if !is_secret && (is_stock || is_short) {
                continue;
            }
            let is_short_number = is_short && value.bytes().all(|b| b.is_ascii_digit());
            if is_secret && !is_stock && value.len() >= SHORTEST_NAMED && !is_short_number {
                for part in parts_shown_alone(value).chain([value]) {
                    masks.push((part.to_owned(), mask(name)));
                }
            } else if let Some(start) = text.strip_suffix(value) {
                masks.push((text.to_owned(), format!("{start}{}", mask(name))));
                masks.push((format!("{name}={value}"), format!("{name}={}", mask(name))));
            }
        }
        self.extended(masks)
    }

    /// Adds the secrets of a tool's settings, or of a file of keys, under the file's name.
    #[must_use]
    pub fn with_key_file(&self, name: &str, text: &str) -> Self {
        let secrets = secrets_in(text)
            .into_iter()
            .filter(|secret| !is_stock(secret));
        self.with(secrets.map(|secret| (name, secret)))
    }

    /// Adds all that `other` masks.
    #[must_use]
    pub fn joined(&self, other: &Self) -> Self {
        self.extended(other.masks.clone())
    }

    fn extended(&self, more: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut masks: BTreeMap<String, String> = self.masks.iter().cloned().collect();
        for (secret, mask) in more {
            masks.entry(secret).or_insert(mask);
        }
        masks.remove("");
        Self {
            automaton: search::automaton_for(&masks),
            longest: masks.keys().map(String::len).max().unwrap_or(0),
            masks: masks.into_iter().collect(),
        }
    }

    /// `text` with each known secret replaced by its mask.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut masked = String::new();
        let mut done = 0;
        for found in self.find_all(text.as_bytes()) {
            masked.push_str(&text[done..found.start]);
            masked.push_str(found.mask);
            done = found.end;
        }
        if done == 0 {
            return text.into();
        }
        masked.push_str(&text[done..]);
        masked.into()
    }

    /// Whether `text`, which may be JSON, holds a value that is masked everywhere, and not only beside its name.
    pub fn holds_secret(&self, text: &str) -> bool {
        let is_held = |secret: &str| {
            let quoted = serde_json::Value::from(secret).to_string();
            text.contains(secret) || text.contains(&quoted[1..quoted.len() - 1])
        };
        self.masks
            .iter()
            .any(|(secret, mask)| mask.starts_with(MASK_OPENING) && is_held(secret))
    }

    /// Takes from `pending` and masks all that cannot be the start of a secret; with `last`, everything.
    pub fn drain(&self, pending: &mut Vec<u8>, last: bool) -> Vec<u8> {
        if self.masks.is_empty() {
            return std::mem::take(pending);
        }
        let mut end = if last {
            pending.len()
        } else {
            self.start_of_unfinished_secret(pending)
                .unwrap_or(pending.len())
        };
        let mut out = Vec::with_capacity(end);
        let mut done = 0;
        for found in self.find_all(pending.as_slice()) {
            if found.start >= end {
                break;
            }
            out.extend_from_slice(&pending[done..found.start]);
            out.extend_from_slice(found.mask.as_bytes());
            done = found.end;
        }
        end = end.max(done);
        out.extend_from_slice(&pending[done..end]);
        pending.drain(..end);
        out
    }

    /// A mask or a stand-in in `text` that stands for a known secret.
    pub fn mask_in<'a>(&self, text: &'a str) -> Option<&'a str> {
        if !self.masks.is_empty()
            && let Some(start) = text.find(STAND_IN)
        {
            return Some(crate::text::head(&text[start..], STAND_IN.len() + 8));
        }
        text.match_indices(MASK_OPENING).find_map(|(at, _)| {
            let found = &text[at..=at + text[at..].find(']')?];
            self.masks
                .iter()
                .any(|(_, mask)| mask.ends_with(found))
                .then_some(found)
        })
    }
}

fn mask(name: &str) -> String {
    format!("{MASK_OPENING}{name}]")
}

/// The parts of a secret that may appear without the rest: a key block may be shown a line at a time,
/// and a URL's password apart from its URL.
fn parts_shown_alone(value: &str) -> impl Iterator<Item = &str> {
    value
        .lines()
        .flat_map(|line| line.split("\\n"))
        .map(str::trim)
        .chain(url_password(value).filter(|password| !is_ordinary_in(value, password)))
        .chain(value.strip_suffix([';', ',']))
        .filter(|part| part.len() >= SHORTEST && !part.starts_with("-----"))
}

fn is_stock(password: &str) -> bool {
    STOCK_PASSWORDS.contains(&password.to_lowercase().as_str())
}

/// Whether a URL's password is a word of the project's: a stock one, or also the URL's scheme, user, host or database.
fn is_ordinary_in(url: &str, password: &str) -> bool {
    let parts = url.split([':', '/', '@', '?', '+']);
    let is_repeated = parts.filter(|part| *part == password).count() > 1;
    is_stock(password) || (is_repeated && !looks_secret(password))
}

fn is_switch(value: &str) -> bool {
    ["true", "false", "none", "null"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word))
}

/// Whether a value is a secret though its name does not say so: a URL with a password or a query, or
/// a token that is no ordinary word. Masking model names, paths and addresses would mangle ordinary
/// output.
fn looks_secret(value: &str) -> bool {
    let has_query = value.contains("://") && value.contains('?');
    let is_block = value.contains('\n') || value.starts_with("-----BEGIN");
    let mut runs = value.split(|c: char| !c.is_ascii_alphanumeric());
    url_password(value).is_some()
        || has_query
        || is_block
        || is_long_token(value)
        || runs.any(looks_random)
        || calls_itself_secret(value)
}

fn is_long_token(value: &str) -> bool {
    value.len() >= 24
        && value.is_ascii()
        && !value.contains(['/', ' ', ','])
        && !value.starts_with(['.', '~'])
        && value.matches(['-', '.']).count() < 3
}

/// Whether a run of ASCII letters and digits is unlike a word.
fn looks_random(run: &str) -> bool {
    if run.len() < SHORTEST {
        return false;
    }
    let class = |b: u8| (b.is_ascii_digit(), b.is_ascii_uppercase());
    // A change of class after a capital is how ordinary words begin.
    let switches = run
        .as_bytes()
        .windows(2)
        .filter(|pair| class(pair[0]) != class(pair[1]) && !pair[0].is_ascii_uppercase())
        .count();
    let digits = run.bytes().filter(u8::is_ascii_digit).count();
    switches >= 3 || run.len() >= 20 || digits >= 6
}

fn calls_itself_secret(value: &str) -> bool {
    if value.len() < 12 || value.contains('/') {
        return false;
    }
    let value = value.to_lowercase();
    ["secret", "password", "token"]
        .iter()
        .any(|word| value.contains(word))
}

fn url_password(value: &str) -> Option<&str> {
    let (_scheme, rest) = value.split_once("://")?;
    let (credentials, _host) = rest.rsplit_once('@')?;
    let (_user, password) = credentials.split_once(':')?;
    Some(password)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENV: &str = "\u{feff}DEBUG=true\r\nNODE_ENV=production\nPORT=3000\nAPP=MyCoolApp\nMODEL=gpt-4o-mini\nADMIN_PASSWORD=Hunter2\nHOST=http://localhost:3000/api\n\
        export API_KEY = \"sk-9f8e7d6c5b4a\" # ours\nDB=postgres://app:Xy7pQ2mLk9@db/app\nDB_PASSWORD=postgres\n\
        PEM='-----BEGIN-----\nMIIEvQIBADANBgkq\n-----END-----'\nOTHER=a8F3kL9pQ2xZ\n密码_KEY=我的很长的口令\n";

    #[test]
    fn each_secret_of_an_env_file_is_masked() {
        let masker = Masker::default().with_env_file(ENV);
        let masked = masker.mask(ENV);
        for secret in [
            "Hunter2",
            "sk-9f8e",
            "Xy7pQ2mLk9",
            "=postgres\n",
            "MIIEvQ",
            "a8F3kL9",
            "口令",
            "MyCoolApp",
        ] {
            assert!(!masked.contains(secret), "{secret} in {masked}");
        }
    }

    #[test]
    fn settings_stay_in_ordinary_text() {
        let masker = Masker::default().with_env_file(ENV);
        let prose = "true: in production, MyCoolApp on gpt-4o-mini and postgres listens beside http://localhost:3000/api";
        assert_eq!(masker.mask(prose), prose);
    }

    #[test]
    fn a_url_s_password_is_masked_on_its_own() {
        let masker = Masker::default().with_env_file(ENV);
        assert_eq!(masker.mask("login Xy7pQ2mLk9"), "login [secret:DB]");
    }

    #[test]
    fn a_url_s_password_that_is_an_ordinary_word_is_masked_only_in_the_url() {
        let env = "A=postgres://postgres:postgres@db/app\nB=mysql://root:password@db/a\nC=amqp://bookshop:bookshop@mq";
        let masker = Masker::default().with_env_file(env);
        assert_eq!(masker.mask(env), "A=[secret:A]\nB=[secret:B]\nC=[secret:C]");
        let prose = "the bookshop keeps each password in postgres";
        assert_eq!(masker.mask(prose), prose);
    }

    #[test]
    fn a_value_that_is_masked_only_beside_its_name_is_not_held_secret() {
        let masker = Masker::default().with_env_file(ENV);
        assert!(masker.holds_secret("a8F3kL9pQ2xZ"));
        assert!(!masker.holds_secret("APP=MyCoolApp make"));
    }

    #[test]
    fn a_colon_inside_a_quoted_value_assigns_nothing() {
        let block =
            Masker::default().with_env_file("CFG=\"a\nauth: required\nbob9Xk2Lm=otherpw77\n\"");
        assert_eq!(
            block.mask("required bob9Xk2Lm=otherpw77"),
            "required [secret:CFG]"
        );
    }

    #[test]
    fn only_the_mask_of_a_known_secret_is_recognised() {
        let masker = Masker::default().with_env_file(ENV);
        assert_eq!(
            masker.mask_in("x = [secret:API_KEY]; [secret:NOT_OURS]"),
            Some("[secret:API_KEY]")
        );
    }

    #[test]
    fn a_stream_is_masked_as_the_whole_would_be_wherever_it_is_split() {
        let masker = Masker::default().with([("A", "secret-one"), ("B", "secret-one-longer")]);
        let text = "汉 secret-one-longer secret-on secret-onesecret-one- end secret-one";
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut pending = Vec::new();
            let mut out = Vec::new();
            for piece in text.as_bytes().chunks(random.usize(1..20)) {
                pending.extend_from_slice(piece);
                out.extend(masker.drain(&mut pending, false));
            }
            out.extend(masker.drain(&mut pending, true));
            assert_eq!(String::from_utf8(out).unwrap(), masker.mask(text));
        }
    }

    #[test]
    fn a_secret_is_found_however_its_line_is_typed() {
        for text in [
            "API_KEY: Hunter2Pass",
            "API_KEY＝Hunter2Pass",
            "API_KEY=Hunter2Pass\t# ours",
            "API_KEY=“Hunter2Pass”",
            "API_KEY=Hunter2Pass;",
            "A=1\rAPI_KEY=Hunter2Pass\rB=2",
            "数据库密码=Hunter2Pass",
            "Db:Password=Hunter2Pass",
            "NOTE='tis fine\nAPI_KEY=Hunter2Pass\nEND=it's",
        ] {
            assert!(
                Masker::default()
                    .with_env_file(text)
                    .mask("use Hunter2Pass here")
                    .starts_with("use [secret:"),
                "{text}"
            );
        }
    }

    #[test]
    fn whatever_precedes_a_secret_it_is_found() {
        for text in troupe_mangle::mangled(&[ENV], 500) {
            let masker =
                Masker::default().with_env_file(&format!("{text}\nLAST_KEY=Zq7Hunter2Pass"));
            assert!(
                masker.mask("<Zq7Hunter2Pass>").starts_with("<[secret:"),
                "{text:?}"
            );
        }
    }
}
