//! Turns a fetched body into text, and HTML into Markdown.

use crate::{ToolError, refuse};

const MAX_DEPTH: usize = 2000;
/// These are often left unclosed, and do not nest then.
const FLAT_TAGS: &str = "br hr img meta link input source col area wbr p li dt dd th td tr option";
/// Their content is not markup.
const RAW_TEXT_TAGS: [&str; 4] = ["script", "style", "textarea", "title"];

/// Decodes a body, and turns it into Markdown if it is HTML. `content_type` is in lower case.
pub fn to_text(content_type: &str, bytes: &[u8]) -> Result<String, ToolError> {
    let is_html = content_type.contains("html");
    // Many pages name their encoding only in a `<meta>` tag.
    let head = if is_html {
        &bytes[..bytes.len().min(1024)]
    } else {
        &[]
    };
    let declared = format!(
        "{content_type} {}",
        String::from_utf8_lossy(head).to_lowercase()
    );
    let label = declared.split_once("charset=").and_then(|(_, rest)| {
        rest.trim_start_matches(['"', '\''])
            .split(['"', '\'', ' ', ';', '>'])
            .next()
    });
    let encoding = label.and_then(|label| encoding_rs::Encoding::for_label(label.as_bytes()));
    let content = encoding.unwrap_or(encoding_rs::UTF_8).decode(bytes).0;
    if is_html {
        to_markdown(&content)
    } else {
        Ok(content.into_owned())
    }
}

/// Whether elements nest beyond the limit. Asked before parsing, whose time grows with the square
/// of the depth.
fn nests_too_deep(html: &str) -> bool {
    let html = html.to_ascii_lowercase();
    let mut open: Vec<&str> = Vec::new();
    for tag in html.split('<').skip(1) {
        let is_closing = tag.starts_with('/');
        let name = tag_name(tag);
        if let Some(&innermost) = open.last()
            && RAW_TEXT_TAGS.contains(&innermost)
            && (!is_closing || name != innermost)
        {
            continue;
        }
        if is_closing {
            if let Some(depth) = open.iter().rposition(|known| *known == name) {
                open.truncate(depth);
            }
        } else if opens_element(tag, name, &open) {
            if open.len() == MAX_DEPTH {
                return true;
            }
            open.push(name);
        }
    }
    false
}

/// `tag` is the text that follows a `<`.
fn tag_name(tag: &str) -> &str {
    let tag = tag.strip_prefix('/').unwrap_or(tag);
    let mut words = tag.split(|c: char| c.is_ascii_whitespace() || "/>".contains(c));
    words.next().unwrap_or_default()
}

/// Whether what follows this start tag lies one level deeper.
fn opens_element(tag: &str, name: &str, open: &[&str]) -> bool {
    let is_element = name.starts_with(|c: char| c.is_ascii_alphabetic());
    if !is_element || FLAT_TAGS.split(' ').any(|flat| flat == name) {
        return false;
    }
    let ends_in_slash = tag
        .split_once('>')
        .is_some_and(|(inside, _)| inside.ends_with('/'));
    let closes_itself = ends_in_slash && open.contains(&"svg");
    !closes_itself
}

/// Converts HTML on a thread of its own. The converter recurses, and a page chooses how deep, so
/// the thread gets a stack that holds the most that is let through.
fn to_markdown(html: &str) -> Result<String, ToolError> {
    if nests_too_deep(html) {
        return refuse(format!(
            "the page nests more than {MAX_DEPTH} elements deep"
        ));
    }
    let html = html.replace("src=\"data:", "data-src=\"");
    let convert = move || {
        htmd::HtmlToMarkdown::builder()
            .skip_tags(vec!["script", "style", "noscript", "svg", "template"])
            .build()
            .convert(&html)
    };
    let thread = std::thread::Builder::new()
        .stack_size(1 << 30)
        .spawn(convert)?;
    match thread.join() {
        Ok(markdown) => Ok(markdown?),
        Err(_) => refuse("the page cannot be read as HTML"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = "<meta charset='gbk'><title>t</title><h1>标题</h1><table><tr><td><a href=x>b</a></table><svg><g/></svg>";

    fn many(piece: &str) -> String {
        piece.repeat(MAX_DEPTH + 1)
    }

    #[test]
    fn only_real_nesting_counts_towards_the_limit() {
        for html in [
            format!("<script>{}</script>", many("i<n;")),
            format!("<svg>{}</svg>", many("<circle r='1'/>")),
            many("<DIV><b>a</div>"),
            many("<li>"),
            "<div>".repeat(MAX_DEPTH),
        ] {
            assert!(!nests_too_deep(&html), "{html:.40}");
        }
    }

    #[test]
    fn nesting_beyond_the_limit_is_noticed() {
        for piece in ["<div>", "<div/>", "<div></x>"] {
            assert!(nests_too_deep(&many(piece)), "{piece}");
        }
    }

    #[test]
    fn any_page_is_read() {
        for text in troupe_mangle::mangled(&[PAGE], 300) {
            assert!(to_text("text/html", text.as_bytes()).is_ok(), "{text:?}");
        }
    }

    #[test]
    fn plain_text_is_left_as_it_is() {
        for text in troupe_mangle::mangled(&[PAGE], 300) {
            assert_eq!(
                to_text("text/plain", text.as_bytes()).unwrap(),
                troupe_core::text::without_bom(&text)
            );
        }
    }
}
