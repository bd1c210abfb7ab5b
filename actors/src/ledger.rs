//! The thread that counts tokens, so that no request waits for a count.

use std::sync::{Arc, OnceLock, mpsc};
use tokio::sync::oneshot;
use troupe_core::{
    context::{Counter, Draft},
    event::Ledger,
    ports::Tokenizer,
};

type Order = (Draft, oneshot::Sender<Ledger>);

pub struct LedgerThread {
    tokenizer: Arc<dyn Tokenizer>,
    drafts: OnceLock<mpsc::Sender<Order>>,
}

impl LedgerThread {
    pub fn new(tokenizer: Arc<dyn Tokenizer>) -> Self {
        Self {
            tokenizer,
            drafts: OnceLock::new(),
        }
    }

    /// Starts the thread if it is not running, and has it get its tokenizer ready.
    pub fn start(&self) -> &mpsc::Sender<Order> {
        self.drafts.get_or_init(|| {
            let ((drafts, queue), tokenizer) = (mpsc::channel::<Order>(), self.tokenizer.clone());
            let serve = move || {
                tokenizer.count("ready");
                let mut counter = Counter::new(tokenizer);
                queue
                    .into_iter()
                    .for_each(|(draft, done)| _ = done.send(counter.count(draft)));
            };
            std::thread::Builder::new()
                .name("ledger".into())
                .spawn(serve)
                .ok();
            drafts
        })
    }

    pub fn count(&self, draft: Draft) -> oneshot::Receiver<Ledger> {
        let (done, counted) = oneshot::channel();
        self.start().send((draft, done)).ok();
        counted
    }
}
