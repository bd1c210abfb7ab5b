//! How near each of some tools is to a conversation, by the words that they share.

use crate::discovery::terms;
use std::collections::{BTreeMap, BTreeSet};
use troupe_core::tool::ToolSpec;

/// Words that a conversation and a tool's description share without being about the same thing.
const FILLERS: &str = "i you it its is are be was do can if on at as by from this these not no one all any more only have has your what";

#[derive(Default)]
pub struct ToolVocabulary {
    tools: Vec<(String, BTreeSet<String>)>,
    /// The square of each term's weight, which grows with its rarity among the tools.
    weights: BTreeMap<String, f32>,
}

impl ToolVocabulary {
    /// `keywords` gives a tool's further words, among them the Chinese ones.
    pub fn new<'a>(specs: &[ToolSpec], keywords: impl Fn(&str) -> &'a str) -> Self {
        let mut vocabulary = Self::default();
        for ToolSpec {
            name, description, ..
        } in specs
        {
            let own = Self::terms_of(&format!("{name} {description} {}", keywords(name)));
            for term in &own {
                *vocabulary.weights.entry(term.clone()).or_default() += 1.0;
            }
            vocabulary.tools.push((name.clone(), own));
        }
        for holders in vocabulary.weights.values_mut() {
            *holders = (1.0 + specs.len() as f32 / *holders).ln().powi(2);
        }
        vocabulary
    }

    pub fn terms_of(text: &str) -> BTreeSet<String> {
        let mut found = terms(text);
        for filler in FILLERS.split(' ') {
            found.remove(filler);
        }
        found
    }

    /// Each tool's name, the cosine between its terms and those that were said, and the terms that they share. Words that
    /// no tool has do not count.
    pub fn score(
        &self,
        was_said: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (&str, f32, Vec<String>)> {
        let said = self.weights.keys().filter(|term| was_said(term));
        let said: BTreeSet<String> = said.cloned().collect();
        let said_weight = self.weight_of(&said);
        self.tools.iter().map(move |(name, own)| {
            let shared: Vec<String> = own.intersection(&said).cloned().collect();
            let lengths = (said_weight * self.weight_of(own)).sqrt();
            let cosine = self.weight_of(&shared) / lengths.max(f32::EPSILON);
            (name.as_str(), cosine, shared)
        })
    }

    fn weight_of<'a>(&self, terms: impl IntoIterator<Item = &'a String>) -> f32 {
        terms
            .into_iter()
            .filter_map(|term| self.weights.get(term))
            .sum()
    }
}
