//! systemd's files, read by systemd's own rules: systemd.unit(5) and systemd.syntax(7).

pub mod dbus;
mod environment;
pub mod service;

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use percent_encoding::percent_decode_str;

pub use self::environment::{Environment, words};
use super::{Host, is_absent};

/// The first that has a name hides the others.
const UNIT_FOLDERS: [&str; 13] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/etc/systemd/system.attached",
    "/run/systemd/system",
    "/run/systemd/system.attached",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/run/systemd/generator.late",
];
const CONFIG_FOLDERS: [&str; 5] = [
    "/etc/systemd",
    "/run/systemd",
    "/usr/local/lib/systemd",
    "/usr/lib/systemd",
    "/lib/systemd",
];

/// Keys and values, in the order in which they apply.
type Assignments = Vec<(String, String)>;

/// The value that counts for a key of a daemon's config, such as `journald.conf`.
pub fn setting(
    host: &Host,
    file: &str,
    section: &str,
    key: &str,
) -> Result<Option<String>, String> {
    let main = first_file(host, &CONFIG_FOLDERS, file);
    let drop_ins = drop_ins(host, &CONFIG_FOLDERS, &[file.to_owned()])?;
    let all = assignments(host, main.into_iter().chain(drop_ins), section)?;
    let last = all.into_iter().rfind(|(name, _)| name == key);
    Ok(last.map(|(_, value)| value))
}

/// The ID of a unit's present run. Each start gives a new one.
pub fn invocation(host: &Host, unit: &str) -> Option<PathBuf> {
    let folder = host.resolve("/run/systemd/units").ok()?;
    fs::read_link(folder.join(format!("invocation:{unit}"))).ok()
}

/// How surely a unit is the one in use: 3 if it runs, 2 if it is enabled, 1 if it is installed.
pub fn presence(host: &Host, unit: &str) -> u8 {
    if invocation(host, unit).is_some() {
        3
    } else if first_file(host, &["/etc/systemd/system/multi-user.target.wants"], unit).is_some() {
        2
    } else {
        first_file(host, &UNIT_FOLDERS, unit).is_some().into()
    }
}

/// Whether it is a service that should run from boot on, and that systemd shows as not running.
pub fn is_enabled_and_inactive(host: &Host, unit: &str) -> bool {
    let stays = |section: Assignments| {
        let kind = section.iter().rfind(|(key, _)| key == "Type");
        !section.is_empty() && kind.is_none_or(|(_, kind)| kind != "oneshot")
    };
    presence(host, unit) == 2
        && host.may_have("/run/systemd/units")
        && service_section(host, unit).is_ok_and(stays)
}

/// Whether systemd logs at level `info` and journald stores it, by their configs and the kernel's
/// command line, which wins.
pub fn keeps_info(host: &Host) -> bool {
    const ABOVE_INFO: [&str; 12] = [
        "emerg", "alert", "crit", "err", "warning", "notice", "0", "1", "2", "3", "4", "5",
    ];
    let command_line = host.read("/proc/cmdline").unwrap_or_default();
    let levels = [
        (
            "journald.conf",
            "Journal",
            "MaxLevelStore",
            "systemd.journald.max_level_store=",
        ),
        ("system.conf", "Manager", "LogLevel", "systemd.log_level="),
    ];
    levels.into_iter().all(|(file, section, key, parameter)| {
        let mut words = command_line.split_whitespace().rev();
        let given = words.find_map(|word| Some(word.strip_prefix(parameter)?.to_owned()));
        let level = given.or_else(|| setting(host, file, section, key).ok()?);
        level.is_none_or(|level| !ABOVE_INFO.contains(&level.as_str()))
    })
}

/// The folder that a mount unit is named for.
pub fn mount_point(unit: &str) -> Option<PathBuf> {
    let escaped = unit
        .strip_suffix(".mount")?
        .replace('-', "/")
        .replace(r"\x", "%");
    let path = percent_decode_str(&escaped).decode_utf8_lossy();
    Some(Path::new("/").join(&*path))
}

/// The `[Service]` section of a unit and its drop-ins. It is empty for a masked unit.
fn service_section(host: &Host, unit: &str) -> Result<Assignments, String> {
    let main = first_file(host, &UNIT_FOLDERS, unit);
    let is_masked = |path: &PathBuf| {
        host.resolve(path).is_ok_and(|target| {
            target.ends_with("dev/null") || target.metadata().is_ok_and(|file| file.len() == 0)
        })
    };
    if main.as_ref().is_some_and(is_masked) {
        return Ok(Vec::new());
    }
    // `k3s-agent.service` also takes the drop-ins of `k3s-.service`, and those of all services.
    let prefixes = (unit.rmatch_indices('-')).map(|(at, _)| format!("{}.service", &unit[..=at]));
    let names: Vec<_> = [unit.to_owned()].into_iter().chain(prefixes).collect();
    let mut files = drop_ins_by_name(host, &UNIT_FOLDERS, &["service".to_owned()])?;
    files.extend(drop_ins_by_name(host, &UNIT_FOLDERS, &names)?);
    assignments(host, main.into_iter().chain(files.into_values()), "Service")
}

/// A link that leads nowhere counts, since one to `/dev/null` masks.
fn first_file(host: &Host, folders: &[&str], name: &str) -> Option<PathBuf> {
    let has_it = |folder: &&&str| {
        (host.resolve(folder)).is_ok_and(|folder| folder.join(name).symlink_metadata().is_ok())
    };
    Some(Path::new(folders.iter().find(has_it)?).join(name))
}

fn drop_ins(host: &Host, folders: &[&str], names: &[String]) -> Result<Vec<PathBuf>, String> {
    Ok(drop_ins_by_name(host, folders, names)?
        .into_values()
        .collect())
}

/// Drop-ins apply in the order of their file names, whichever folder they are in.
fn drop_ins_by_name(
    host: &Host,
    folders: &[&str],
    names: &[String],
) -> Result<BTreeMap<String, PathBuf>, String> {
    let mut files = BTreeMap::new();
    for folder in folders {
        for name in names {
            let folder = Path::new(folder).join(format!("{name}.d"));
            let entries = match host.resolve(&folder).and_then(fs::read_dir) {
                Ok(entries) => entries,
                Err(error) if is_absent(&error) => continue,
                Err(error) => return Err(cannot_read(&folder, &error)),
            };
            for entry in entries.flatten() {
                let file = entry.file_name().to_string_lossy().into_owned();
                if file.strip_suffix(".conf").is_some() && !file.starts_with('.') {
                    let path = folder.join(&file);
                    files.entry(file).or_insert(path);
                }
            }
        }
    }
    Ok(files)
}

fn assignments(
    host: &Host,
    files: impl Iterator<Item = PathBuf>,
    section: &str,
) -> Result<Assignments, String> {
    let mut all = Vec::new();
    for path in files {
        match host.read_config(&path) {
            Ok(text) => all.extend(parse(&text, section)),
            Err(error) if is_absent(&error) => {}
            Err(error) => return Err(cannot_read(&path, &error)),
        }
    }
    Ok(all)
}

fn parse(text: &str, wanted: &str) -> Assignments {
    let (mut found, mut line, mut is_wanted) = (Vec::new(), String::new(), false);
    // A comment is skipped even in the middle of a continued line. The last line may be continued.
    let parts = text.lines().map(str::trim).chain([""]);
    for part in parts.filter(|part| !part.starts_with(['#', ';'])) {
        if let Some(head) = part.strip_suffix('\\') {
            line.extend([head, " "]);
            continue;
        }
        line.push_str(part);
        if let Some(section) = line.strip_prefix('[') {
            is_wanted = section.strip_suffix(']') == Some(wanted);
        } else if let Some((key, value)) = line.split_once('=').filter(|_| is_wanted) {
            found.push((key.trim().to_owned(), value.trim().to_owned()));
        }
        line.clear();
    }
    found
}

fn cannot_read(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}
