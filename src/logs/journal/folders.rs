//! Where journal files are.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::{host::Host, logs::cannot_read, model::plan::Place};

/// The volatile folder comes first, since its entries are the first of a boot.
const USUAL: [&str; 2] = ["run/log/journal", "var/log/journal"];
/// journald keeps a hundred by default.
const MAX_FILES: usize = 4096;

/// The folders to look in. Either of the usual two stands for both, since journald moves between
/// them and which one a node has is not known to whoever configures a fleet.
pub fn stores(folder: Option<&Place>) -> Vec<Place> {
    let below = |root: &Path, place: fn(PathBuf) -> Place| {
        USUAL.map(|usual| place(root.join(usual))).to_vec()
    };
    let of_node = below(Path::new("/"), Place::Node);
    let Some(folder) = folder else {
        return of_node;
    };
    let path = folder.path();
    let root = path
        .ancestors()
        .nth(3)
        .filter(|_| USUAL.iter().any(|usual| path.ends_with(usual)));
    match (folder, root) {
        (_, None) => vec![folder.clone()],
        (Place::Node(_), Some(root)) => below(root, Place::Node),
        (Place::Agent(_), Some(root)) if root == "/" => {
            [below(root, Place::Agent), of_node].concat()
        }
        (Place::Agent(_), Some(root)) => below(root, Place::Agent),
    }
}

#[derive(Default)]
pub struct Listing {
    /// Each with the index of its store.
    pub files: Vec<(usize, PathBuf)>,
    pub folders: Vec<PathBuf>,
    pub missing: Vec<PathBuf>,
}

impl Listing {
    pub fn read(host: &Host, stores: &[Place]) -> io::Result<Self> {
        let mut listing = Self::default();
        for (store, place) in stores.iter().enumerate() {
            let folder = host.locate(place)?;
            if !listing.folders.contains(&folder) && !listing.missing.contains(&folder) {
                for machine in listing.add(store, folder)? {
                    listing.add(store, machine)?;
                }
            }
        }
        Ok(listing)
    }

    /// Adds a folder's files, and returns the folders in it that are named by a machine ID.
    fn add(&mut self, store: usize, folder: PathBuf) -> io::Result<Vec<PathBuf>> {
        let mut machines = Vec::new();
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.missing.push(folder);
                return Ok(machines);
            }
            entries => entries.map_err(|error| cannot_read(&folder, &error))?,
        };
        for path in entries.flatten().map(|entry| entry.path()) {
            if self.files.len() + machines.len() == MAX_FILES {
                return Err(cannot_read(
                    &folder,
                    &io::Error::other(format!("more than {MAX_FILES} journal files")),
                ));
            }
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            if name.ends_with(b".journal") || name.ends_with(b".journal~") {
                self.files.push((store, path));
            } else if name.len() == 32 && name.iter().all(u8::is_ascii_hexdigit) {
                machines.push(path);
            }
        }
        self.folders.push(folder);
        Ok(machines)
    }
}
