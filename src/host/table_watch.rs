//! Hears that one of the kernel's tables has changed, such as the mount table or `/proc/mdstat`.

use std::{fs::File, time::Duration};

use tokio::io::{Interest, unix::AsyncFd};

use super::Host;

/// Starting one pod changes the mount table many times.
const PAUSE: Duration = Duration::from_secs(2);

/// It hears nothing of a file that is missing or is not the kernel's.
#[derive(Default)]
pub struct TableWatch(Option<AsyncFd<File>>);

impl TableWatch {
    /// Call it before each read of the table.
    pub fn follow(&mut self, host: &Host, path: &str) {
        if self.0.is_none() {
            let file = host.resolve(path).and_then(|path| super::open(&path));
            #[expect(
                deprecated,
                reason = "its successor is unsafe, for types that do not own their file"
            )]
            let register = |file| AsyncFd::with_interest(file, Interest::PRIORITY);
            self.0 = file.and_then(register).ok();
        }
    }

    pub async fn changed(&self) {
        if let Some(file) = &self.0
            && let Ok(mut ready) = file.ready(Interest::PRIORITY).await
        {
            ready.clear_ready();
            return tokio::time::sleep(PAUSE).await;
        }
        std::future::pending::<()>().await;
    }
}
