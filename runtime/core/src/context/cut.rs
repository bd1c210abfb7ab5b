//! Notices, from the usage that it reports, a server that read only part of the prompt.

use super::{Item, View};
use crate::{model::Message, text::is_cjk};
use std::sync::Arc;

/// No server has a smaller window, so a lower count means that it does not really count.
const SMALLEST_WINDOW: u32 = 1024;
/// Less growth than this proves nothing.
const LEAST_GROWTH: u32 = 100;

/// A provider's count of an earlier request, which the next one extends.
#[derive(Clone, Copy, Debug)]
pub(super) struct ProviderCount {
    pub tokens: u32,
    pub items: usize,
}

impl View {
    /// The server's real window, if `reported` is too few tokens for the request that was sent.
    pub(crate) fn window_if_cut(&self, reported: u64) -> Option<u32> {
        let reported = u32::try_from(reported).ok().filter(|count| *count > 0)?;
        let most_read = reported.max(self.provider_count.map_or(0, |counted| counted.tokens));
        let size = self.size();
        if most_read < SMALLEST_WINDOW || most_read > self.estimate().saturating_mul(3) / 2 {
            return None;
        }
        let usual_window = most_read.checked_next_power_of_two()?;
        let fills_window = usual_window - reported <= 1 && size > reported / 10 * 11;
        if !fills_window && !self.grew_unread(reported) && !self.is_far_larger_than(reported) {
            return None;
        }
        // A server that drops whole messages reports less than it has room for.
        Some(if usual_window < size {
            usual_window
        } else {
            most_read
        })
    }

    /// Whether the provider's count grew by less than was surely added since its last one.
    fn grew_unread(&self, reported: u32) -> bool {
        let Some(counted) = self.provider_count else {
            return false;
        };
        let (earlier, added) = self.items.split_at(counted.items.min(self.items.len()));
        // Providers stop counting earlier reasoning once the user has spoken again.
        let is_user = |item: &Arc<Item>| matches!(item.message, Message::User { .. });
        if added.iter().any(is_user) && earlier.iter().any(has_reasoning) {
            return false;
        }
        let growth = fewest_tokens(added);
        growth >= LEAST_GROWTH && reported < counted.tokens.saturating_add(growth)
    }

    fn is_far_larger_than(&self, reported: u32) -> bool {
        // The estimate is at hand, and spares most replies a pass over the whole context.
        reported < self.estimate() / 2 && reported < fewest_tokens(&self.items)
    }
}

fn has_reasoning(item: &Arc<Item>) -> bool {
    matches!(
        item.message,
        Message::Assistant {
            opaque: Some(_),
            ..
        }
    )
}

/// A count that no tokenizer goes below. The usual estimate errs high, and would raise false alarms.
fn fewest_tokens(items: &[Arc<Item>]) -> u32 {
    let mut words: usize = 0;
    for item in items {
        let text = item.message.text();
        let parts = text.split(|c: char| !c.is_alphanumeric() || is_cjk(c));
        words += parts.filter(|part| !part.is_empty()).count();
        words += text.chars().filter(|c| is_cjk(*c)).count();
    }
    u32::try_from(words * 2 / 5).unwrap_or(u32::MAX)
}
