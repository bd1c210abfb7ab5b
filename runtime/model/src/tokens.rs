//! Token counts with OpenAI's `o200k_base`: an estimate for any other model, never the bill.

use std::{collections::HashSet, sync::OnceLock};
use tiktoken_rs::CoreBPE;
use troupe_core::{context::estimate, ports::Tokenizer, text};

/// Merging is quadratic in the length of an unbroken run, and the splitter fails on a very long one.
const SLICE_BYTES: usize = 4096;

/// Loads its vocabulary when first asked.
#[derive(Default)]
pub struct Tiktoken(OnceLock<Option<CoreBPE>>);

impl Tokenizer for Tiktoken {
    fn count(&self, mut rest: &str) -> u32 {
        let (vocabulary, no_special) = (self.0.get_or_init(|| tiktoken_rs::o200k_base().ok()), HashSet::new());
        let mut tokens = 0;
        while !rest.is_empty() {
            let slice = text::head(rest, SLICE_BYTES);
            let exact = vocabulary.as_ref().and_then(|vocabulary| vocabulary.count(slice, &no_special).ok());
            tokens += exact.map_or_else(|| estimate(slice), |count| count as u32);
            rest = &rest[slice.len()..];
        }
        tokens
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_estimate_stays_near_the_real_count() {
        let tokenizer = Tiktoken::default();
        let mut random = fastrand::Rng::with_seed(1);
        let encoded: String = (0..4000).map(|_| random.alphanumeric()).collect();
        let chinese = "这个函数在解析带引号的逗号时会出错，请先阅读测试，再修改实现。".repeat(40);
        let json = r#"{"id": 1024, "tags": ["a", "b"], "path": "/usr/lib/x86_64"},"#.repeat(40);
        for text in [include_str!("http.rs"), &encoded, &chinese, &json] {
            let ratio = f64::from(estimate(text)) / f64::from(tokenizer.count(text));
            assert!((0.85..1.6).contains(&ratio), "{ratio} for {}", text::head(text, 40));
        }
        assert!(tokenizer.count(&" ".repeat(200_000)) > 0);
    }
}
