//! A review of uncommitted work, or of a branch.

use crate::{
    error::{Error, Result},
    message::NewMessage,
    session::Session,
};
use tokio_util::sync::CancellationToken;
use troupe_core::{policy::SandboxLevel, text};
use troupe_sandbox::{Launch, repository_top};
use troupe_task::blocking;
use troupe_tools::{DEFAULT_TIMEOUT, run_command};

/// Of a longer diff, the middle goes to a file that the model can read.
const DIFF_BYTES: usize = 200_000;
/// The files as they are, beside HEAD or the commit at which it left `$BASE`, and then each new file.
const DIFF: &str = r#"set -e
top=$(git rev-parse --show-toplevel)
cd "$top"
if [ -n "$BASE" ]; then from=$(git merge-base --end-of-options "$BASE" HEAD)
else from=$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null); fi
diff="git -c core.quotePath=false diff --no-color --no-ext-diff --no-textconv"
$diff "$from" -- . "$@"
git ls-files -z --others --exclude-standard | xargs -0 -r -n 1 $diff --no-index -- /dev/null || true"#;

impl Session {
    /// A message that asks for a review of what is uncommitted here, or of all since the branch left `base`. git runs in
    /// the sandbox, and can write nothing.
    pub async fn review_request(
        &self,
        base: Option<&str>,
        cancel: &CancellationToken,
    ) -> Result<NewMessage> {
        let tools = self.tools().await?;
        let rights = tools.sandbox.layout().rights(SandboxLevel::ReadOnly, None);
        let mut launch = Launch::shell(DIFF, rights);
        launch.argv.push("review".into());
        // Their stand-ins would show as changes.
        let survey = tools.secrets.survey();
        let top = repository_top(self.cwd()).unwrap_or(self.cwd());
        for file in blocking(move || survey.env_files()).await? {
            if let Ok(file) = file.strip_prefix(top) {
                let pathspec = format!(":(exclude,literal){}", file.display());
                launch.argv.push(pathspec.into());
            }
        }
        launch
            .env
            .push(("BASE".into(), base.unwrap_or_default().into()));
        let diff = run_command(&tools, launch, DEFAULT_TIMEOUT, cancel, DIFF_BYTES)
            .await
            .map_err(Error::Tool)?;
        if !diff.succeeded {
            return Err(Error::NothingToReview(text::one_line(&diff.text, 300)));
        }
        let what = match base {
            Some(base) => format!("the changes since this branch left {base}"),
            None => "the uncommitted changes".into(),
        };
        if diff.text.trim().is_empty() {
            let cure = if base.is_none() {
                "; for a branch, name its base, as in `troupe review main`"
            } else {
                ""
            };
            return Err(Error::NothingToReview(format!("no file differs{cure}")));
        }
        Ok(NewMessage::new(&format!(
            "Review {what}. The files are as they are after them, and paths start at {}.\n\n{}",
            top.display(),
            diff.text
        )))
    }
}
