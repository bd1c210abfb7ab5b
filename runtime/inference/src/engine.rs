//! Writes replies on a thread of its own. Several share each pass over the weights, and each starts from the longest
//! beginning of its prompt that any other has read.

use crate::{
    Network, Result, Sampling, Segment, Sequence, cache::IdleSequences, draft::draft,
    sampling::Sampler,
};
use std::{collections::VecDeque, sync::mpsc, thread};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Of a prompt, in one pass. More would leave the processor's cache, and delay a cancel.
const SLICE: usize = 64;
/// Beyond this many at once, each takes longer and all gain little.
const MAX_WRITERS: usize = 4;

/// A reply to write.
#[derive(Clone, Debug)]
pub struct Job {
    pub prompt: Vec<u32>,
    pub max_tokens: usize,
    /// The tokens that end it.
    pub stops: Vec<u32>,
    pub sampling: Sampling,
}

/// What becomes of a job. `Began` comes first, and `Stopped`, `Full` or `Failed` last.
#[derive(Debug, PartialEq)]
pub enum Progress {
    /// With how many of the prompt's tokens need no reading.
    Began {
        cached: usize,
    },
    Token(u32),
    /// It wrote one of its `stops`.
    Stopped,
    /// It has written `max_tokens`.
    Full,
    Failed(String),
}

type Listener = UnboundedSender<Progress>;

/// Its thread ends, and frees the weights, when this is dropped.
pub struct Engine {
    jobs: mpsc::Sender<(Job, Listener)>,
}

impl Engine {
    /// What finished replies have read is kept in up to `cache_bytes`, and the newest's whatever its size.
    pub fn start(network: Network, cache_bytes: u64) -> Result<Self> {
        let (jobs, arriving) = mpsc::channel();
        let scheduler = Scheduler {
            network,
            waiting: VecDeque::new(),
            writers: Vec::new(),
            idle: IdleSequences::new(cache_bytes),
        };
        thread::Builder::new()
            .name("inference".into())
            .spawn(move || scheduler.serve(&arriving))?;
        Ok(Self { jobs })
    }

    /// Dropping the receiver abandons the job. What it has read is kept for the next.
    pub fn write(&self, job: Job) -> UnboundedReceiver<Progress> {
        let (listener, progress) = unbounded_channel();
        // If the thread has died, the receiver ends at once.
        self.jobs.send((job, listener)).ok();
        progress
    }
}

/// A job that is under way.
struct Writer {
    job: Job,
    listener: Listener,
    sampler: Sampler,
    /// The prompt, and the reply so far. The sequence holds a beginning of these, and never the last.
    tokens: Vec<u32>,
    sequence: Sequence,
    is_done: bool,
}

/// A writer's part in one pass.
struct Turn {
    tokens: Vec<u32>,
    /// One more than its guesses, or none while more of the prompt follows.
    scored: usize,
}

impl Writer {
    fn is_reading(&self) -> bool {
        self.sequence.tokens.len() < self.job.prompt.len()
    }

    fn next_turn(&self, writers: usize) -> Turn {
        let unread = &self.tokens[self.sequence.tokens.len()..];
        if unread.len() > SLICE {
            return Turn {
                tokens: unread[..SLICE].into(),
                scored: 0,
            };
        }
        let guesses = draft(&self.tokens, writers);
        Turn {
            tokens: [unread, guesses].concat(),
            scored: guesses.len() + 1,
        }
    }

    /// Draws a token from each of `scores` for as long as the guesses were right. So the reply is the one that it
    /// would be with no guesses.
    fn finish_turn(&mut self, scores: Vec<Vec<f32>>) {
        if scores.is_empty() {
            return;
        }
        for scores in scores {
            let token = self
                .sampler
                .sample(scores, &self.tokens[self.job.prompt.len()..]);
            let was_guessed = self.sequence.tokens.get(self.tokens.len()) == Some(&token);
            self.tokens.push(token);
            if self.job.stops.contains(&token) {
                self.end(Progress::Stopped);
                break;
            }
            self.listener.send(Progress::Token(token)).ok();
            if self.tokens.len() - self.job.prompt.len() >= self.job.max_tokens {
                self.end(Progress::Full);
            }
            if self.is_done || !was_guessed {
                break;
            }
        }
        self.sequence.truncate(self.tokens.len() - 1);
    }

    fn end(&mut self, ending: Progress) {
        self.listener.send(ending).ok();
        self.is_done = true;
    }
}

struct Scheduler {
    network: Network,
    waiting: VecDeque<(Job, Listener)>,
    writers: Vec<Writer>,
    idle: IdleSequences,
}

impl Scheduler {
    fn serve(mut self, arriving: &mpsc::Receiver<(Job, Listener)>) {
        while let Ok(job) = arriving.recv() {
            self.waiting.push_back(job);
            while !self.waiting.is_empty() || !self.writers.is_empty() {
                self.waiting.extend(arriving.try_iter());
                self.retire();
                self.admit();
                if !self.writers.is_empty() {
                    // On one of rayon's threads, no step waits for a thread to wake.
                    rayon::scope(|_| self.pass());
                }
            }
        }
    }

    fn retire(&mut self) {
        let is_over = |writer: &mut Writer| writer.is_done || writer.listener.is_closed();
        for writer in self.writers.extract_if(.., is_over) {
            self.idle.keep(writer.sequence);
        }
        self.waiting.retain(|(_, listener)| !listener.is_closed());
    }

    /// Starts the next job once no other is reading its prompt, since the two may begin alike.
    fn admit(&mut self) {
        if self.writers.len() == MAX_WRITERS || self.writers.iter().any(Writer::is_reading) {
            return;
        }
        let Some((job, listener)) = self.waiting.pop_front() else {
            return;
        };
        if let Err(error) = self.network.check(&job.prompt) {
            listener.send(Progress::Failed(error.to_string())).ok();
            return;
        }
        // The last token is always read, for its scores.
        let Some((_, beginning)) = job.prompt.split_last() else {
            listener
                .send(Progress::Failed("the prompt is empty".into()))
                .ok();
            return;
        };
        let known = self
            .idle
            .iter()
            .chain(self.writers.iter().map(|writer| &writer.sequence));
        let best = known.max_by_key(|sequence| sequence.shared_with(beginning));
        let mut sequence = best.cloned().unwrap_or_default();
        let cached = sequence.shared_with(beginning);
        sequence.truncate(cached);
        listener.send(Progress::Began { cached }).ok();
        self.writers.push(Writer {
            listener,
            sampler: Sampler::new(job.sampling),
            tokens: job.prompt.clone(),
            sequence,
            is_done: false,
            job,
        });
    }

    fn pass(&mut self) {
        let turns: Vec<Turn> = self
            .writers
            .iter()
            .map(|writer| writer.next_turn(self.writers.len()))
            .collect();
        let mut segments = Vec::new();
        for (writer, turn) in self.writers.iter_mut().zip(&turns) {
            segments.push(Segment {
                sequence: &mut writer.sequence,
                tokens: &turn.tokens,
                scored: turn.scored,
            });
        }
        match self.network.read(&mut segments) {
            Ok(scores) => {
                let mut scores = scores.into_iter();
                for (writer, turn) in self.writers.iter_mut().zip(&turns) {
                    writer.finish_turn(scores.by_ref().take(turn.scored).collect());
                }
            }
            Err(error) => {
                for mut writer in self.writers.drain(..) {
                    writer.end(Progress::Failed(error.to_string()));
                }
            }
        }
    }
}
