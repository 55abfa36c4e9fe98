//! One look at manifests, for the commands that do not stay running.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::FileTypeExt,
    path::{self, Path},
    time::Duration,
};

use serde::Serialize;

use super::{judge::Judge, reader::Reader, setup::Setup, url};
use crate::{
    host::{self, Host, detached::Detached},
    model::pod::{Content, Listing, Pod, PodInput, PodSources},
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
    /// Whether it passes a limit of ours, so that the kubelet's verdict is not known.
    #[serde(skip)]
    pub is_past_limit: bool,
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
///
/// With a `node`, each `hostPath` that must exist is looked for there.
pub fn verdicts(
    path: &Path,
    node_name: Option<&str>,
    kubelet_minor: u32,
    node: Option<&Host>,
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
        let mut warnings = Vec::new();
        if let Content::Pod(pod) = content {
            warnings.extend_from_slice(pod.warnings());
            warnings.extend(
                node.into_iter()
                    .flat_map(|node| lacking_host_paths(pod, node)),
            );
        }
        let hiding = hidden.iter().find(|(file, ..)| file == name);
        Ok(FileVerdict {
            file: name.clone(),
            accepted: cause.is_none(),
            is_past_limit: matches!(content, Content::PastLimit(_)),
            warnings,
            cause,
            shadowed_by: hiding.map(|(_, winner, _)| (*winner).to_owned()),
        })
    };
    contents.iter().map(verdict).collect()
}

fn lacking_host_paths(pod: &Pod, node: &Host) -> impl Iterator<Item = String> {
    let paths = pod.manifest.iter().flat_map(|it| &it.host_paths);
    paths.filter_map(|(path, wanted)| {
        let cause = match node
            .resolve(path)
            .and_then(fs::metadata)
            .map(|it| it.file_type())
        {
            Err(error) if host::is_absent(&error) => "does not exist".to_owned(),
            Err(error) => format!("cannot be looked at: {error}"),
            Ok(found) => {
                let fits = match &**wanted {
                    "Directory" => found.is_dir(),
                    "File" => found.is_file(),
                    "Socket" => found.is_socket(),
                    "CharDevice" => found.is_char_device(),
                    _ => found.is_block_device(),
                };
                (!fits).then(|| "is of another type".to_owned())?
            }
        };
        Some(format!(
            "the hostPath {path} must be a {wanted} on the node, and {cause}"
        ))
    })
}
