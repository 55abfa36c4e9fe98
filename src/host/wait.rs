//! How a reader's thread sleeps: until its input, a file change, a timeout or the order to stop.

use std::{
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
};

/// The owner's end of a thread. Dropping it tells the thread to stop.
#[derive(Debug)]
pub struct StopHandle(PipeWriter);

impl StopHandle {
    /// Wakes the thread with [`Wake::Nudged`].
    pub fn nudge(&self) {
        // A full pipe has a nudge waiting already.
        let _ = (&self.0).write(&[0]);
    }
}

/// The thread's end.
#[derive(Debug)]
pub struct Waiter(PipeReader);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Readable,
    TimedOut,
    Nudged,
    Stop,
}

pub fn stop_handle() -> io::Result<(StopHandle, Waiter)> {
    let (reader, writer) = io::pipe()?;
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok((StopHandle(writer), Waiter(reader)))
}

impl Waiter {
    /// Sleeps until `input` can be read or `timeout` has passed, at the most.
    pub fn wait(&self, input: Option<BorrowedFd>, timeout: Option<Duration>) -> Wake {
        let stop_handle = self.0.as_fd();
        let mut polled = [stop_handle, input.unwrap_or(stop_handle)]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let timeout = timeout.map_or(PollTimeout::NONE, |span| {
            span.try_into().unwrap_or(PollTimeout::MAX)
        });
        match poll(&mut polled, timeout) {
            Ok(0) => Wake::TimedOut,
            Ok(_) if polled[0].any() == Some(true) => match (&self.0).read(&mut [0; 64]) {
                Ok(0) => Wake::Stop,
                _ => Wake::Nudged,
            },
            // After a signal, the caller's next read finds out whether there is anything.
            _ => Wake::Readable,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiter_wakes_for_a_nudge_and_then_for_the_dropped_stop_handle() {
        let (stop_handle, waiter) = stop_handle().unwrap();
        assert_eq!(waiter.wait(None, Some(Duration::ZERO)), Wake::TimedOut);
        stop_handle.nudge();
        assert_eq!(waiter.wait(None, None), Wake::Nudged);
        drop(stop_handle);
        assert_eq!(waiter.wait(None, None), Wake::Stop);
    }
}
