//! Searches in lists that are sorted by path.

use std::cmp::Ordering;

/// Walks two sorted lists side by side, pairing the items whose keys are equal.
pub fn merge_join<'a, A, B>(
    left: &'a [A],
    right: &'a [B],
    left_key: impl Fn(&'a A) -> &'a [u8],
    right_key: impl Fn(&'a B) -> &'a [u8],
) -> impl Iterator<Item = (Option<&'a A>, Option<&'a B>)> {
    let mut left = left.iter().peekable();
    let mut right = right.iter().peekable();
    std::iter::from_fn(move || {
        let order = match (left.peek(), right.peek()) {
            (Some(a), Some(b)) => left_key(a).cmp(right_key(b)),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (None, None) => return None,
        };
        Some(match order {
            Ordering::Less => (left.next(), None),
            Ordering::Equal => (left.next(), right.next()),
            Ordering::Greater => (None, right.next()),
        })
    })
}

/// Whether any of these sorted paths lies in `folder`, which ends with `/`.
pub fn any_below(paths: &[&[u8]], folder: &[u8]) -> bool {
    let first = paths.partition_point(|path| *path < folder);
    paths
        .get(first)
        .is_some_and(|path| path.starts_with(folder))
}
