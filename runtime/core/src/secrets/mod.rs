//! Keeps known secrets out of text.

mod assignments;

use aho_corasick::{AhoCorasick, MatchKind};
use assignments::assignments;
use std::{borrow::Cow, collections::BTreeMap};

const MASK_OPENING: &str = "[secret:";
/// Shorter values occur in ordinary text, so they are masked only beside their name.
const SHORTEST: usize = 8;
/// The same, under a name that says that it is a secret.
const SHORTEST_NAMED: usize = 6;
/// Passwords that are also ordinary words of a project.
const STOCK: &[&str] = &[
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
    [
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
    ]
    .iter()
    .any(|part| name.contains(part))
        || [
            "KEY", "KEYS", "PASS", "PW", "AUTH", "PAT", "DSN", "PIN", "SALT", "COOKIE",
        ]
        .into_iter()
        .any(word)
        || name.ends_with("TOKEN")
        || word("TOKEN")
        || name.ends_with("_PWD")
}

/// `.env`, `.env.local` and `prod.env`, but not the templates that people commit.
pub fn is_env_file(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let template = ["example", "sample", "template", "dist"]
        .iter()
        .any(|part| name.split('.').any(|p| p == *part));
    !template && (name.ends_with(".env") || name.starts_with(".env.") || name == ".envrc")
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
        for (name, value, assignment) in assignments(crate::text::without_bom(text)) {
            let (secret, stock) = (
                is_secret_name(name) || looks_secret(value),
                STOCK.contains(&value.to_lowercase().as_str()),
            );
            if value.is_empty() || is_switch(value) || !secret && (stock || value.len() < SHORTEST)
            {
                continue;
            }
            if secret
                && !stock
                && value.len() >= SHORTEST_NAMED
                && !value
                    .bytes()
                    .all(|b| b.is_ascii_digit() && value.len() < SHORTEST)
            {
                // A key block may be shown a line at a time, and a URL's password apart from its URL.
                let parts = value
                    .lines()
                    .flat_map(|line| line.split("\\n"))
                    .map(str::trim)
                    .chain(url_password(value))
                    .chain(value.strip_suffix([';', ',']));
                let parts = parts
                    .filter(|part| part.len() >= SHORTEST && !part.starts_with("-----"))
                    .chain([value]);
                masks.extend(parts.map(|part| (part.to_owned(), mask(name))));
            } else if let Some(start) = assignment.strip_suffix(value) {
                masks.push((assignment.to_owned(), format!("{start}{}", mask(name))));
                masks.push((format!("{name}={value}"), format!("{name}={}", mask(name))));
            }
        }
        self.extended(masks)
    }

    fn extended(&self, more: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut masks = self.masks.clone();
        more.into_iter()
            .for_each(|(secret, mask)| _ = masks.entry(secret).or_insert(mask));
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(masks.keys())
            .ok();
        let finder = finder
            .filter(|_| !masks.is_empty())
            .map(|finder| (finder, masks.values().cloned().collect()));
        Self {
            longest: masks.keys().map(String::len).max().unwrap_or(0),
            masks,
            finder,
        }
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.finder {
            Some((finder, masks)) if finder.is_match(text) => {
                finder.replace_all(text, masks).into()
            }
            _ => text.into(),
        }
    }

    /// Whether `text` holds a value that is masked everywhere, and not only beside its name.
    pub fn holds_secret(&self, text: &str) -> bool {
        self.masks
            .iter()
            .any(|(secret, mask)| mask.starts_with(MASK_OPENING) && text.contains(secret))
    }

    /// Takes from `pending` and masks all that cannot be the start of a secret; with `last`, everything.
    pub fn drain(&self, pending: &mut Vec<u8>, last: bool) -> Vec<u8> {
        let Some((finder, masks)) = &self.finder else {
            return std::mem::take(pending);
        };
        let may_start = |at: &usize| {
            self.masks
                .keys()
                .any(|secret| secret.as_bytes().starts_with(&pending[*at..]))
        };
        let undecided = (pending.len().saturating_sub(self.longest)..pending.len())
            .find(may_start)
            .filter(|_| !last);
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
            self.masks
                .values()
                .any(|mask| mask.ends_with(found))
                .then_some(found)
        })
    }
}

fn mask(name: &str) -> String {
    format!("{MASK_OPENING}{name}]")
}

fn is_switch(value: &str) -> bool {
    ["true", "false", "none", "null"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word))
}

/// Under a name that does not say so: a URL with a password or a query, or a token that is no ordinary word.
/// Masking model names, paths and addresses would mangle ordinary output.
fn looks_secret(value: &str) -> bool {
    let class = |b: u8| (b.is_ascii_digit(), b.is_ascii_uppercase());
    let is_random = |run: &str| {
        let switches = run
            .as_bytes()
            .windows(2)
            .filter(|pair| class(pair[0]) != class(pair[1]) && class(pair[0]) != (false, true))
            .count();
        run.len() >= SHORTEST
            && (switches >= 3
                || run.len() >= 20
                || run.bytes().filter(u8::is_ascii_digit).count() >= 6)
    };
    let is_url = value.contains("://");
    let long_token = value.len() >= 24
        && value.is_ascii()
        && !value.contains(['/', ' ', ','])
        && !value.starts_with(['.', '~'])
        && value.matches(['-', '.']).count() < 3;
    url_password(value).is_some()
        || value.contains('\n')
        || value.starts_with("-----BEGIN")
        || is_url && value.contains('?')
        || long_token
        || value
            .split(|c: char| !c.is_ascii_alphanumeric())
            .any(is_random)
        || ["secret", "password", "token"].iter().any(|word| {
            value.len() >= 12 && !value.contains('/') && value.to_lowercase().contains(word)
        })
}

fn url_password(value: &str) -> Option<&str> {
    Some(
        value
            .split_once("://")?
            .1
            .rsplit_once('@')?
            .0
            .split_once(':')?
            .1,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENV: &str = "\u{feff}DEBUG=true\r\nNODE_ENV=production\nPORT=3000\nAPP=MyCoolApp\nMODEL=gpt-4o-mini\nADMIN_PASSWORD=Hunter2\nHOST=http://localhost:3000/api\n\
        export API_KEY = \"sk-9f8e7d6c5b4a\" # ours\nDB=postgres://app:Xy7pQ2mLk9@db/app\nDB_PASSWORD=postgres\n\
        PEM='-----BEGIN-----\nMIIEvQIBADANBgkq\n-----END-----'\nOTHER=a8F3kL9pQ2xZ\n密码_KEY=我的很长的口令\n";

    #[test]
    fn secrets_go_and_settings_stay() {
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
        let prose = "true: in production, MyCoolApp on gpt-4o-mini and postgres listens beside http://localhost:3000/api";
        assert_eq!(masker.mask(prose), prose);
        assert_eq!(masker.mask("login Xy7pQ2mLk9"), "login [secret:DB]");
        assert!(masker.holds_secret("a8F3kL9pQ2xZ") && !masker.holds_secret("APP=MyCoolApp make"));
        let block =
            Masker::default().with_env_file("CFG=\"a\nauth: required\nbob9Xk2Lm=otherpw77\n\"");
        assert_eq!(
            block.mask("required bob9Xk2Lm=otherpw77"),
            "required [secret:CFG]"
        );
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
