use std::time::Instant;
use troupe_inference::*;
fn main() {
    let args: Vec<String> = std::env::args().collect();
    let t = Instant::now();
    let mut file = ModelFile::open(args[1].as_ref()).unwrap();
    println!("header {:?}", t.elapsed());
    let tok = file.tokenizer().unwrap();
    println!("tokenizer {:?}", t.elapsed());
    let net = Network::load(&file).unwrap();
    println!("load {:?}", t.elapsed());
    let text = std::fs::read_to_string("/work/main/docs/teams.md").unwrap();
    let ids = tok.encode(text, false).unwrap().get_ids().to_vec();
    let mut seq = Sequence::default();
    let mut at = 0;
    for spec in &args[2..] {
        let (m, n) = spec.split_once('x').unwrap();
        let (m, n): (usize, usize) = (m.parse().unwrap(), n.parse().unwrap());
        let mut best = f64::MAX;
        let mut hits = 0;
        let t0 = Instant::now();
        for _ in 0..n {
            let t = Instant::now();
            let scored = if m > 16 { 0 } else { m };
            let s = net
                .read(&mut [Segment {
                    sequence: &mut seq,
                    tokens: &ids[at..at + m],
                    scored,
                }])
                .unwrap();
            best = best.min(t.elapsed().as_secs_f64());
            for (i, s) in s.iter().enumerate() {
                let top = (0..s.len()).max_by(|a, b| s[*a].total_cmp(&s[*b])).unwrap();
                hits += (top as u32 == ids[at + i + 1]) as usize;
            }
            at += m;
        }
        println!(
            "m={m} at={at} best {:.1} ms = {:.1} tok/s; mean {:.1} ms; hits {hits}",
            best * 1e3,
            m as f64 / best,
            t0.elapsed().as_secs_f64() * 1e3 / n as f64
        );
    }
}
