use super::{builder, embed_example::InMemory, options, project, team_example};
use crate::{support::*, teams::team};
use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};
use troupe::{
    Resumed, Store, Team, Troupe, async_trait,
    event::{Event, Outcome, Record},
    ids::{RunId, Seq, SessionId},
    store::{Durability, Reading, RunLog, SearchHit, StoreError, Stored},
    team::PlanOptions,
};

/// Starts a team of two tasks, `b` after `a`.
async fn start(troupe: &Troupe, stage: &Stage) -> Team {
    team(stage, "", "qa", &[("a", ""), ("b", "after = ['a']")]);
    let project = project(troupe, stage).await;
    let file = project.read_team("../team.toml", None).await.unwrap();
    let team = project.start_team(file, PlanOptions::default());
    team.await.unwrap()
}

fn requests_for(stage: &Stage, marker: &str) -> usize {
    let requests = stage.model.requests();
    let is_for = |request: &&Request| request.said_by("user").contains(marker);
    requests.iter().filter(is_for).count()
}

#[tokio::test]
async fn the_example_follows_a_team_to_its_report() {
    let stage = Stage::new();
    team(&stage, "", "qa", &[("a", ""), ("b", "after = ['a']")]);
    stage.model.script([say("first"), say("the last word")]);
    let troupe = builder(&stage).build().unwrap();
    let project = project(&troupe, &stage).await;
    let mut out = Vec::new();
    let ran = team_example::run_team(&project, "../team.toml".as_ref(), &mut out);
    ran.await.unwrap();
    let out = String::from_utf8(out).unwrap();
    has(&out, "a started\na succeeded\nb started\nb succeeded\n");
    has(&out, "the last word");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_team_that_is_dropped_can_be_resumed() {
    let stage = Stage::new();
    stage
        .model
        .script([say("a"), events([]).hanging(), say("b")]);
    let troupe = builder(&stage).build().unwrap();
    let team = start(&troupe, &stage).await;
    let id = team.id().clone();
    until(|| stage.model.requests().len() == 2);
    drop(team);
    until(|| !troupe.is_live(&id));

    let resumed = troupe.resume(&id, options(&stage), PlanOptions::default());
    let Resumed::Team(team) = resumed.await.unwrap() else {
        panic!("it came back as a session");
    };
    assert_eq!(team.wait().await.unwrap().report.status, Outcome::Done);
    assert_eq!(requests_for(&stage, "DO_a"), 1);
}

/// A store that panics under the leader, this many times, when it is told that a task succeeded.
#[derive(Clone)]
struct PanickingStore {
    inner: InMemory,
    panics: Arc<AtomicU32>,
}

impl PanickingStore {
    fn new(panics: u32) -> Self {
        Self {
            inner: InMemory::default(),
            panics: Arc::new(panics.into()),
        }
    }
}

#[async_trait]
impl Store for PanickingStore {
    async fn create(&self, _: &RunId) -> Result<Arc<dyn RunLog>, StoreError> {
        Ok(Arc::new(self.clone()))
    }

    async fn open(&self, _: &RunId) -> Result<Arc<dyn RunLog>, StoreError> {
        Ok(Arc::new(self.clone()))
    }

    async fn ids(&self, prefix: &str) -> Result<Vec<RunId>, StoreError> {
        self.inner.ids(prefix).await
    }

    async fn read_run(&self, run: &RunId) -> Result<Reading, StoreError> {
        self.inner.read_run(run).await
    }

    async fn search(
        &self,
        query: &str,
        limit: usize,
        runs: &[RunId],
    ) -> Result<Vec<SearchHit>, StoreError> {
        self.inner.search(query, limit, runs).await
    }

    async fn delete(&self, run: &RunId) -> Result<(), StoreError> {
        self.inner.delete(run).await
    }
}

#[async_trait]
impl RunLog for PanickingStore {
    fn append(&self, records: Vec<Arc<Record>>, durability: Durability) -> Stored {
        let is_success = |record: &Arc<Record>| matches!(record.event, Event::TaskSucceeded(_));
        if records.iter().any(is_success) && self.panics.load(Ordering::SeqCst) > 0 {
            self.panics.fetch_sub(1, Ordering::SeqCst);
            panic!("the store blew up");
        }
        self.inner.append(records, durability)
    }

    async fn read(&self, session: &SessionId, from: Seq) -> Result<Vec<Record>, StoreError> {
        RunLog::read(&self.inner, session, from).await
    }

    async fn close(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

#[tokio::test]
async fn a_panicking_leader_is_rebuilt_and_no_task_is_paid_for_twice() {
    let stage = Stage::new();
    let troupe = builder(&stage)
        .store(PanickingStore::new(2))
        .build()
        .unwrap();
    let report = start(&troupe, &stage).await.wait().await.unwrap().report;
    assert_eq!(report.status, Outcome::Done);
    assert_eq!(stage.model.requests().len(), 2);
    let records = troupe.records(&report.id.root()).await.unwrap();
    let is_restart = |record: &&Record| matches!(record.event, Event::Restart(_));
    assert_eq!(records.iter().filter(is_restart).count(), 2);
}

#[tokio::test]
async fn a_leader_that_keeps_panicking_gives_its_run_up() {
    let stage = Stage::new();
    let store = PanickingStore::new(u32::MAX);
    let troupe = builder(&stage).store(store).build().unwrap();
    let team = start(&troupe, &stage).await;
    let id = team.id().clone();
    has(
        team.wait().await.unwrap_err().to_string(),
        "the store blew up",
    );
    assert!(!troupe.is_live(&id));
}

#[tokio::test]
async fn a_reader_that_comes_after_a_teams_end_gets_every_sessions_events() {
    let stage = Stage::new();
    let troupe = builder(&stage).build().unwrap();
    let team = start(&troupe, &stage).await;
    let _first_reader = team.events();
    troupe.wait_until_free(team.id()).await;
    let mut events = team.events();
    let mut count = 0;
    while let Some(record) = events.next().await {
        record.unwrap();
        count += 1;
    }
    assert_eq!(
        count,
        troupe
            .export(&team.id().root())
            .await
            .unwrap()
            .records
            .len()
    );
}
