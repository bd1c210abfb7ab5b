//! Packs tiktoken's `o200k_base` vocabulary into a table that the program reads in place. Loading it the usual way
//! would cost every run 40 MB and a quarter of a second.

use std::{env, error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let encoding = tiktoken_rs::o200k_base()?;
    // Ordinary tokens are numbered without holes, and the special ones follow after a gap.
    let mut tokens: Vec<_> = (0..)
        .map_while(|rank| Some((encoding.decode_bytes(&[rank]).ok()?, u64::from(rank))))
        .collect();
    tokens.sort();
    fs::write(
        Path::new(&env::var("OUT_DIR")?).join("o200k_base.fst"),
        fst::Map::from_iter(tokens)?.as_fst().as_bytes(),
    )?;
    Ok(())
}
