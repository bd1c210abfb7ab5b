//! Turns a fetched body into text, and HTML into Markdown.

use crate::fail;
use troupe_core::tool::ToolError;

const MAX_DEPTH: usize = 2000;
/// These are often left unclosed, and do not nest then.
const FLAT: &str = "br hr img meta link input source col area wbr p li dt dd th td tr option";
/// Their content is not markup.
const RAW: [&str; 4] = ["script", "style", "textarea", "title"];

/// `kind` is the content type, in lower case.
pub fn to_text(kind: &str, bytes: &[u8]) -> Result<String, ToolError> {
    let is_html = kind.contains("html");
    // Many pages name their encoding only in a `<meta>` tag.
    let head = if is_html {
        &bytes[..bytes.len().min(1024)]
    } else {
        &[]
    };
    let declared = format!("{kind} {}", String::from_utf8_lossy(head).to_lowercase());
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

/// Asked before parsing, whose time grows with the square of the depth.
fn nests_too_deep(html: &str) -> bool {
    let (html, mut open) = (html.to_ascii_lowercase(), Vec::new());
    for tag in html.split('<').skip(1) {
        let named = tag.strip_prefix('/').unwrap_or(tag);
        let name = named
            .split(|c: char| c.is_ascii_whitespace() || "/>".contains(c))
            .next()
            .unwrap_or_default();
        let closes_itself = || {
            tag.split_once('>')
                .is_some_and(|(inside, _)| inside.ends_with('/'))
                && open.contains(&"svg")
        };
        match open.last() {
            Some(raw) if RAW.contains(raw) && (named == tag || name != *raw) => {}
            _ if named != tag => open.truncate(
                open.iter()
                    .rposition(|known| *known == name)
                    .unwrap_or(open.len()),
            ),
            _ if !name.starts_with(|c: char| c.is_ascii_alphabetic()) => {}
            _ if FLAT.split(' ').any(|flat| flat == name) || closes_itself() => {}
            _ if open.len() == MAX_DEPTH => return true,
            _ => open.push(name),
        }
    }
    false
}

/// The converter recurses, and a page chooses how deep: it gets a stack that holds the most that is let through.
fn to_markdown(html: &str) -> Result<String, ToolError> {
    if nests_too_deep(html) {
        return fail(format!(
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
    Ok(thread
        .join()
        .map_err(|_| ToolError("the page cannot be read as HTML".into()))??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_nesting_counts_towards_the_limit() {
        let many = |piece: &str| piece.repeat(MAX_DEPTH + 1);
        let flat = [
            format!("<script>{}</script>", many("i<n;")),
            format!("<svg>{}</svg>", many("<circle r='1'/>")),
        ];
        for html in flat.into_iter().chain([
            many("<DIV><b>a</div>"),
            many("<li>"),
            "<div>".repeat(MAX_DEPTH),
        ]) {
            assert!(!nests_too_deep(&html), "{:.40}", html);
        }
        assert!(
            ["<div>", "<div/>", "<div></x>"]
                .iter()
                .all(|piece| nests_too_deep(&many(piece)))
        );
    }

    #[test]
    fn any_page_is_read_and_plain_text_is_left_as_it_is() {
        let page = "<meta charset='gbk'><title>t</title><h1>标题</h1><table><tr><td><a href=x>b</a></table><svg><g/></svg>";
        for text in troupe_mangle::mangled(&[page], 300) {
            assert!(to_text("text/html", text.as_bytes()).is_ok(), "{text:?}");
            assert_eq!(
                to_text("text/plain", text.as_bytes()).unwrap(),
                troupe_core::text::without_bom(&text)
            );
        }
    }
}
