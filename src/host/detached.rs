//! Runs calls that can hang for ever, such as `statvfs` on a dead mount.

use std::{
    io,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use tokio::sync::oneshot;

use crate::model::time::no_answer_within;

/// One kind of call. While a call hangs, no second one starts.
#[derive(Debug, Default)]
pub struct Detached {
    running: Weak<()>,
}

fn timed_out(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, cause)
}

impl Detached {
    pub fn is_running(&self) -> bool {
        self.running.strong_count() > 0
    }

    /// Runs `call` on a thread of its own, and stops waiting for it after `deadline`.
    pub fn run<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &mut self,
        deadline: Duration,
        call: F,
    ) -> impl Future<Output = io::Result<T>> + use<T, F> {
        let started = self.start(call);
        async move {
            tokio::time::timeout(deadline, started?)
                .await
                .map_err(|_| timed_out(no_answer_within(deadline)))?
                .map_err(io::Error::other)
        }
    }

    fn start<T: Send + 'static>(
        &mut self,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<oneshot::Receiver<T>> {
        if self.is_running() {
            return Err(timed_out("an earlier attempt still hangs".to_owned()));
        }
        let running = Arc::new(());
        self.running = Arc::downgrade(&running);
        let (reply, result) = oneshot::channel();
        thread::Builder::new().spawn(move || {
            let value = call();
            drop(running);
            let _ = reply.send(value);
        })?;
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_hung_call_times_out_and_no_second_one_starts_until_it_ends() {
        let (release, hang) = std::sync::mpsc::channel::<()>();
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
}
