//! A reviewer's verdict comes before the merge queue, so that accepted tasks are still checked together.

use super::{Effect, Review, Reviewed, TeamMachine, tasks::SendBack};
use crate::{
    Task,
    assignment::{Ending, Pause},
    feedback, prompts,
    tools::Verdict,
};
use troupe_core::{
    event::{Event, TaskReviewed},
    ids::{SessionId, TaskId},
};

impl TeamMachine {
    pub(super) fn reviewer_of<'a>(&'a self, task: &'a Task) -> Option<&'a str> {
        if !self.member_of(task).writes {
            return None;
        }
        self.team.reviewer_of(&task.spec)
    }

    /// Sends submitted work on: to its reviewer, or else to the queue. A candidate's is checked first.
    pub(super) fn admit(&mut self, id: &TaskId) {
        let Some(task) = self.board.task(id) else {
            return;
        };
        let submitted = task.progress.submitted.as_ref();
        let is_accepted = submitted.is_some_and(|submitted| submitted.is_accepted);
        if task.candidate.is_none() && self.reviewer_of(task).is_some() && !is_accepted {
            return self.to_review.push_back(id.clone());
        }
        self.enqueue(id);
    }

    /// Those whose work a task's reviewer is shown.
    fn authors<'a>(&'a self, task: &'a Task) -> Vec<&'a Task> {
        if task.is_contested() {
            return self.finalists(task);
        }
        vec![task]
    }

    /// Starts a review, if one may start.
    pub(super) fn start_review(&mut self) -> bool {
        if self.stop.is_some() || self.running.len() >= self.team.max_parallel {
            return false;
        }
        let Some(task) = self.to_review.front().and_then(|id| self.board.task(id)) else {
            return false;
        };
        let (Some(mut files), true) = (self.queue.head(), self.has_fresh_head) else {
            self.queue.refresh();
            return false;
        };
        let authors = self.authors(task);
        if let [author] = authors[..] {
            files.changes.extend_from_slice(&author.progress.work);
        }
        let submissions = authors.iter().flat_map(|author| &author.progress.submitted);
        let rounds: Vec<String> = submissions
            .map(|submitted| submitted.seq.to_string())
            .collect();
        let parent = authors.first().unwrap_or(&task);
        let role = self
            .reviewer_of(task)
            .and_then(|name| self.team.members.get(name));
        let review = Review {
            task: task.spec.id.clone(),
            session: parent.session.child(format!("review{}", rounds.join("x"))),
            role: role.cloned().unwrap_or_default(),
            brief: prompts::review_brief(&self.team, &self.board, task, &self.checks_of(task)),
            works: authors
                .iter()
                .map(|author| author.progress.work.clone())
                .collect(),
            files,
        };
        self.running.extend(self.to_review.pop_front());
        self.perform(Effect::Review(Box::new(review)));
        true
    }

    pub(super) fn reviewed(&mut self, id: &TaskId, reviewed: Result<Reviewed, String>) {
        self.running.remove(id);
        let Some(task) = self.board.task(id) else {
            return;
        };
        let Reviewed {
            session,
            verdict,
            usage,
        } = match reviewed {
            Ok(reviewed) => reviewed,
            Err(cause) => return self.pause(id, Pause::Fault(cause), None),
        };
        let payer = self.authors(task).first().unwrap_or(&task).session.clone();
        let is_contested = task.is_contested();
        *self.usage.entry(payer).or_default() += usage;
        let cause = match verdict {
            Ok(verdict) => return self.follow_verdict(id, session, verdict),
            Err(Ending::Paused(pause)) => return self.pause(id, pause, None),
            Err(Ending::Failed(cause) | Ending::GaveUp(cause) | Ending::Answered(cause)) => cause,
        };
        let reason = format!("Its review came to no verdict: {cause}.");
        if is_contested {
            return self.fail_contest(id, reason);
        }
        self.fail(id, reason, None);
    }

    fn follow_verdict(&mut self, id: &TaskId, session: SessionId, verdict: Verdict) {
        let Some(task) = self.board.task(id) else {
            return;
        };
        let is_contested = task.is_contested();
        let authors = self.authors(task).into_iter();
        let authors: Vec<TaskId> = authors.map(|author| author.spec.id.clone()).collect();
        if is_contested
            && verdict.accept
            && let Some(winner) = authors.get(verdict.place())
        {
            self.choose(id, winner.clone());
        }
        self.log(Event::TaskReviewed(TaskReviewed {
            task: id.clone(),
            session,
            accept: verdict.accept,
            reason: verdict.reason.clone(),
        }));
        if verdict.accept {
            return self.enqueue(id);
        }
        if is_contested {
            self.contests.insert(id.clone());
        }
        for (number, author) in (1..).zip(&authors) {
            self.standings.remove(author);
            let why = SendBack {
                feedback: feedback::review(&verdict.reason, (authors.len() > 1).then_some(number)),
                base: None,
                conflicts: Vec::new(),
            };
            self.send_back(author, why, None);
        }
    }
}
