//! The project's files, as `@` completes to them.

use crate::commands::SHOWN_COMPLETIONS;

/// Remembers its last search, since every frame asks again.
#[derive(Default)]
pub struct FileNames {
    paths: Vec<String>,
    /// What was searched for last.
    part: Option<String>,
    found: Vec<String>,
}

impl FileNames {
    pub fn new(mut paths: Vec<String>) -> Self {
        // A space would end the word.
        paths.retain(|path| !path.contains(' '));
        Self {
            paths,
            ..Self::default()
        }
    }

    /// The first few paths that hold `part`, in any case.
    pub fn matching(&mut self, part: &str) -> &[String] {
        if self.part.as_deref() != Some(part) {
            let lowercase = part.to_lowercase();
            self.found = self
                .paths
                .iter()
                .filter(|path| path.to_lowercase().contains(&lowercase))
                .take(SHOWN_COMPLETIONS)
                .cloned()
                .collect();
            self.part = Some(part.into());
        }
        &self.found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_matches_follow_what_is_typed() {
        let mut names = FileNames::new(vec!["README.md".into(), "src/red.rs".into()]);
        assert_eq!(names.matching("re"), ["README.md", "src/red.rs"]);
        assert_eq!(names.matching("rea"), ["README.md"]);
    }
}
