//! The object store: a shared folder, or a bucket.

use futures::{StreamExt, TryStreamExt};
use object_store::{
    Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, aws::AmazonS3Builder,
    local::LocalFileSystem, path::Path, prefix::PrefixStore,
};
use std::time::Duration;
use troupe_cluster::protocol::{Answer, Fault, Location, Reply, StoreRequest};
use troupe_task::root_cause;

/// troupe tries again by itself, and tells the person meanwhile.
const RETRIES: usize = 2;
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Store {
    location: Location,
    objects: Box<dyn ObjectStore>,
    /// The same, for what must survive a power cut. Content need not: it is checked, and can be sent again.
    durable: Box<dyn ObjectStore>,
}

fn bucket(url: &str) -> Result<Box<dyn ObjectStore>, Error> {
    let retry = RetryConfig {
        max_retries: RETRIES,
        retry_timeout: RETRY_TIMEOUT,
        ..RetryConfig::default()
    };
    let builder = AmazonS3Builder::from_env().with_url(url).with_retry(retry);
    let prefix = url.splitn(4, '/').nth(3).unwrap_or_default();
    Ok(Box::new(PrefixStore::new(builder.build()?, prefix)))
}

fn connect(location: &Location, is_durable: bool) -> Result<Box<dyn ObjectStore>, Fault> {
    match location {
        Location::Folder(folder) => match LocalFileSystem::new_with_prefix(folder) {
            Ok(files) => Ok(Box::new(
                files.with_automatic_cleanup(true).with_fsync(is_durable),
            )),
            Err(error) => Err(Fault::Refused(format!(
                "cannot open the store {location}: {}; make or mount that folder, or mend `workers.store`",
                root_cause(&error)
            ))),
        },
        Location::S3(url) => bucket(url).map_err(|error| {
            Fault::Refused(format!(
                "cannot open the store {location}: {error}; mend `workers.store` or the AWS_ variables"
            ))
        }),
    }
}

impl Store {
    pub fn open(location: Location) -> Result<Self, Fault> {
        Ok(Self {
            objects: connect(&location, false)?,
            durable: connect(&location, true)?,
            location,
        })
    }

    pub async fn answer(&self, request: StoreRequest) -> Reply {
        let answer = self.carry_out(request).await;
        answer.map_err(|error| self.fault(&error))
    }

    async fn carry_out(&self, request: StoreRequest) -> Result<Answer, Error> {
        match request {
            StoreRequest::Get { key } => match self.objects.get(&key.into()).await {
                Ok(found) => Ok(Answer::Bytes(Some(Vec::from(found.bytes().await?).into()))),
                Err(Error::NotFound { .. }) => Ok(Answer::Bytes(None)),
                Err(error) => Err(error),
            },

            StoreRequest::Put { key, bytes } => {
                let payload = Vec::from(bytes).into();
                self.objects.put(&key.into(), payload).await?;
                Ok(Answer::Done)
            }
            StoreRequest::Create { key, bytes } => {
                let key = key.into();
                let payload = Vec::from(bytes).into();
                let created = self.durable.put_opts(&key, payload, PutMode::Create.into());
                match created.await {
                    Ok(_) => Ok(Answer::Whether(true)),
                    Err(Error::AlreadyExists { .. }) => Ok(Answer::Whether(false)),
                    Err(error) => Err(error),
                }
            }
            StoreRequest::Folders { prefix } => {
                let prefix = Path::from(prefix);
                let listed = self.objects.list_with_delimiter(Some(&prefix)).await?;
                let names = listed.common_prefixes.iter().filter_map(Path::filename);
                Ok(Answer::Names(names.map(String::from).collect()))
            }
            StoreRequest::Remove { key } => match self.objects.delete(&key.into()).await {
                Ok(()) | Err(Error::NotFound { .. }) => Ok(Answer::Done),
                Err(error) => Err(error),
            },
            StoreRequest::RemoveAll { prefix } => {
                let listed = self.objects.list(Some(&prefix.into()));
                let keys = listed.map_ok(|object| object.location).boxed();
                let removed = self.objects.delete_stream(keys);
                let any = removed.try_fold(false, |_, _| async { Ok(true) });
                Ok(Answer::Whether(any.await?))
            }
        }
    }

    fn fault(&self, error: &Error) -> Fault {
        let location = &self.location;
        let cause = root_cause(error);
        match error {
            Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => {
                Fault::Refused(format!(
                    "the store {location} refuses access; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY: {cause}"
                ))
            }
            Error::Generic { .. } => Fault::Unreachable(format!(
                "cannot reach the store {location} (`workers.store`): {cause}"
            )),
            _ => Fault::Refused(format!(
                "cannot use the store {location} (`workers.store`): {cause}"
            )),
        }
    }
}
