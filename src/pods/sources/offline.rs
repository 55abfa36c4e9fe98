//! One look at manifests, for the commands that do not stay running.

use std::{
    collections::BTreeMap,
    io,
    path::{self, Path},
    time::Duration,
};

use serde::Serialize;

use super::{judge::Judge, reader::Reader, setup::Setup, url};
use crate::{
    host::{Host, detached::Detached},
    model::pod::{Content, Listing, PodInput, PodSources},
    pods::inventory::shadowed,
};

/// Stands in for the node's name, which a static pod's name ends in.
const ANY_NODE: &str = "node";
const SCAN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FileVerdict {
    /// The base name.
    pub file: String,
    /// Also true of a file that is shadowed.
    pub accepted: bool,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The file with the same pod that the kubelet runs instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shadowed_by: Option<String>,
}

/// Reads the node's manifest path as it is now, and then its manifest URL if it has one.
pub async fn look_once(
    sources: &PodSources,
    node_name: &str,
    host: &Host,
) -> io::Result<Vec<PodInput>> {
    let (sources, host, judge) = (sources.clone(), host.clone(), Judge::new(node_name, None));
    let (node, mut reader) = (host.clone(), Reader::new(host.clone(), judge.clone()));
    let scan = move || {
        let setup = Setup::discover(&sources, &host);
        setup.report(reader.read(&setup.path(), &mut |file| file.content.clone()))
    };
    let report = Detached::default().run(SCAN_TIMEOUT, scan).await?;
    let mut inputs = vec![PodInput::Scanned(report.scan)];
    if let Some(endpoint) = report.endpoint {
        inputs.push(PodInput::Fetched(
            url::fetch_once(&node, endpoint, &judge).await,
        ));
    }
    Ok(inputs)
}

/// The kubelet's verdict on each file that it would read at `path`, in its order.
pub fn verdicts(
    path: &Path,
    node_name: Option<&str>,
    kubelet_minor: u32,
) -> io::Result<Vec<FileVerdict>> {
    let path = path::absolute(path)?;
    let mut reader = Reader::new(
        Host::new("/"),
        Judge::new(node_name.unwrap_or(ANY_NODE), Some(kubelet_minor)),
    );
    let contents = match reader.read(&path, &mut |file| file.content.clone()) {
        Listing::Folder(contents) => contents,
        Listing::File(name, content) => BTreeMap::from([(name, content)]),
        Listing::Missing => return Err(nix::errno::Errno::ENOENT.into()),
        Listing::Unreadable(cause) => return Err(io::Error::other(cause)),
    };
    let hidden = shadowed(
        contents
            .iter()
            .rev()
            .filter_map(|(name, content)| match content {
                Content::Pod(pod) => Some((&**name, &**pod)),
                _ => None,
            }),
    );
    let verdict = |(name, content): (&String, &Content)| {
        let cause = match content {
            Content::Unreadable(cause) => return Err(io::Error::other(format!("{name}: {cause}"))),
            Content::Refused(cause) | Content::PastLimit(cause) => Some(format!("{name}: {cause}")),
            Content::Pod(_) | Content::Unsettled => None,
        };
        let read = reader.files.iter().find(|(path, _)| path.ends_with(name));
        let hiding = hidden.iter().find(|(file, ..)| file == name);
        Ok(FileVerdict {
            file: name.clone(),
            accepted: cause.is_none(),
            warnings: read.map_or_else(Vec::new, |(_, file)| file.warnings.clone()),
            cause,
            shadowed_by: hiding.map(|(_, winner, _)| (*winner).to_owned()),
        })
    };
    contents.iter().map(verdict).collect()
}
