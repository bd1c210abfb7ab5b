//! Binary content in a patch: a zlib stream in git's base 85.

use flate2::{Compression, write::ZlibEncoder};
use std::io::Write;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const LINE_BYTES: usize = 52;

/// Writes a `literal` section, which holds the whole of `bytes`, and the empty line that ends it.
pub fn write_literal(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(format!("literal {}\n", bytes.len()).as_bytes());
    for line in compress(bytes).chunks(LINE_BYTES) {
        // A line begins with its length: `A` to `Z` for 1 to 26, and `a` to `z` for 27 to 52.
        out.push(DIGITS[9 + line.len()]);
        for group in line.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let word = u32::from_be_bytes(padded);
            for place in (0..5).rev() {
                out.push(DIGITS[(word / 85u32.pow(place) % 85) as usize]);
            }
        }
        out.push(b'\n');
    }
    out.push(b'\n');
}

fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder
        .write_all(bytes)
        .and_then(|()| encoder.finish())
        .expect("writing to a Vec cannot fail")
}

#[cfg(test)]
mod tests {
    use super::*;
    use flate2::read::ZlibDecoder;
    use std::io::Read;

    fn digit_value(digit: u8) -> u32 {
        DIGITS.iter().position(|known| *known == digit).unwrap() as u32
    }

    fn decode_line(line: &[u8]) -> Vec<u8> {
        let length = match line[0] {
            letter @ b'A'..=b'Z' => letter - b'A' + 1,
            letter => letter - b'a' + 27,
        };
        let mut bytes = Vec::new();
        for group in line[1..].chunks(5) {
            let word: u32 = group
                .iter()
                .fold(0, |word, digit| word * 85 + digit_value(*digit));
            bytes.extend(word.to_be_bytes());
        }
        bytes.truncate(usize::from(length));
        bytes
    }

    #[track_caller]
    fn check_round_trip(bytes: &[u8]) {
        let mut out = Vec::new();
        write_literal(&mut out, bytes);
        let text = String::from_utf8(out).unwrap();
        let (header, lines) = text.strip_suffix("\n\n").unwrap().split_once('\n').unwrap();
        assert_eq!(header, format!("literal {}", bytes.len()));

        let zlib: Vec<u8> = lines
            .lines()
            .flat_map(|line| decode_line(line.as_bytes()))
            .collect();
        let mut decoded = Vec::new();
        ZlibDecoder::new(&zlib[..])
            .read_to_end(&mut decoded)
            .unwrap();
        assert_eq!(decoded, bytes);
    }

    fn noise(length: usize) -> Vec<u8> {
        let mut rng = fastrand::Rng::with_seed(7);
        (0..length).map(|_| rng.u8(..)).collect()
    }

    #[test]
    fn empty_content_round_trips() {
        check_round_trip(&[]);
    }

    #[test]
    fn content_round_trips_whatever_the_length_of_its_last_line() {
        for length in 1..=2 * LINE_BYTES {
            check_round_trip(&noise(length));
        }
    }

    #[test]
    fn content_of_several_blocks_round_trips() {
        check_round_trip(&noise(150_000));
        check_round_trip(&vec![0; 150_000]);
    }
}
