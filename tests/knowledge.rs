//! Knowledge bases, with the real model and the real lancedb.

use crate::support::*;

fn best(s: &Stage, query: &str) -> String {
    s.json(0, &["kb", "search", "笔记", query])[0]["path"]
        .as_str()
        .unwrap_or_default()
        .rsplit('/')
        .next()
        .unwrap()
        .into()
}

fn pdf(text: &str) -> String {
    let stream = format!("BT /F1 12 Tf 72 720 Td ({text}) Tj ET");
    let objects = [
        "<< /Type /Catalog /Pages 2 0 R >>".into(),
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>".into(),
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R /Resources << /Font << /F1 5 0 R >> >> >>".into(),
        format!("<< /Length {} >>\nstream\n{stream}\nendstream", stream.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
    ];
    let (mut file, mut table) = (
        String::from("%PDF-1.4\n"),
        String::from("xref\n0 6\n0000000000 65535 f \n"),
    );
    for (n, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{n} 0 obj\n{object}\nendobj\n");
    }
    format!(
        "{file}{table}trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n{}\n%%EOF\n",
        file.len()
    )
}

#[test]
fn documents_are_found_by_meaning_and_by_words_and_followed_as_they_change() {
    let s = Stage::new();
    s.put(
        "docs/ferry.MD",
        "\u{feff}# Ferries\r\nThe last boat to the island leaves at ten in the evening.\r\n",
    );
    s.put("docs/茶.txt", "绿茶应该用八十度左右的水冲泡，不宜用沸水。");
    s.put(
        "docs/it's.html",
        "<h1>Bees</h1><script>x()</script><p>A hive holds one queen and many workers.</p>",
    );
    s.put(
        "docs/paper.pdf",
        pdf("Glaciers carve deep valleys over thousands of years."),
    );
    s.put(
        "docs/retry.rs",
        "const ZQX_4471: u32 = 3; // how often a payment is tried again",
    );
    for (name, content) in [
        ("broken.pdf", "%PDF-1.4 junk"),
        ("prod.env", "A=topsecret"),
        ("id_rsa", "topsecret"),
        ("skipped.md", "topsecret"),
        (".gitignore", "skipped.md"),
    ] {
        s.put(format!("docs/{name}"), content);
    }
    let added = s.troupe(&["kb", "add", "笔记", "docs"]);
    has(added.out, "5 files indexed");
    has(added.err, "broken.pdf");
    let mut asked = s.command(&["kb", "search", "笔记", "-", "--json", "--top", "9"]);
    s.put(
        "../queries",
        "最后一班船几点开？\n冲泡\ninsects that make honey\nice and mountains\nZQX_4471\n",
    );
    let lines = String::from_utf8(
        asked
            .stdin(std::fs::File::open(s.root.path().join("queries")).unwrap())
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    lacks(&lines, "topsecret");
    let firsts: Vec<Value> = lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()[0]["title"].clone())
        .collect();
    assert_eq!(firsts, ["Ferries", "茶", "Bees", "paper", "retry"]);
    s.shell("cd docs; rm ferry.MD \"it's.html\"; echo 'Trains run all night.' >茶.txt");
    has(
        s.troupe(&["kb", "add", "笔记", "docs"]).out,
        "1 file indexed, 2 unchanged, 2 removed",
    );
    assert_eq!(best(&s, "trains"), "茶.txt");
    s.troupe(&["kb", "remove", "笔记"]);
    assert_eq!(s.json(0, &["kb", "list"]), json!([]));
}

#[test]
fn a_selection_is_recalled_restored_and_survives_a_failure() {
    let s = Stage::new();
    s.put(
        "docs/ops.md",
        "The staging database is restored every Monday from the vault named osprey.",
    );
    s.put(
        "docs/cake.md",
        "Bake the sponge for twenty minutes. Oven code KX-9921.",
    );
    s.troupe(&["kb", "add", "笔记", "docs"]);
    let question = "When is the staging database restored?";
    s.model.script([
        call([tool(
            "kb_search",
            json!({"query": "Which server has ticket KX-9921 open?"}),
        )]),
        say("done"),
    ]);
    s.troupe(&["run", "--kb", "笔记", question]);
    assert!(
        s.model.last().results()[0].contains("sponge")
            && !s.model.requests()[0].raw.contains("osprey")
    );
    s.troupe(&["run", "--mode", "qa", "--kb", "笔记", question]);
    s.troupe(&["run", "--session", "last", question]);
    assert!(
        s.model.last().said_by("user").matches("osprey").count() == 1
            && !s.model.last().raw.contains("sponge")
    );
    s.troupe(&["kb", "remove", "笔记"]);
    has(
        s.troupe(&["run", "--session", "last", question]).err,
        "could not be searched",
    );
    has(
        s.exits(2, &["run", "--kb", "笔记", question]).err,
        "unknown knowledge base",
    );
}

#[test]
fn indexing_survives_a_kill_and_the_base_is_searchable_meanwhile() {
    let s = Stage::new();
    s.put("docs/a.txt", "Otters hold hands while they sleep.");
    s.troupe(&["kb", "add", "笔记", "docs"]);
    (0..12).for_each(|n| {
        s.put(
            format!("docs/{n}.txt"),
            format!("Entry {n} of the ledger lists goods and prices. ").repeat(60),
        )
    });
    let process = s.start(&["kb", "add", "笔记", "docs"]);
    until(|| s.json(0, &["kb", "list"])[0]["chunks"] != 1);
    process.signal(libc::SIGSTOP);
    assert_eq!(best(&s, "otters"), "a.txt");
    drop(process);
    s.troupe(&["kb", "add", "笔记"]);
    let hits = s.json(0, &["kb", "search", "笔记", "ledger", "--top", "200"]);
    let distinct: std::collections::HashSet<String> = hits
        .as_array()
        .unwrap()
        .iter()
        .map(|hit| format!("{}{}", hit["path"], hit["chunk"]))
        .collect();
    let base = &s.json(0, &["kb", "list"])[0];
    assert_eq!(
        (&base["files"], &base["chunks"]),
        (&json!(13), &json!(distinct.len()))
    );
}
