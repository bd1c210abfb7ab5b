//! The thread that counts tokens, so that no request ever waits for the vocabulary.

use std::sync::{Arc, OnceLock, mpsc};
use tokio::sync::oneshot;
use troupe_core::{
    context::{Counter, Draft},
    event::Ledger,
    ports::Tokenizer,
};

pub struct LedgerThread {
    tokenizer: Arc<dyn Tokenizer>,
    drafts: OnceLock<mpsc::Sender<(Draft, oneshot::Sender<Ledger>)>>,
}

impl LedgerThread {
    pub fn new(tokenizer: Arc<dyn Tokenizer>) -> Self {
        Self { tokenizer, drafts: OnceLock::new() }
    }

    pub fn count(&self, draft: Draft) -> oneshot::Receiver<Ledger> {
        let drafts = self.drafts.get_or_init(|| {
            let ((drafts, queue), mut counter) =
                (mpsc::channel::<(Draft, oneshot::Sender<Ledger>)>(), Counter::new(self.tokenizer.clone()));
            let serve = move || queue.into_iter().for_each(|(draft, done)| _ = done.send(counter.count(draft)));
            std::thread::Builder::new().name("ledger".into()).spawn(serve).ok();
            drafts
        });
        let (done, counted) = oneshot::channel();
        drafts.send((draft, done)).ok();
        counted
    }
}
