//! The thread that counts tokens, so that no request waits for a count.

use std::sync::{Arc, OnceLock, mpsc};
use tokio::sync::oneshot;
use troupe_core::{
    context::{Counter, LedgerDraft},
    event::Ledger,
    ports::Tokenizer,
};
use troupe_task::OrTrace;

struct CountRequest {
    draft: LedgerDraft,
    reply: oneshot::Sender<Ledger>,
}

pub struct LedgerThread {
    tokenizer: Arc<dyn Tokenizer>,
    requests: OnceLock<mpsc::Sender<CountRequest>>,
}

impl LedgerThread {
    pub fn new(tokenizer: Arc<dyn Tokenizer>) -> Self {
        Self {
            tokenizer,
            requests: OnceLock::new(),
        }
    }

    /// Starts the thread if it is not running, and has it load its tokenizer.
    pub fn warm_up(&self) {
        self.sender();
    }

    /// Counts the tokens of a request, by source.
    pub fn count(&self, draft: LedgerDraft) -> oneshot::Receiver<Ledger> {
        let (reply, counted) = oneshot::channel();
        let request = CountRequest { draft, reply };
        self.sender().send(request).or_trace("counting tokens");
        counted
    }

    fn sender(&self) -> &mpsc::Sender<CountRequest> {
        self.requests.get_or_init(|| {
            let (sender, receiver) = mpsc::channel();
            let tokenizer = self.tokenizer.clone();
            std::thread::Builder::new()
                .name("ledger".into())
                .spawn(move || serve(tokenizer, receiver))
                .or_trace("starting the thread that counts tokens");
            sender
        })
    }
}

fn serve(tokenizer: Arc<dyn Tokenizer>, requests: mpsc::Receiver<CountRequest>) {
    tokenizer.count("ready");
    let mut counter = Counter::new(tokenizer);
    for CountRequest { draft, reply } in requests {
        // Its session may have crashed meanwhile, and will then ask again.
        reply.send(counter.count(draft)).ok();
    }
}
