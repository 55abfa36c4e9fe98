//! How a check looks at the node. An error is the text of an Unknown finding.

use std::{io::ErrorKind, time::Duration};

use crate::host::{Host, detached::Detached};

#[derive(Debug)]
pub struct Sight {
    pub host: Host,
    /// How long to wait for one answer.
    pub timeout: Duration,
    pub detached: Detached,
}

impl Sight {
    /// Runs `look` off the runtime's thread, since reading `what` can hang.
    pub async fn blocking<T: Send + 'static>(
        &mut self,
        what: &str,
        look: impl FnOnce(&Host) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let host = self.host.clone();
        let seen = self.detached.run(self.timeout, move || look(&host)).await;
        seen.map_err(|error| format!("cannot read {what}: {error}"))?
    }
}

/// Reads a file of the kernel's, which cannot hang.
pub fn read<T>(host: &Host, path: &str, parse: fn(&str) -> Option<T>) -> Result<T, String> {
    let text = host
        .read(path)
        .map_err(|error| format!("cannot read {path}: {error}"))?;
    parse(&text).ok_or_else(|| format!("cannot read {path}: it has an unknown format"))
}

pub fn read_number(host: &Host, path: &str) -> Result<u64, String> {
    read(host, path, |text| text.trim().parse().ok())
}

/// Whether a path is known not to exist, which is more than a failure to look at it.
pub fn is_missing(host: &Host, path: &str) -> bool {
    let metadata = host.resolve(path).and_then(|path| path.metadata());
    metadata.is_err_and(|error| error.kind() == ErrorKind::NotFound)
}
