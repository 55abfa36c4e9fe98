//! Which mounts and block devices are the node's own, from `/proc` and `/sys` alone.

use std::{
    fs,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use super::Host;

/// More devices than this below one filesystem are not followed.
const MAX_STACK: usize = 256;

#[derive(Clone)]
pub struct Mount {
    pub id: i32,
    /// `major:minor`.
    pub number: String,
    pub read_only: bool,
    /// Whether the filesystem takes no writes, through this mount or any other.
    pub superblock_read_only: bool,
    pub kind: String,
    source: String,
}

/// Visits each of the node's mounts with its mount point. The table can be many megabytes.
pub fn each_mount(host: &Host, mut visit: impl FnMut(Mount, &Path)) -> io::Result<()> {
    let table = BufReader::new(super::open(&host.resolve("/proc/1/mountinfo")?)?);
    for line in table.split(b'\n') {
        if let Some((mount, point)) = parse(&String::from_utf8_lossy(&line?)) {
            visit(mount, &point);
        }
    }
    Ok(())
}

fn parse(line: &str) -> Option<(Mount, PathBuf)> {
    let mut fields = line.split(' ');
    let (id, number, point) = (fields.next()?, fields.nth(1)?, fields.nth(1)?);
    let read_only = fields.next()?.starts_with("ro");
    let mut fields = fields.skip_while(|field| *field != "-").skip(1);
    let (kind, source) = (fields.next()?, fields.next()?);
    // Since Linux 6.15, an ext4 that has given up writing says so only in the last two.
    let mut options = fields.next().unwrap_or_default().split(',');
    let mount = Mount {
        id: id.parse().ok()?,
        number: number.to_owned(),
        read_only,
        superblock_read_only: options.any(|it| matches!(it, "ro" | "emergency_ro" | "shutdown")),
        kind: kind.to_owned(),
        source: source.to_owned(),
    };
    Some((mount, point.replace(r"\040", " ").into()))
}

/// The mounts that hold these folders. It fails if the table has none of them.
pub fn mounts_of(host: &Host, dirs: &[PathBuf]) -> io::Result<Vec<Mount>> {
    let mut deepest = vec![(0, None); dirs.len()];
    each_mount(host, |mount, point| {
        for (dir, best) in dirs.iter().zip(&mut deepest) {
            // Of two mounts on one point, the later hides the earlier.
            let depth = point.as_os_str().len();
            if depth >= best.0 && dir.starts_with(point) {
                *best = (depth, Some(mount.clone()));
            }
        }
    })?;
    let mut mounts: Vec<_> = deepest.into_iter().filter_map(|(_, mount)| mount).collect();
    if mounts.is_empty() {
        return Err(io::Error::other("it lists no root"));
    }
    mounts.sort_by_key(|mount| mount.id);
    mounts.dedup_by_key(|mount| mount.id);
    Ok(mounts)
}

impl Mount {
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
    let list = |name| {
        let entries = host.resolve(folder.join(name)).and_then(fs::read_dir);
        let entries = entries.into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    };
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
