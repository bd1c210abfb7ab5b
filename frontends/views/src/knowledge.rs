//! What indexing did, in words.

use troupe::{knowledge::IndexReport, text::count};

/// One line that counts the files and chunks of an indexing run.
pub fn describe_indexing(base: &str, report: &IndexReport) -> String {
    format!(
        "{base}: {} indexed, {} unchanged, {} removed, {} left out; {} in all.",
        count(report.changed, "file"),
        report.unchanged,
        report.removed,
        report.left_out.len(),
        count(report.chunks, "chunk")
    )
}

/// A line for each file that was not indexed.
pub fn describe_left_out(report: &IndexReport) -> Vec<String> {
    let files = report.left_out.iter();
    files
        .map(|(path, why)| format!("Left out {path}: {why}"))
        .collect()
}
