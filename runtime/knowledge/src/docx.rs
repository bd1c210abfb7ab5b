//! The text of a Word document, as Markdown with its headings, lists and tables.

use roxmltree::{Document, Node};
use std::io::{Cursor, Read};

/// Of one part, unpacked.
const MAX_XML_BYTES: u64 = 200_000_000;
const MAIN: &str = "word/document.xml";

fn part(bytes: &[u8], name: &str) -> Result<String, String> {
    let damaged = |error: &dyn std::fmt::Display| {
        format!(
            "it is not a whole Word document ({error}); save it again as .docx, with no password"
        )
    };
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(|error| damaged(&error))?;
    let file = archive.by_name(name).map_err(|error| damaged(&error))?;
    let mut xml = String::new();
    file.take(MAX_XML_BYTES)
        .read_to_string(&mut xml)
        .map_err(|error| damaged(&error))?;
    Ok(xml)
}

pub fn to_markdown(bytes: &[u8]) -> Result<String, String> {
    let styles = part(bytes, "word/styles.xml").unwrap_or_default();
    let styles = Document::parse(&styles).ok();
    let notes = ["word/footnotes.xml", "word/endnotes.xml"].map(|name| part(bytes, name).ok());
    let mut text = String::new();
    for xml in [part(bytes, MAIN)?]
        .into_iter()
        .chain(notes.into_iter().flatten())
    {
        let document = Document::parse(&xml).map_err(|error| error.to_string())?;
        write(document.root(), styles.as_ref(), &mut text);
    }
    Ok(text)
}

fn child<'a>(node: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    node.children()
        .find(|child| child.tag_name().name() == name)
}

fn attribute<'a>(node: Node<'a, 'a>, name: &str) -> Option<&'a str> {
    node.attributes()
        .find(|attribute| attribute.name() == name)
        .map(|attribute| attribute.value())
}

/// A style's id is in the author's language, and its name is always English.
fn heading_level(properties: Node<'_, '_>, styles: Option<&Document<'_>>) -> Option<usize> {
    let id = attribute(child(properties, "pStyle")?, "val")?;
    let style = styles.and_then(|styles| {
        styles
            .root_element()
            .children()
            .find(|style| attribute(*style, "styleId") == Some(id))
    });
    let name = style
        .and_then(|style| attribute(child(style, "name")?, "val"))
        .unwrap_or(id)
        .to_lowercase();
    if name == "title" {
        return Some(1);
    }
    name.strip_prefix("heading")?
        .trim()
        .parse()
        .ok()
        .filter(|level| (1..=6).contains(level))
}

fn write(node: Node<'_, '_>, styles: Option<&Document<'_>>, text: &mut String) {
    let write_children =
        |text: &mut String| node.children().for_each(|child| write(child, styles, text));
    match node.tag_name().name() {
        "t" => *text += node.text().unwrap_or_default(),
        "tab" => text.push('\t'),
        "noBreakHyphen" => text.push('-'),
        "vertAlign" if attribute(node, "val") == Some("superscript") => text.push('^'),
        // An equation's exponent and denominator.
        name @ ("sup" | "den") => {
            text.push(if name == "sup" { '^' } else { '/' });
            write_children(text);
        }
        "br" | "cr" => text.push('\n'),
        // Formatting, what was taken out under tracked changes, and a second form of the same text box.
        "pPr" | "del" | "moveFrom" | "Fallback" => {}
        "p" => {
            let properties = child(node, "pPr");
            if let Some(level) = properties.and_then(|properties| heading_level(properties, styles))
            {
                *text += &format!("{} ", "#".repeat(level));
            } else if properties
                .and_then(|properties| child(properties, "numPr"))
                .is_some()
            {
                *text += "- ";
            }
            write_children(text);
            *text += "\n\n";
        }
        "tc" => {
            let mut cell = String::new();
            write_children(&mut cell);
            *text += &format!(
                "| {} ",
                cell.split_whitespace().collect::<Vec<_>>().join(" ")
            );
        }
        "tr" | "tbl" => {
            write_children(text);
            text.push('\n');
        }
        _ => write_children(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BODY: &str = "<body><p><pPr><pStyle val='1'/><tabs><tab/></tabs></pPr><r><t>标</t></r><r><t>题</t></r></p>\
        <p><del><r><t>old</t></r></del><r><t>a &amp; b</t></r></p><tbl><tr><tc><p><t>x</t></p></tc><tc><p><t>y</t></p></tc></tr></tbl></body>";

    fn markdown(xml: &str) -> Option<String> {
        let styles =
            Document::parse("<styles><style styleId='1'><name val='heading 1'/></style></styles>")
                .ok();
        let mut text = String::new();
        write(
            Document::parse(xml).ok()?.root(),
            styles.as_ref(),
            &mut text,
        );
        Some(text)
    }

    #[test]
    fn headings_and_tables_are_kept_and_deleted_text_is_not() {
        assert_eq!(markdown(BODY).unwrap(), "# 标题\n\na & b\n\n| x | y \n\n");
    }

    #[test]
    fn numbers_do_not_run_together() {
        let xml = "<r><t>1</t><noBreakHyphen/><t>2</t><rPr><vertAlign val='superscript'/></rPr><t>3</t><den><t>4</t></den></r>";
        assert_eq!(markdown(xml).unwrap(), "1-2^3/4");
    }

    #[test]
    fn no_markup_is_taken_for_text() {
        for xml in troupe_mangle::mangled(&[BODY], 2000) {
            assert!(
                markdown(&xml).is_none_or(|text| !text.contains("<t>")),
                "{xml}"
            );
        }
    }
}
