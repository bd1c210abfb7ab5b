//! Markdown from a model, as HTML in which nothing runs and nothing loads.

use pulldown_cmark::{Alignment, CowStr, Event, Options, Parser, Tag, TagEnd, html};

use troupe_views::emphasis::{SPACER, with_spacers};

const SAFE_SCHEMES: [&str; 3] = ["http://", "https://", "mailto:"];

/// Renders Markdown. HTML in it becomes text, and an image becomes a link.
pub fn to_html(markdown: &str) -> String {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    let spaced = with_spacers(markdown);
    let events = Parser::new_ext(&spaced, options).map(sanitize);
    let mut out = String::new();
    html::push_html(&mut out, events);
    out.replace(SPACER, "")
}

fn sanitize(event: Event<'_>) -> Event<'_> {
    match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
        // An image would be fetched at once, and its address could carry what the model has read.
        Event::Start(
            Tag::Image {
                link_type,
                dest_url,
                title,
                id,
            }
            | Tag::Link {
                link_type,
                dest_url,
                title,
                id,
            },
        ) => Event::Start(Tag::Link {
            link_type,
            dest_url: sanitize_url(dest_url),
            title,
            id,
        }),
        Event::End(TagEnd::Image) => Event::End(TagEnd::Link),
        // Alignment is written as an inline style, which the page's policy forbids.
        Event::Start(Tag::Table(columns)) => {
            Event::Start(Tag::Table(vec![Alignment::None; columns.len()]))
        }
        other => other,
    }
}

fn sanitize_url(url: CowStr<'_>) -> CowStr<'_> {
    let lowercase = url.to_ascii_lowercase();
    if SAFE_SCHEMES
        .iter()
        .any(|scheme| lowercase.starts_with(scheme))
    {
        url
    } else {
        "#".into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN_TAGS: &str = "p a em strong del code pre h1 h2 h3 h4 h5 h6 ul ol li blockquote hr br table thead tbody tr th td";
    const SAFE_ATTRIBUTES: [&str; 5] = [
        "href=\"#",
        "href=\"http",
        "href=\"mailto:",
        "class=\"language-",
        "start=",
    ];

    fn check_tags(html: &str) {
        for rest in html.split('<').skip(1) {
            let tag = rest.split('>').next().unwrap().trim_matches('/');
            let (name, attributes) = tag.split_once(' ').unwrap_or((tag, ""));
            assert!(PLAIN_TAGS.split(' ').any(|plain| plain == name), "{html}");
            let attributes = attributes.to_lowercase();
            let is_safe = SAFE_ATTRIBUTES
                .iter()
                .any(|start| attributes.starts_with(start));
            assert!(attributes.is_empty() || is_safe, "{html}");
        }
    }

    #[test]
    fn emphasis_needs_no_spaces_in_chinese() {
        for (markdown, html) in [
            ("**注意：**文字", "<strong>注意：</strong>文字"),
            (
                "见**「甲」**和**`b`**。",
                "见<strong>「甲」</strong>和<strong><code>b</code></strong>。",
            ),
            (
                "好。**重点**。`：*甲`",
                "好。<strong>重点</strong>。<code>：*甲</code>",
            ),
        ] {
            assert_eq!(to_html(markdown), format!("<p>{html}</p>\n"));
        }
    }

    #[test]
    fn whatever_a_model_writes_only_plain_tags_and_web_links_come_out() {
        let sample = "<script>a</script>\n\n![b](http://c/d \"e\") [f](javascript:g) <img src=h>\n\n|i|\n|:-|\n```j\"k\nl\n```";
        for markdown in troupe_mangle::mangled(&[sample], 3000) {
            check_tags(&to_html(&markdown));
        }
    }
}
