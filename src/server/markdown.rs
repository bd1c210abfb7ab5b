//! Markdown from a model, as HTML in which nothing runs and nothing loads.

use pulldown_cmark::{CowStr, Event, Options, Parser, Tag, TagEnd, html};

fn safe(url: CowStr<'_>) -> CowStr<'_> {
    if ["http://", "https://", "mailto:"]
        .iter()
        .any(|scheme| url.to_ascii_lowercase().starts_with(scheme))
    {
        url
    } else {
        "#".into()
    }
}

pub fn to_html(markdown: &str) -> String {
    let events = Parser::new_ext(
        markdown,
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH,
    )
    .map(|event| match event {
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
            dest_url: safe(dest_url),
            title,
            id,
        }),
        Event::End(TagEnd::Image) => Event::End(TagEnd::Link),
        // Alignment is written as an inline style, which the page's policy forbids.
        Event::Start(Tag::Table(columns)) => Event::Start(Tag::Table(vec![
                pulldown_cmark::Alignment::None;
                columns.len()
            ])),
        other => other,
    });
    let mut out = String::new();
    html::push_html(&mut out, events);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_a_model_writes_only_plain_tags_and_web_links_come_out() {
        const PLAIN: &str = "p a em strong del code pre h1 h2 h3 h4 h5 h6 ul ol li blockquote hr br table thead tbody tr th td";
        let sample = "<script>a</script>\n\n![b](http://c/d \"e\") [f](javascript:g) <img src=h>\n\n|i|\n|:-|\n```j\"k\nl\n```";
        for html in troupe_mangle::mangled(&[sample], 3000).map(|markdown| to_html(&markdown)) {
            for tag in html
                .split('<')
                .skip(1)
                .map(|rest| rest.split('>').next().unwrap().trim_matches('/'))
            {
                let (name, attributes) = tag.split_once(' ').unwrap_or((tag, ""));
                let allowed = [
                    "href=\"#",
                    "href=\"http",
                    "href=\"mailto:",
                    "class=\"language-",
                    "start=",
                ];
                assert!(PLAIN.split(' ').any(|plain| plain == name), "{html}");
                assert!(
                    attributes.is_empty()
                        || allowed
                            .iter()
                            .any(|start| attributes.to_lowercase().starts_with(start)),
                    "{html}"
                );
            }
        }
    }
}
