//! Which mounts and block devices are the node's own, from `/proc` and `/sys` alone.

use std::{
    fmt, fs,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use super::Host;

/// More devices than this below one filesystem are not followed.
const MAX_STACK: usize = 256;

pub const TABLE: &str = "/proc/1/mountinfo";
/// Filesystems that a server or a daemon answers for. Those of FUSE may have a dot and a name added.
const REMOTE: [&str; 18] = [
    "9p",
    "afs",
    "beegfs",
    "ceph",
    "cifs",
    "fuse",
    "fuseblk",
    "gfs2",
    "glusterfs",
    "gpfs",
    "lustre",
    "nfs",
    "nfs4",
    "ocfs2",
    "panfs",
    "smb3",
    "virtiofs",
    "wekafs",
];

#[derive(Clone, Debug)]
pub struct Mount {
    pub id: i32,
    /// `major:minor`.
    pub number: String,
    pub read_only: bool,
    /// Whether the filesystem takes no writes, through this mount or any other.
    pub superblock_read_only: bool,
    pub kind: String,
    source: String,
    /// The filesystem's folder that it shows.
    pub root: PathBuf,
    pub point: PathBuf,
}

/// Visits each of the node's mounts. The table can be many megabytes.
pub fn each_mount(host: &Host, visit: impl FnMut(Mount)) -> io::Result<()> {
    each_in(host, TABLE, visit)
}

pub fn each_in(host: &Host, table: &str, mut visit: impl FnMut(Mount)) -> io::Result<()> {
    let table = BufReader::new(super::open(&host.resolve(table)?)?);
    for (line, number) in table.split(b'\n').zip(1..) {
        let line = line?;
        match parse(String::from_utf8_lossy(&line).trim_end_matches('\r')) {
            Some(mount) => visit(mount),
            None if line.trim_ascii().is_empty() => {}
            None => return Err(io::Error::other(format!("line {number} is malformed"))),
        }
    }
    Ok(())
}

fn parse(line: &str) -> Option<Mount> {
    let mut fields = line.split(' ');
    let (id, number) = (fields.next()?, fields.nth(1)?);
    let (root, point) = (fields.next()?, fields.next()?);
    let read_only = fields.next()?.starts_with("ro");
    let mut fields = fields.skip_while(|field| *field != "-").skip(1);
    let (kind, source) = (fields.next()?, fields.next()?);
    // Since Linux 6.15, an ext4 that has given up writing says so only in the last two.
    let mut options = fields.next().unwrap_or_default().split(',');
    Some(Mount {
        id: id.parse().ok()?,
        number: number.to_owned(),
        read_only,
        superblock_read_only: options.any(|it| matches!(it, "ro" | "emergency_ro" | "shutdown")),
        kind: kind.to_owned(),
        source: source.to_owned(),
        root: unescape(root),
        point: unescape(point),
    })
}

fn unescape(path: &str) -> PathBuf {
    let escapes = [
        (r"\040", " "),
        (r"\011", "\t"),
        (r"\012", "\n"),
        (r"\134", r"\"),
    ];
    let escapes = escapes.iter().filter(|_| path.contains('\\'));
    (escapes.fold(path.to_owned(), |path, (code, plain)| {
        path.replace(code, plain)
    }))
    .into()
}

/// For each of some paths, the mount that holds it, among those that it has been shown.
pub struct Holding<'a> {
    paths: &'a [PathBuf],
    pub mounts: Vec<Option<Mount>>,
}

impl<'a> Holding<'a> {
    pub fn new(paths: &'a [PathBuf]) -> Self {
        let mounts = vec![None; paths.len()];
        Self { paths, mounts }
    }

    pub fn see(&mut self, mount: &Mount) {
        let depth = |mount: &Mount| mount.point.as_os_str().len();
        for (path, best) in self.paths.iter().zip(&mut self.mounts) {
            // Of two mounts on one point, the later hides the earlier.
            if Some(depth(mount)) >= best.as_ref().map(depth) && path.starts_with(&mount.point) {
                *best = Some(mount.clone());
            }
        }
    }
}

pub fn holding(host: &Host, table: &str, paths: &[PathBuf]) -> io::Result<Vec<Option<Mount>>> {
    let mut holding = Holding::new(paths);
    each_in(host, table, |mount| holding.see(&mount))?;
    Ok(holding.mounts)
}

/// The node's mounts that hold these folders. It fails if the table has none of them.
pub fn mounts_of(host: &Host, dirs: &[PathBuf]) -> io::Result<Vec<Mount>> {
    let mut mounts: Vec<_> = holding(host, TABLE, dirs)?.into_iter().flatten().collect();
    if mounts.is_empty() {
        return Err(io::Error::other("it lists no root"));
    }
    mounts.sort_by_key(|mount| mount.id);
    mounts.dedup_by_key(|mount| mount.id);
    Ok(mounts)
}

/// Its point and type. Its source is left out, since that of a FUSE mount can hold a secret.
impl fmt::Display for Mount {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} ({})", self.point.display(), self.kind)
    }
}

impl Mount {
    pub fn is_remote(&self) -> bool {
        REMOTE.contains(&self.kind.split('.').next().unwrap_or_default())
    }

    /// Of the pod that the kubelet has mounted it for.
    pub fn pod_uid(&self) -> Option<&str> {
        let (_, below) = self.point.to_str()?.split_once("/pods/")?;
        let (uid, rest) = below.split_once('/')?;
        (rest.starts_with("volumes/") || rest.starts_with("volume-subpaths/")).then_some(uid)
    }

    /// What the kernel's log calls its device.
    pub fn device(&self, host: &Host) -> Option<String> {
        let link = host.resolve("/sys/dev/block").ok()?.join(&self.number);
        if let Ok(target) = fs::read_link(link) {
            return Some(target.file_name()?.to_str()?.to_owned());
        }
        let name = self.source.strip_prefix("/dev/")?;
        match self.number.split_once(':')? {
            // Btrfs has numbers of its own, so only the device's link can tell.
            ("0", _) => Some(
                host.resolve(&self.source)
                    .ok()?
                    .file_name()?
                    .to_str()?
                    .to_owned(),
            ),
            (_, minor) if name.starts_with("mapper/") => Some(format!("dm-{minor}")),
            _ => Some(name.to_owned()),
        }
    }

    /// Its device and all that this rests on: disks, members of arrays and volumes, controllers.
    pub fn stack(&self, host: &Host) -> Vec<String> {
        let mut stack = Vec::from_iter(self.device(host));
        let mut next = 0;
        while let Some(device) = stack.get(next).filter(|_| stack.len() < MAX_STACK) {
            for lower in below(host, device) {
                if !stack.contains(&lower) {
                    stack.push(lower);
                }
            }
            next += 1;
        }
        stack
    }
}

fn below(host: &Host, device: &str) -> Vec<String> {
    if let Some(disk) = disk_of(device) {
        return vec![disk.to_owned()];
    }
    let folder = Path::new("/sys/block").join(device);
    let list = |name| host.list(folder.join(name)).unwrap_or_default().into_iter();
    if let Some((instance, _)) = device
        .strip_prefix("nvme")
        .and_then(|rest| rest.split_once('n'))
    {
        // The namespace's parent is its controller, or a subsystem that lists its controllers.
        let Some(parent) = host
            .resolve(folder.join("device"))
            .ok()
            .filter(|path| path.exists())
        else {
            return vec![format!("nvme{instance}")];
        };
        let parent = parent.file_name().and_then(|name| name.to_str());
        let names = list("device").chain(parent.map(str::to_owned));
        return names
            .filter(|name| name.strip_prefix("nvme").is_some_and(is_number))
            .collect();
    }
    // A path of a multipath device may fail while the device works on.
    if (host.read(folder.join("dm/uuid"))).is_ok_and(|uuid| uuid.starts_with("mpath-")) {
        return Vec::new();
    }
    list("slaves").collect()
}

/// The kernel names a partition after its disk, with a `p` between two numbers.
fn disk_of(partition: &str) -> Option<&str> {
    let is_digit = |character: char| character.is_ascii_digit();
    let stem = partition.trim_end_matches(is_digit);
    if stem.len() == partition.len() {
        return None;
    }
    let is_lettered = ["sd", "vd", "xvd", "hd", "dasd"]
        .iter()
        .any(|kind| stem.starts_with(kind));
    (stem
        .strip_suffix('p')
        .filter(|disk| disk.ends_with(is_digit)))
    .or(is_lettered.then_some(stem))
}

fn is_number(text: &str) -> bool {
    text.parse::<u32>().is_ok()
}
