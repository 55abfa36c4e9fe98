//! Bodies that a thread makes from a file, one at a time, so that no number of clients takes more memory.

use std::{
    io::{self, BufWriter, Write},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc, oneshot},
    time::timeout,
};

use super::Body;

const CHUNK: usize = 32 << 10;
/// A client that reads nothing for this long gives its turn up.
const STALL: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Turns(Arc<Semaphore>);

impl Turns {
    pub fn new() -> Self {
        Self(Semaphore::new(1).into())
    }

    /// `prepare` reads what can fail, and gives what the head needs and what writes the body. Both run on the thread.
    pub async fn stream<H: Send + 'static, W: FnOnce(&mut dyn Write) -> io::Result<()>>(
        &self,
        prepare: impl FnOnce() -> io::Result<(H, W)> + Send + 'static,
    ) -> io::Result<(H, Body)> {
        let turn = (self.0.clone().acquire_owned().await).map_err(io::Error::other)?;
        let ((prepared, outcome), (chunks, mut sent)) = (oneshot::channel(), mpsc::channel(1));
        let (finished, mut has_finished) = oneshot::channel();
        let mut out = BufWriter::with_capacity(CHUNK, Chunks(chunks, Handle::current()));
        std::thread::Builder::new().spawn(move || {
            let _turn = turn;
            match prepare() {
                Err(error) => drop(prepared.send(Err(error))),
                Ok((head, write)) => {
                    let _ = prepared.send(Ok(head));
                    let _ = finished.send(write(&mut out).and_then(|()| out.flush()));
                    // Left to its drop, it would try the rest again.
                    drop(out.into_parts());
                }
            }
        })?;
        let head = timeout(READ_TIMEOUT, outcome)
            .await?
            .map_err(io::Error::other)??;
        let frames = stream::poll_fn(move |cx| {
            sent.poll_recv(cx).map(|chunk| match chunk {
                Some(chunk) => Some(Ok(Frame::data(chunk))),
                // An error breaks the connection off, so that half a body cannot pass for a whole one.
                None => has_finished.try_recv().ok()?.err().map(Err),
            })
        });
        Ok((head, StreamBody::new(frames).boxed_unsync()))
    }
}

struct Chunks(mpsc::Sender<Bytes>, Handle);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let send = async {
            self.0
                .send_timeout(Bytes::copy_from_slice(bytes), STALL)
                .await
        };
        (self.1.block_on(send)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
