//! Finds the secrets in files that are no `.env` files: a tool's settings, and keys.

use super::is_secret_name;

/// Whether a file's name is one that keys and tokens are kept under.
pub fn is_key_file(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let has_ending = [".pem", ".key", ".npmrc", ".pypirc", ".tfvars", ".tfstate"]
        .iter()
        .any(|ending| name.ends_with(ending));
    let stem = name.trim_start_matches('.').split('.').next();
    let stems = [
        "credentials",
        "secrets",
        "service-account",
        "id_rsa",
        "id_ecdsa",
        "id_ed25519",
    ];
    has_ending || stem.is_some_and(|stem| stems.contains(&stem))
}

/// The password in a URL, or the token that stands in its user's place.
fn login_in(line: &str) -> Option<&str> {
    let (scheme, rest) = line.split_once("://")?;
    let authority = rest.split(|c: char| c == '/' || c.is_whitespace()).next()?;
    let (login, _host) = authority.rsplit_once('@')?;
    match login.split_once(':') {
        Some((user, "" | "x-oauth-basic")) => Some(user),
        Some((_, password)) => Some(password),
        None => (!scheme.ends_with("ssh")).then_some(login),
    }
}

/// The value of a setting whose name says that it is secret, in INI, TOML, JSON or YAML.
fn token_in(line: &str) -> Option<&str> {
    let is_around = |c: char| c.is_whitespace() || "\"',".contains(c);
    let parts = [line.split_once('='), line.split_once(": ")]
        .into_iter()
        .flatten();
    let (name, value) = parts.min_by_key(|(name, _)| name.len())?;
    let name = name.trim_matches(is_around).to_lowercase();
    let value = value.trim_matches(is_around);
    if name == "extraheader" {
        return value.rsplit(' ').next();
    }
    let is_secret = is_secret_name(&name) && !name.contains("credential");
    (is_secret && !value.starts_with("${")).then_some(value)
}

/// Each password and token in a file, and each line of a private key.
pub fn secrets_in(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    let mut is_in_key = false;
    for line in text.lines().map(str::trim) {
        if line.starts_with("-----") {
            is_in_key = line.starts_with("-----BEGIN") && line.contains("PRIVATE KEY");
        } else if is_in_key {
            found.push(line);
        } else {
            found.extend(login_in(line));
            found.extend(token_in(line));
        }
    }
    found.retain(|secret| !secret.is_empty());
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = "//registry.example.org/:_authToken=npm-1\r\nindex-url = https://me:pw-2@example.org/simple\n\
        [url \"https://tok-3@example.org/\"]\n\textraheader = Authorization: Basic b64-4==\n  \"api_key\": \"k-5=\",\n\
        -----BEGIN RSA PRIVATE KEY-----\nMII6\n-----END RSA PRIVATE KEY-----\n";

    #[test]
    fn each_kind_of_secret_is_found() {
        assert_eq!(
            secrets_in(SAMPLE),
            ["npm-1", "pw-2", "tok-3", "b64-4==", "k-5=", "MII6"]
        );
    }

    #[test]
    fn logins_by_ssh_helpers_and_certificates_are_no_secrets() {
        let text = "url = ssh://git@example.org/a\ncredential.helper = store\n_authToken=${NPM_TOKEN}\n\
            -----BEGIN CERTIFICATE-----\nMII\n-----END CERTIFICATE-----";
        assert_eq!(secrets_in(text), [""; 0]);
    }

    #[test]
    fn no_secret_spans_lines() {
        for text in troupe_mangle::mangled(&[SAMPLE], 1000) {
            assert!(
                secrets_in(&text)
                    .iter()
                    .all(|secret| !secret.contains('\n'))
            );
        }
    }
}
