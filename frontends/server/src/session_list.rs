//! The list of sessions beside every page.

use crate::{Server, http::Request, runs::by_last_use};
use anyhow::Result;
use minijinja::{Value, context};
use std::{collections::HashSet, path::Path};
use troupe::{ids::RunId, store::RunInfo};

/// So many are listed at first, and so many more each time that more are asked for.
const LISTED: usize = 60;
const OFFERED_PROJECTS: usize = 200;

fn name_of(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or(folder.as_os_str());
    name.to_string_lossy().into_owned()
}

impl Server {
    /// The runs that were used last: `listed` of them, of one `project` or of all, and with `q` only those where that is said.
    /// Without `searches`, that is left for the page to ask for, so that it opens at once.
    pub(super) async fn session_list_view(
        &self,
        request: &Request,
        searches: bool,
    ) -> Result<Value> {
        let all = self.runs().await?;
        let mut runs = by_last_use(&all);
        let mut seen = HashSet::new();
        let folders = runs.iter().map(|run| run.cwd.as_os_str());
        let projects = folders.filter(|folder| !folder.is_empty() && seen.insert(*folder));
        let projects: Vec<&Path> = projects.map(Path::new).take(OFFERED_PROJECTS).collect();
        let project = request.param("project");
        runs.retain(|run| project.is_empty() || run.cwd.as_os_str() == project);

        let listed: usize = request.param("listed").parse().unwrap_or(LISTED);
        let most = listed.saturating_add(1);
        let search = request.param("q").trim();
        let entry = |run: &RunInfo| context! { run, project => name_of(&run.cwd) };
        let mut entries = Vec::new();
        if search.is_empty() || !searches {
            entries.extend(runs.iter().take(most).map(|run| entry(run)));
        } else {
            let ids: Vec<RunId> = runs.iter().map(|run| run.id.clone()).collect();
            let mut runs = runs.into_iter();
            for hit in self.troupe.search_runs(search, &ids, most).await? {
                let id = hit.session.run();
                let run = runs.find(|run| run.id == id);
                entries.extend(run.map(|run| context! { hit, ..entry(run) }));
            }
        }
        let more = (entries.len() > listed).then_some(listed.saturating_add(LISTED));
        entries.truncate(listed);
        let list = context! { entries, more, projects, project, search, listed };
        Ok(context! { list })
    }
}
