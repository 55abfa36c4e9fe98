//! Runs calls that can hang for ever, such as `statvfs` on a dead mount.

use std::{
    io,
    sync::{Arc, Mutex, Weak, mpsc},
    thread,
    time::Duration,
};

use tokio::sync::oneshot;

use super::{Host, lock};
use crate::model::time::no_answer_within;

/// As many as the default checks need at once, twice a minute.
const MAX_IDLE: usize = 6;

/// A thread that runs what it is sent, and ends once this is dropped.
type Worker = mpsc::Sender<Box<dyn FnOnce() + Send>>;

/// Threads whose call has returned. To start and end one costs more than most calls do.
pub(super) type IdleThreads = Mutex<Vec<Worker>>;

/// One kind of call. While a call hangs, no second one starts.
#[derive(Debug, Default)]
pub struct Detached {
    running: Weak<()>,
    idle: Weak<IdleThreads>,
}

fn timed_out(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, cause)
}

fn new_worker() -> io::Result<Worker> {
    let (worker, calls): (Worker, _) = mpsc::channel();
    thread::Builder::new().spawn(move || calls.into_iter().for_each(|call| call()))?;
    Ok(worker)
}

impl Detached {
    /// For calls that repeat: they take and leave the host's idle threads, where others start a new one.
    pub fn sharing(host: &Host) -> Self {
        Self {
            running: Weak::new(),
            idle: Arc::downgrade(&host.cache.idle_threads),
        }
    }

    pub fn is_running(&self) -> bool {
        self.running.strong_count() > 0
    }

    /// Runs `call` on a thread that runs nothing else meanwhile, and stops waiting for it after `deadline`.
    pub fn run<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &mut self,
        deadline: Duration,
        call: F,
    ) -> impl Future<Output = io::Result<T>> + use<T, F> {
        let (started, idle) = (self.start(call), self.idle.clone());
        async move {
            let (worker, result) = started?;
            let value = (tokio::time::timeout(deadline, result).await)
                .map_err(|_| timed_out(no_answer_within(deadline)))?
                .map_err(io::Error::other)?;
            if let Some(idle) = idle.upgrade() {
                let mut idle = lock(&idle);
                idle.push(worker);
                idle.truncate(MAX_IDLE);
            }
            Ok(value)
        }
    }

    fn start<T: Send + 'static>(
        &mut self,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<(Worker, oneshot::Receiver<T>)> {
        if self.is_running() {
            return Err(timed_out("an earlier attempt still hangs".to_owned()));
        }
        let running = Arc::new(());
        self.running = Arc::downgrade(&running);
        let (reply, result) = oneshot::channel();
        let idle = self.idle.upgrade().and_then(|idle| lock(&idle).pop());
        let worker = idle.map_or_else(new_worker, Ok)?;
        // Should the thread be gone, `result` says so.
        let _ = worker.send(Box::new(move || {
            let value = call();
            drop(running);
            let _ = reply.send(value);
        }));
        Ok((worker, result))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_hung_call_times_out_and_no_second_one_starts_until_it_ends() {
        let (release, hang) = mpsc::channel::<()>();
        let mut detached = Detached::default();
        let first = detached
            .run(Duration::from_millis(1), move || hang.recv())
            .await;
        assert_eq!(first.unwrap_err().to_string(), "no answer within 1ms");
        let second = detached.run(Duration::MAX, || 2).await;
        assert_eq!(
            second.unwrap_err().to_string(),
            "an earlier attempt still hangs"
        );
        drop(release);
        while detached.run(Duration::MAX, || 3).await.is_err() {
            tokio::task::yield_now().await;
        }
    }

    #[tokio::test]
    async fn a_thread_serves_call_after_call_until_one_hangs_on_it() {
        let host = Host::new("/");
        let thread_of_a_call = async || {
            let call = Detached::sharing(&host).run(Duration::MAX, || thread::current().id());
            call.await.unwrap()
        };
        let first = thread_of_a_call().await;
        assert_eq!(thread_of_a_call().await, first);
        let (_release, hang) = mpsc::channel::<()>();
        let hung = Detached::sharing(&host).run(Duration::from_millis(1), move || hang.recv());
        assert_ne!(thread_of_a_call().await, first);
        hung.await.unwrap_err();
        assert_ne!(thread_of_a_call().await, first);
    }

    #[tokio::test]
    async fn few_threads_are_kept_of_many_that_ran_at_once() {
        let host = Host::new("/");
        let calls = (0..50).map(|_| Detached::sharing(&host).run(Duration::MAX, || ()));
        futures_util::future::try_join_all(calls.collect::<Vec<_>>())
            .await
            .unwrap();
        assert_eq!(lock(&host.cache.idle_threads).len(), MAX_IDLE);
    }
}
