//! The tracker, fed by hand. `sources` tests the same with real files and a real server.

mod api;
mod files;
mod mirrors;
mod outlines;
mod placement;
mod rollouts;

use std::path::Path;

use super::{fixture::NODE, sources::judge::Judge};
use crate::model::pod::{Content, Listing, PodInput, Scan};

const FOLDER: &str = "/etc/kubernetes/manifests";

fn content(name: &str, text: &str) -> Content {
    let path = Path::new(FOLDER).join(name);
    // A time that lies ahead gives way to the tracker's.
    Judge::new(NODE, None).file(&path, text.into(), jiff::Timestamp::MAX)
}

fn scan(listing: Listing) -> Scan {
    Scan {
        path: FOLDER.into(),
        path_named: true,
        url_named: false,
        is_watched: true,
        listing,
    }
}

fn scanned(listing: Listing) -> PodInput {
    PodInput::Scanned(scan(listing))
}

fn listing(files: &[(&str, &str)]) -> Listing {
    let judged = |(name, text): &(&str, &str)| ((*name).to_owned(), content(name, text));
    Listing::Folder(files.iter().map(judged).collect())
}

/// A scan of a named folder with these files.
fn folder(files: &[(&str, &str)]) -> PodInput {
    scanned(listing(files))
}

/// A scan of a named folder with one file.
fn folder_of(name: &str, content: Content) -> PodInput {
    scanned(Listing::Folder([(name.to_owned(), content)].into()))
}
