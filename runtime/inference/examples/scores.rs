//! Writes a GGUF model's scores after each of the tokens that it is given, as 32-bit floats, for `bench/scores.py`.
//!
//!     scores MODEL.gguf TOKEN…

use std::{error::Error, io::Write};
use troupe_inference::{ModelFile, Network, Segment, Sequence};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments
        .next()
        .ok_or("name a GGUF file, and then tokens")?;
    let tokens: Vec<u32> = arguments
        .map(|token| token.parse())
        .collect::<Result<_, _>>()?;
    let network = Network::load(&ModelFile::open(path.as_ref())?)?;
    let mut sequence = Sequence::default();
    for tokens in tokens.chunks(50) {
        let segment = Segment {
            sequence: &mut sequence,
            tokens,
            scored: tokens.len(),
        };
        for scores in network.read(&mut [segment])? {
            std::io::stdout().write_all(bytemuck::cast_slice(&scores))?;
        }
    }
    Ok(())
}
