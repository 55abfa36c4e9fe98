//! What the manifest path and URL hold, and what is wrong with that.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{merge::full_name, reasons::Problem};
use crate::model::{
    finding::{Finding, Verdict},
    pod::{Content, Fetch, Listing, Pod, Scan},
};

const MANIFEST_EXTENSIONS: [&str; 4] = ["yaml", "yml", "json", "manifest"];

#[derive(Debug, Default)]
pub struct Inventory {
    pub path: PathBuf,
    path_named: bool,
    pub is_watched: bool,
    place: Place,
    files: BTreeMap<String, File>,
    url: Url,
    /// The rules that have had a result since the agent started.
    decided: BTreeSet<Problem>,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Unseen,
    Missing,
    Folder,
    File,
    Unreadable(String),
}

#[derive(Debug, Default)]
struct File {
    /// The pod that the kubelet has from it.
    pod: Option<Arc<Pod>>,
    refusal: Option<String>,
    read_error: Option<String>,
    /// Whether its name or its past shows that it is meant as a manifest.
    meant: bool,
    is_unsettled: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Url {
    #[default]
    Unnamed,
    Awaited,
    Answered {
        refusal: Option<String>,
        failure: Option<String>,
        /// Whether the last body, if there has been one, could be judged.
        was_read: bool,
    },
}

impl File {
    fn follow(&mut self, content: Content, alone: bool) {
        self.is_unsettled = content == Content::Unsettled;
        match content {
            Content::Pod(pod) => {
                *self = Self {
                    pod: Some(pod),
                    meant: true,
                    ..Self::default()
                };
            }
            Content::Refused(cause) => {
                // The kubelet drops a folder's pod, but keeps that of a path that is one file.
                self.pod.take_if(|_| !alone);
                (self.refusal, self.read_error) = (Some(cause), None);
            }
            Content::PastLimit(cause) => (self.refusal, self.read_error) = (None, Some(cause)),
            Content::Unreadable(cause) => self.read_error = Some(cause),
            Content::Unsettled => {}
        }
    }

    fn judged(&self) -> bool {
        self.pod.is_some() || self.refusal.is_some()
    }
}

impl Inventory {
    /// Returns the `file` source's snapshot, if the scan gives one.
    pub fn scanned(&mut self, scan: Scan) -> Option<Vec<Arc<Pod>>> {
        if !scan.url_named {
            self.url = Url::Unnamed;
        } else if self.url == Url::Unnamed {
            self.url = Url::Awaited;
        }
        if self.path != scan.path {
            self.files.clear();
        }
        (self.path, self.path_named, self.is_watched) =
            (scan.path, scan.path_named, scan.is_watched);
        let contents;
        (self.place, contents) = match scan.listing {
            Listing::Missing => (Place::Missing, BTreeMap::new()),
            Listing::Folder(contents) => (Place::Folder, contents),
            Listing::File(name, content) => (Place::File, BTreeMap::from([(name, content)])),
            Listing::Unreadable(cause) => {
                self.place = Place::Unreadable(cause);
                return None;
            }
        };
        let alone = self.place == Place::File;
        let mut before = mem::take(&mut self.files);
        for (name, content) in contents {
            let mut file = before.remove(&name).unwrap_or_default();
            file.meant |= alone || has_manifest_extension(&name);
            file.follow(content, alone);
            self.files.insert(name, file);
        }
        let pods: Vec<_> = self.pods().map(|(_, pod)| pod.clone()).collect();
        (!alone || !pods.is_empty()).then_some(pods)
    }

    /// Returns the `http` source's snapshot, if the answer gives one.
    pub fn fetched(&mut self, fetch: Fetch) -> Option<Vec<Arc<Pod>>> {
        let (earlier_refusal, was_read) = match &mut self.url {
            Url::Unnamed => return None,
            Url::Awaited => (None, false),
            Url::Answered {
                refusal, was_read, ..
            } => (refusal.take(), *was_read),
        };
        let was_read = match fetch {
            Fetch::Pods(_) | Fetch::Refused(_) => true,
            Fetch::PastLimit(_) => false,
            Fetch::Failed(_) => was_read,
        };
        let (pods, refusal, failure) = match fetch {
            Fetch::Pods(pods) => (Some(pods), None, None),
            Fetch::Refused(cause) => (None, Some(cause), None),
            Fetch::PastLimit(cause) => {
                let cause = format!("cannot judge what the manifest URL serves: {cause}");
                (None, None, Some(cause))
            }
            Fetch::Failed(cause) => (None, earlier_refusal, Some(cause)),
        };
        self.url = Url::Answered {
            refusal,
            failure,
            was_read,
        };
        pods
    }

    /// Last file first: of two files for one pod, the kubelet runs the later.
    fn pods(&self) -> impl Iterator<Item = (&str, &Arc<Pod>)> {
        (self.files.iter().rev()).filter_map(|(name, file)| Some((&**name, file.pod.as_ref()?)))
    }

    pub fn seen(&self) -> bool {
        self.place != Place::Unseen
    }

    pub fn path_named(&self) -> bool {
        self.path_named
    }

    pub fn url_named(&self) -> bool {
        self.url != Url::Unnamed
    }

    /// Whether the URL's first answer is still to come.
    pub fn awaits_url(&self) -> bool {
        self.url == Url::Awaited
    }

    /// Whether anything hints that this node has static pods.
    pub fn in_use(&self) -> bool {
        self.path_named || self.url_named() || self.place != Place::Missing
    }

    /// Whether the kubelet can have no pod from a file that we do not know of. A missing folder
    /// may only be missing from our mounts, and it may accept a manifest that we refuse.
    pub fn complete(&self) -> bool {
        let accounted_for = |file: &File| file.pod.is_some() || (file.judged() && !file.meant);
        matches!(self.place, Place::Folder | Place::File)
            && self.file_error().is_none()
            && self.files.values().all(accounted_for)
    }

    /// Whether each file has been judged, or has proved unreadable.
    pub fn has_read_all(&self) -> bool {
        self.files
            .values()
            .all(|file| file.judged() || file.read_error.is_some())
    }

    /// Whether a file is being written, so that any pod may be about to change.
    pub fn is_unsettled(&self) -> bool {
        self.files.values().any(|file| file.is_unsettled)
    }

    /// Whether the pod that a file had may still be in it, though we have none from it.
    pub fn may_hold_pod(&self, file: &str) -> bool {
        match self.place {
            Place::Unseen | Place::Unreadable(_) => true,
            Place::Missing => false,
            Place::Folder | Place::File => self.files.get(file).is_some_and(|it| it.pod.is_none()),
        }
    }

    pub fn is_refused(&self, file: &str) -> bool {
        self.files.get(file).is_some_and(|it| it.refusal.is_some())
    }

    /// A file that holds another version of this pod, which the kubelet does not run.
    pub fn hidden_version_of(&self, pod: &Pod) -> Option<&str> {
        let content = |pod: &Pod| pod.manifest.as_ref().map(|it| it.outline.1);
        let mut pods = self.pods();
        Some(
            pods.find(|(_, it)| full_name(it) == full_name(pod) && content(it) != content(pod))?
                .0,
        )
    }

    /// Why the path, or a file in it, cannot be read.
    pub fn file_error(&self) -> Option<String> {
        let (path, cause) = match &self.place {
            Place::Unreadable(cause) => (self.path.display().to_string(), cause),
            _ => (self.files.iter())
                .find_map(|(name, file)| Some((self.path_of(name), file.read_error.as_ref()?)))?,
        };
        Some(format!("cannot read {path}: {cause}"))
    }

    pub fn url_error(&self) -> Option<String> {
        match &self.url {
            Url::Answered {
                refusal, failure, ..
            } => failure.as_ref().or(refusal.as_ref()).cloned(),
            _ => None,
        }
    }

    pub fn path_of(&self, name: &str) -> String {
        match self.place {
            Place::File => self.path.display().to_string(),
            _ => self.path.join(name).display().to_string(),
        }
    }

    pub fn findings(&mut self) -> Vec<Finding> {
        let mut findings = self.refusals();
        findings.extend(self.shadowings());
        let error = self.file_error();
        let files_judged = self.files.values().all(File::judged);
        for problem in Problem::OF_FILES {
            let id = problem.id();
            let url_error = match &self.url {
                _ if problem != Problem::Refused => None,
                Url::Answered {
                    was_read: false, ..
                } => self.url_error(),
                _ => None,
            };
            let url_awaited = problem == Problem::Refused && self.url == Url::Awaited;
            if !findings.iter().any(|finding| *finding.rule == id) {
                let error = error.as_ref().or(url_error.as_ref());
                findings.push(match error {
                    Some(error) => problem.finding(Verdict::Unknown, error),
                    None if self.decided.contains(&problem) || (files_judged && !url_awaited) => {
                        problem.finding(Verdict::Ok, "")
                    }
                    // Said now, it could clear what was raised before the agent restarted.
                    None => continue,
                });
            }
            self.decided.insert(problem);
        }
        findings
    }

    fn refusals(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (name, file) in &self.files {
            let Some(cause) = &file.refusal else { continue };
            let (problem, what) = if file.meant {
                (Problem::Refused, "manifest")
            } else {
                (Problem::Stray, "stray file")
            };
            let message = format!("the kubelet refuses {what} {}: {cause}", self.path_of(name));
            findings.push(problem.raised(name, &message));
        }
        if let Url::Answered {
            refusal: Some(cause),
            ..
        } = &self.url
        {
            let message = format!("the kubelet refuses what the manifest URL serves: {cause}");
            // No file's name holds a slash.
            findings.push(Problem::Refused.raised("/url", &message));
        }
        findings
    }

    fn shadowings(&self) -> Vec<Finding> {
        let finding = |(hidden, winner, pod): (&str, &str, &Pod)| {
            let message = format!(
                "{hidden} and {winner} in {} both define pod {}/{}: the kubelet runs {winner}",
                self.path.display(),
                pod.namespace,
                pod.name,
            );
            Problem::Shadowed.raised(hidden, &message)
        };
        let pods = self.pods().map(|(name, pod)| (name, &**pod));
        shadowed(pods).into_iter().map(finding).collect()
    }
}

/// Takes files last first. Gives each that is hidden, the one that hides it, and their pod.
pub fn shadowed<'a>(
    files: impl Iterator<Item = (&'a str, &'a Pod)>,
) -> Vec<(&'a str, &'a str, &'a Pod)> {
    let mut winners = BTreeMap::new();
    let hidden = files.filter_map(|(name, pod)| {
        let winner = *winners.entry(full_name(pod)).or_insert(name);
        (winner != name).then_some((name, winner, pod))
    });
    hidden.collect()
}

fn has_manifest_extension(name: &str) -> bool {
    let extension = Path::new(name).extension().unwrap_or_default();
    (MANIFEST_EXTENSIONS.iter()).any(|known| extension.eq_ignore_ascii_case(known))
}
