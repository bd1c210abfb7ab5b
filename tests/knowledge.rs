//! Knowledge bases, with the real model and the real lancedb.

use crate::support::*;
use std::{collections::HashSet, fs::File, sync::LazyLock};

/// A PDF of one page with this text.
fn pdf(text: &str) -> String {
    let stream = format!("BT /F1 12 Tf 72 720 Td ({text}) Tj ET");
    let objects = [
        "<< /Type /Catalog /Pages 2 0 R >>".into(),
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>".into(),
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R /Resources << /Font << /F1 5 0 R >> >> >>".into(),
        format!("<< /Length {} >>\nstream\n{stream}\nendstream", stream.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
    ];
    let mut file = String::from("%PDF-1.4\n");
    let mut table = String::from("xref\n0 6\n0000000000 65535 f \n");
    for (n, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{n} 0 obj\n{object}\nendobj\n");
    }
    format!(
        "{file}{table}trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n{}\n%%EOF\n",
        file.len()
    )
}

/// The file name of the best hit for `query`.
fn best(stage: &Stage, query: &str) -> String {
    let hits = stage.json(0, &["kb", "search", "笔记", query]);
    let path = hits[0]["path"].as_str().unwrap_or_default();
    path.rsplit('/').next().unwrap().into()
}

/// Five documents of different kinds, a broken one, and three files that must not be indexed.
fn put_documents(stage: &Stage) {
    let paper = pdf("Glaciers carve deep valleys over thousands of years.");
    for (name, content) in [
        (
            "ferry.MD",
            "\u{feff}# Ferries\r\nThe last boat to the island leaves at ten in the evening.\r\n",
        ),
        ("茶.txt", "绿茶应该用八十度左右的水冲泡，不宜用沸水。"),
        (
            "it's.html",
            "<h1>Bees</h1><script>x()</script><p>A hive holds one queen and many workers.</p>",
        ),
        ("paper.pdf", paper.as_str()),
        (
            "retry.rs",
            "const ZQX_4471: u32 = 3; // how often a payment is tried again",
        ),
        ("broken.pdf", "%PDF-1.4 junk"),
        ("prod.env", "A=topsecret"),
        ("id_rsa", "topsecret"),
        ("skipped.md", "topsecret"),
        (".gitignore", "skipped.md"),
    ] {
        stage.put(format!("docs/{name}"), content);
    }
}

/// Searches for each line of `queries` in one process, and gives a line of JSON for each.
fn search_each(stage: &Stage, queries: &str) -> String {
    stage.put("../queries", queries);
    let input = File::open(stage.root.path().join("queries")).unwrap();
    let mut command = stage.command(&["kb", "search", "笔记", "-", "--json", "--top", "9"]);
    let output = command.stdin(input).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// What came of a base that was filled, searched, updated and removed.
struct Lifecycle {
    added: Ran,
    hits: String,
    updated: Ran,
    best_after_update: String,
    list_after_removal: Value,
}

/// Loading the model is slow, so these tests share one base.
static LIFECYCLE: LazyLock<Lifecycle> = LazyLock::new(|| {
    let stage = Stage::new();
    put_documents(&stage);
    let added = stage.troupe(&["kb", "add", "笔记", "docs"]);
    let queries =
        "最后一班船几点开？\n冲泡\ninsects that make honey\nice and mountains\nZQX_4471\n";
    let hits = search_each(&stage, queries);
    stage.shell("cd docs; rm ferry.MD \"it's.html\"; echo 'Trains run all night.' >茶.txt");
    let updated = stage.troupe(&["kb", "add", "笔记", "docs"]);
    let best_after_update = best(&stage, "trains");
    stage.troupe(&["kb", "remove", "笔记"]);
    Lifecycle {
        added,
        hits,
        updated,
        best_after_update,
        list_after_removal: stage.json(0, &["kb", "list"]),
    }
});

#[test]
fn every_kind_of_document_is_indexed() {
    has(&LIFECYCLE.added.out, "5 files indexed");
}

#[test]
fn a_broken_document_is_named() {
    has(&LIFECYCLE.added.err, "broken.pdf");
}

#[test]
fn private_files_are_never_found() {
    lacks(&LIFECYCLE.hits, "topsecret");
}

#[test]
fn each_query_finds_its_document_first() {
    let titles: Vec<Value> = LIFECYCLE
        .hits
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()[0]["title"].clone())
        .collect();
    assert_eq!(titles, ["Ferries", "茶", "Bees", "paper", "retry"]);
}

#[test]
fn an_update_indexes_only_what_changed() {
    has(
        &LIFECYCLE.updated.out,
        "1 file indexed, 2 unchanged, 2 removed",
    );
}

#[test]
fn a_changed_document_is_found_by_its_new_text() {
    assert_eq!(LIFECYCLE.best_after_update, "茶.txt");
}

#[test]
fn a_removed_base_is_not_listed() {
    assert_eq!(LIFECYCLE.list_after_removal, json!([]));
}

/// What came of sessions that were given a base.
struct Selection {
    /// The requests of a turn that has tools, and searches for the cake.
    with_tools: Vec<Request>,
    /// The last request of two turns without tools, of which only the first names the base.
    without_tools: Request,
    turn_after_removal: Ran,
    session_after_removal: Ran,
}

/// Loading the model is slow, so these tests share one base.
static SELECTION: LazyLock<Selection> = LazyLock::new(|| {
    let stage = Stage::new();
    stage.put(
        "docs/ops.md",
        "The staging database is restored every Monday from the vault named osprey.",
    );
    stage.put(
        "docs/cake.md",
        "Bake the sponge for twenty minutes. Oven code KX-9921.",
    );
    stage.troupe(&["kb", "add", "笔记", "docs"]);
    let question = "When is the staging database restored?";
    let search = tool(
        "kb_search",
        json!({"query": "Which server has ticket KX-9921 open?"}),
    );
    stage.model.script([call([search]), say("done")]);
    stage.troupe(&["run", "--kb", "笔记", question]);
    let with_tools = stage.model.requests();
    stage.troupe(&["run", "--mode", "qa", "--kb", "笔记", question]);
    stage.troupe(&["run", "--session", "last", question]);
    let without_tools = stage.model.last();
    stage.troupe(&["kb", "remove", "笔记"]);
    let turn_after_removal = stage.troupe(&["run", "--session", "last", question]);
    let session_after_removal = stage.exits(2, &["run", "--kb", "笔记", question]);
    Selection {
        with_tools,
        without_tools,
        turn_after_removal,
        session_after_removal,
    }
});

#[test]
fn the_model_can_search_a_selected_base() {
    let results = SELECTION.with_tools.last().unwrap().results();
    has(&results[0], "sponge");
}

#[test]
fn nothing_is_recalled_for_a_model_that_can_search() {
    lacks(&SELECTION.with_tools[0].raw, "osprey");
}

#[test]
fn a_passage_is_recalled_once_for_a_model_without_tools() {
    let prompts = SELECTION.without_tools.said_by("user");
    assert_eq!(prompts.matches("osprey").count(), 1);
}

#[test]
fn an_unrelated_passage_is_not_recalled() {
    lacks(&SELECTION.without_tools.raw, "sponge");
}

#[test]
fn a_session_goes_on_after_its_base_is_removed() {
    has(&SELECTION.turn_after_removal.err, "could not be searched");
}

#[test]
fn an_unknown_base_cannot_be_selected() {
    has(
        &SELECTION.session_after_removal.err,
        "unknown knowledge base",
    );
}

/// What came of indexing that was suspended, killed and started again.
struct Interrupted {
    best_while_suspended: String,
    /// The base's entry in the list, at the end.
    base: Value,
    /// How many different chunks a search finds, at the end.
    distinct_chunks: usize,
}

/// Indexing is slow, so these tests share one base.
static INTERRUPTED: LazyLock<Interrupted> = LazyLock::new(|| {
    let stage = Stage::new();
    stage.put("docs/a.txt", "Otters hold hands while they sleep.");
    stage.troupe(&["kb", "add", "笔记", "docs"]);
    for n in 0..12 {
        let entry = format!("Entry {n} of the ledger lists goods and prices. ");
        stage.put(format!("docs/{n}.txt"), entry.repeat(60));
    }
    let process = stage.start(&["kb", "add", "笔记", "docs"]);
    until(|| stage.json(0, &["kb", "list"])[0]["chunks"] != 1);
    process.signal(libc::SIGSTOP);
    let best_while_suspended = best(&stage, "otters");
    drop(process);
    stage.troupe(&["kb", "add", "笔记"]);
    let hits = stage.json(0, &["kb", "search", "笔记", "ledger", "--top", "200"]);
    let chunks: HashSet<String> = hits
        .as_array()
        .unwrap()
        .iter()
        .map(|hit| format!("{}{}", hit["path"], hit["chunk"]))
        .collect();
    let list = stage.json(0, &["kb", "list"]);
    Interrupted {
        best_while_suspended,
        base: list[0].clone(),
        distinct_chunks: chunks.len(),
    }
});

#[test]
fn a_base_is_searchable_while_it_is_indexed() {
    assert_eq!(INTERRUPTED.best_while_suspended, "a.txt");
}

#[test]
fn killed_indexing_is_finished_with_each_chunk_once() {
    assert_eq!(INTERRUPTED.base["files"], 13);
    assert_eq!(INTERRUPTED.base["chunks"], INTERRUPTED.distinct_chunks);
}

/// A stage whose troupe is a copy, with no second program beside it.
fn without_the_second_program() -> (Stage, std::process::Command) {
    let stage = Stage::new();
    stage.put("docs/a.md", "text");
    let copy = stage.root.path().join("copy");
    stage.shell(&format!("cp '{}' ../copy", env!("CARGO_BIN_EXE_troupe")));
    let mut command = stage.program(copy.to_str().unwrap());
    command.args(["kb", "add", "notes", "docs"]);
    (stage, command)
}

#[test]
fn a_missing_second_program_is_named() {
    let (_stage, mut command) = without_the_second_program();
    let output = command.env("PATH", "/nonexistent").output().unwrap();
    has(
        String::from_utf8_lossy(&output.stderr),
        "need the program `troupe-knowledge`",
    );
}

#[test]
fn the_second_program_is_found_on_the_path() {
    let (_stage, mut command) = without_the_second_program();
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_troupe-knowledge")).with_file_name("");
    let output = command.env("PATH", folder).output().unwrap();
    has(String::from_utf8_lossy(&output.stdout), "1 file indexed");
}

#[test]
fn a_second_program_of_another_version_says_so() {
    let mut command = Stage::new().program(env!("CARGO_BIN_EXE_troupe-knowledge"));
    let output = command.current_dir("/").arg("0").output().unwrap();
    has(String::from_utf8_lossy(&output.stdout), "another version");
}

#[test]
fn word_and_utf_16_documents_are_indexed() {
    let stage = Stage::new();
    let body = "<w:p><w:r><w:t>冰川雕刻出</w:t></w:r><w:r><w:t>深谷。</w:t></w:r></w:p>";
    let space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main";
    stage.put(
        "word/document.xml",
        format!("<w:document xmlns:w=\"{space}\"><w:body>{body}</w:body></w:document>"),
    );
    stage.put(
        "notes/tea.txt",
        utf16("\u{feff}Green tea wants cooler water.\r\n"),
    );
    stage.shell("python3 -m zipfile -c notes/报告.docx word");
    stage.troupe(&["kb", "add", "笔记", "notes"]);
    assert_eq!(
        [best(&stage, "冰川雕刻出深谷"), best(&stage, "green tea")],
        ["报告.docx", "tea.txt"]
    );
}

#[test]
fn a_search_follows_edits_removals_and_new_files() {
    let stage = Stage::new();
    stage.put("notes/ferry.md", "The last ferry leaves at ten.");
    stage.put("notes/old.md", "The ferry is free.");
    stage.troupe(&["kb", "add", "笔记", "notes"]);
    stage.shell("cd notes; rm old.md; echo 'The last ferry leaves at nine.' > ferry.md; echo 'The ferry takes bicycles.' > new.md");
    let hits = stage
        .json(0, &["kb", "search", "笔记", "ferry"])
        .to_string();
    has_all(&hits, &["at nine", "bicycles"]);
    for outdated in ["at ten", "is free", "stale"] {
        lacks(&hits, outdated);
    }
}

#[test]
fn a_hit_from_a_folder_that_is_away_is_marked() {
    let stage = Stage::new();
    stage.put("notes/ferry.md", "The last ferry leaves at ten.");
    stage.troupe(&["kb", "add", "笔记", "notes"]);
    stage.shell("mv notes away");
    has(
        stage.troupe(&["kb", "search", "笔记", "ferry"]).out,
        "out of date",
    );
}
