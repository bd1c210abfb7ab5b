//! The Temporal queue: activities are started on it, or taken from it.

use crate::activities::{Attempts, Jobs};
use std::{
    error::Error,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};
use temporalio_client::{
    ActivityIdConflictPolicy, ActivityStartOptions, Client, ClientOptions, ClientTlsOptions,
    Connection, ConnectionOptions, RetryOptions, RetryPolicy, TlsOptions, Url,
    errors::{ActivityResultError, ClientConnectError, StartActivityError},
    tonic::{self, Code, Status},
};
use temporalio_common::protos::temporal::api::{
    enums::v1::TaskQueueType, taskqueue::v1::TaskQueue,
    workflowservice::v1::DescribeTaskQueueRequest,
};
use temporalio_sdk::{
    Runtime, Worker, WorkerOptions,
    runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder},
};
use tokio::sync::{Notify, OnceCell};
use troupe_cluster::protocol::{Answer, Ending, Fault, QueueRequest, Reply, Temporal, Tls};
use troupe_task::root_cause;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// troupe tries again by itself, and tells the person meanwhile.
const RETRIES: usize = 2;
/// Heartbeats and troupe's own budgets end a job. Temporal only needs some limit.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(30 * 24 * 3600);
/// A job that kills each worker that takes it must not go round for ever.
const MAX_ATTEMPTS: u32 = 10;
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

pub struct Queue {
    settings: Temporal,
    client: OnceCell<Client>,
    attempts: Arc<Attempts>,
    stop: Arc<Notify>,
}

/// Connects again for a while if the server is starting: it listens a moment before it can serve.
async fn once_started<T, F>(mut connect: impl FnMut() -> F) -> Result<T, ClientConnectError>
where
    F: Future<Output = Result<T, ClientConnectError>>,
{
    let began = Instant::now();
    loop {
        match connect().await {
            Err(ClientConnectError::SystemInfoCallError(status))
                if status.code() == Code::Unavailable && began.elapsed() < CONNECT_TIMEOUT =>
            {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
            result => return result,
        }
    }
}

fn read(file: &Path) -> Result<Vec<u8>, Fault> {
    std::fs::read(file).map_err(|error| {
        Fault::Refused(format!(
            "cannot read {}, which `[workers]` names: {error}",
            file.display()
        ))
    })
}

fn tls_options(tls: &Tls) -> Result<TlsOptions, Fault> {
    let mut options = TlsOptions::default();
    options.server_root_ca_cert = tls.authority.as_deref().map(read).transpose()?;
    if let Some((certificate, key)) = &tls.identity {
        let identity = ClientTlsOptions::builder()
            .client_cert(read(certificate)?)
            .client_private_key(read(key)?);
        options.client_tls_options = Some(identity.build());
    }
    Ok(options)
}

impl Queue {
    pub fn new(settings: Temporal) -> Self {
        Self {
            settings,
            client: OnceCell::new(),
            attempts: Arc::default(),
            stop: Arc::default(),
        }
    }

    pub async fn answer(&self, request: QueueRequest) -> Reply {
        match request {
            QueueRequest::Pollers => self.pollers().await.map(Answer::Names),
            QueueRequest::Run {
                id,
                input,
                heartbeat_timeout,
            } => {
                let ended = self.run(id, input, heartbeat_timeout).await;
                ended.map(Answer::Ended)
            }
            QueueRequest::Terminate { id } => {
                let client = self.client().await?;
                let handle = client.get_activity_handle(Jobs::job, id, None);
                let ended = handle.terminate(Default::default()).await;
                ended.map_err(|error| self.unreachable(&error))?;
                Ok(Answer::Done)
            }
            QueueRequest::Serve { slots } => self.serve(slots).await.map(|()| Answer::Done),
            QueueRequest::Take => match self.attempts.take().await {
                Ok(taken) => Ok(Answer::Taken(taken)),
                Err(cause) => Err(self.refused(&cause)),
            },
            QueueRequest::StopServing => {
                self.stop.notify_one();
                Ok(Answer::Done)
            }
            QueueRequest::Heartbeat { number } => {
                Ok(Answer::Whether(self.attempts.heartbeat(number).await))
            }
            QueueRequest::Finish { number, ending } => {
                self.attempts.finish(number, ending);
                Ok(Answer::Done)
            }
        }
    }

    async fn client(&self) -> Result<&Client, Fault> {
        self.client.get_or_try_init(|| self.connect()).await
    }

    async fn connect(&self) -> Result<Client, Fault> {
        let Temporal { address, tls, .. } = &self.settings;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let target = Url::parse(&format!("{scheme}://{address}"));
        let options = ConnectionOptions::new(target.map_err(|error| self.refused(&error))?)
            .identity(self.settings.identity.clone())
            .maybe_api_key(self.settings.api_key.clone())
            .maybe_tls_options(tls.as_ref().map(tls_options).transpose()?)
            .connect_timeout(CONNECT_TIMEOUT)
            .retry_options(RetryOptions::builder().max_retries(RETRIES).build())
            .build();
        let connect = once_started(|| Connection::connect(options.clone()));
        let connected = tokio::time::timeout(2 * CONNECT_TIMEOUT, connect);
        let connection = connected
            .await
            .map_err(|late| self.unreachable(&late))?
            .map_err(|error| match error {
                ClientConnectError::SystemInfoCallError(status) => self.fault(&status),
                other => self.unreachable(&other),
            })?;
        let options = ClientOptions::new(self.settings.namespace.clone()).build();
        Client::new(connection, options).map_err(|error| self.refused(&error))
    }

    async fn pollers(&self) -> Result<Vec<String>, Fault> {
        let request = DescribeTaskQueueRequest {
            namespace: self.settings.namespace.clone(),
            task_queue: Some(TaskQueue {
                name: self.settings.queue.clone(),
                ..TaskQueue::default()
            }),
            task_queue_type: TaskQueueType::Activity.into(),
            ..DescribeTaskQueueRequest::default()
        };
        let mut service = self.client().await?.connection().workflow_service();
        let described = service.describe_task_queue(tonic::Request::new(request));
        let described = described.await.map_err(|status| self.fault(&status))?;
        let pollers = described.into_inner().pollers.into_iter();
        Ok(pollers.map(|poller| poller.identity).collect())
    }

    async fn run(
        &self,
        id: String,
        input: String,
        heartbeat_timeout: Duration,
    ) -> Result<Ending, Fault> {
        let retries = RetryPolicy::builder()
            .initial_interval(RETRY_INTERVAL)
            .maximum_interval(heartbeat_timeout)
            .maximum_attempts(MAX_ATTEMPTS);
        let queue = &self.settings.queue;
        let options = ActivityStartOptions::with_start_to_close_timeout(queue, id, LONGEST_ATTEMPT)
            .heartbeat_timeout(heartbeat_timeout)
            .retry_policy(retries.build())
            .id_conflict_policy(ActivityIdConflictPolicy::UseExisting)
            .build();
        let client = self.client().await?;
        let handle = match client.start_activity(Jobs::job, input, options).await {
            Ok(handle) => handle,
            Err(StartActivityError::Rpc(status)) => return Err(self.fault(&status)),
            Err(error) => return Err(self.unreachable(&error)),
        };
        match handle.result().await {
            Ok(None) => Ok(Ending::Done),
            Ok(Some(refusal)) => Ok(Ending::Refused(refusal)),
            Err(ActivityResultError::Rpc(status)) => Err(self.fault(&status)),
            Err(error) => Ok(Ending::Dropped(root_cause(&error))),
        }
    }

    /// The SDK's worker cannot move between threads, so it gets one of its own.
    async fn serve(&self, slots: usize) -> Result<(), Fault> {
        let client = self.client().await?.clone();
        let queue = self.settings.queue.clone();
        let attempts = self.attempts.clone();
        let stop = self.stop.clone();
        let tokio = tokio::runtime::Handle::current();
        tokio::task::spawn_blocking(move || {
            let worked = tokio.block_on(work(client, queue, slots, attempts.clone(), &stop));
            attempts.stop(worked.err().unwrap_or_default());
        });

        Ok(())
    }

    fn fault(&self, status: &Status) -> Fault {
        match status.code() {
            Code::Unauthenticated | Code::PermissionDenied => {
                self.refused(&format!("{}; check `workers.api_key`", status.message()))
            }
            Code::NotFound | Code::InvalidArgument => self.refused(&status.message()),
            Code::Unimplemented => self.refused(&format!(
                "{}; troupe needs a server with standalone activities",
                status.message()
            )),
            // As when one side speaks TLS and the other does not.
            Code::Unknown => Fault::Unreachable(format!(
                "{}; if that lasts, check `workers.tls` and the certificates",
                self.unreachable(status)
            )),
            _ => self.unreachable(status),
        }
    }

    fn refused(&self, cause: &dyn std::fmt::Display) -> Fault {
        let address = &self.settings.address;
        Fault::Refused(format!("cannot use Temporal at {address}: {cause}"))
    }

    fn unreachable(&self, error: &dyn Error) -> Fault {
        Fault::Unreachable(format!(
            "cannot reach Temporal at {} (`workers.temporal`): {}",
            self.settings.address,
            root_cause(error)
        ))
    }
}

async fn work(
    client: Client,
    queue: String,
    slots: usize,
    attempts: Arc<Attempts>,
    stop: &Notify,
) -> Result<(), String> {
    let slots = FixedSizeSlotSupplier::new(slots);
    let tuner = TunerHolder::builder()
        .activity_task_slot_supplier(slots)
        .workflow_task_slot_supplier(slots)
        .local_activity_task_slot_supplier(slots)
        .nexus_task_slot_supplier(slots);
    let options = WorkerOptions::new(queue)
        .register_activities(Jobs(attempts))
        .tuner(tuner.build())
        // troupe paces the heartbeats.
        .max_heartbeat_throttle_interval(RETRY_INTERVAL)
        .build();
    let runtime = Runtime::from_current_tokio(Default::default());
    let runtime = runtime.map_err(|error| root_cause(&error))?;
    let mut worker = Worker::new(&runtime, client, options).map_err(|error| root_cause(&error))?;
    let shut_down = worker.shutdown_handle();
    let stopped = async {
        stop.notified().await;
        shut_down();
        std::future::pending().await
    };
    tokio::select! {
        ended = worker.run() => ended.map_err(|error| root_cause(&error)),
        never = stopped => never,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether connecting succeeds, when the server's first answer is `status` and its next is good.
    async fn connects_after(status: Status) -> bool {
        let mut failure = Some(ClientConnectError::SystemInfoCallError(status));
        let connect = || std::future::ready(failure.take().map_or(Ok(()), Err));
        once_started(connect).await.is_ok()
    }

    #[tokio::test]
    async fn a_server_that_is_starting_is_waited_for() {
        assert!(connects_after(Status::unavailable("not healthy yet")).await);
    }

    #[tokio::test]
    async fn a_refusal_is_final() {
        assert!(!connects_after(Status::unauthenticated("wrong key")).await);
    }
}
