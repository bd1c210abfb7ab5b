//! The folder for one job's temporary files.

use std::path::PathBuf;
use tokio::runtime::Handle;
use troupe_sandbox::remove_tree;
use troupe_task::OrTrace;

/// Dropping it removes the folder, so a job that fails or panics leaves nothing either.
pub(super) struct Scratch {
    pub path: PathBuf,
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.path);
        // With no runtime the worker is ending, and its next start removes what it left.
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn_blocking(move || remove_tree(&path).or_trace("removing a job's files"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[tokio::test]
    async fn a_job_that_panics_leaves_no_files() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("job");
        std::fs::create_dir_all(path.join("run")).unwrap();
        let scratch = Scratch { path: path.clone() };
        let job: tokio::task::JoinHandle<()> = tokio::spawn(async move {
            let _scratch = scratch;
            panic!("the job broke");
        });
        assert!(job.await.is_err());
        let removed = async {
            while path.exists() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let patience = Duration::from_secs(30);
        tokio::time::timeout(patience, removed).await.unwrap();
    }
}
