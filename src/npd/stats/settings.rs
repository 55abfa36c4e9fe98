//! Translates a system stats monitor's file.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use regex::Regex;

use super::catalog::{Entry, SECTIONS};
use crate::{
    config,
    npd::{json::Json, logs::read_pattern},
};

#[derive(Debug)]
pub struct Settings {
    pub(super) interval: Duration,
    pub(super) proc: PathBuf,
    pub(super) wanted: Vec<Wanted>,
    pub(super) whole_disks: bool,
    pub(super) mounted_disks: bool,
    pub(super) known_modules: Vec<String>,
    pub(super) excluded_interfaces: Option<Regex>,
}

#[derive(Debug)]
pub struct Wanted {
    pub section: &'static str,
    pub entry: Entry,
    /// As Prometheus sees it.
    pub name: String,
}

impl Settings {
    pub fn read(root: &Json, file: &Path, warnings: &mut Vec<String>) -> Result<Self, String> {
        let (disk, proc_field) = (root.field("disk")?, root.field("procPath")?);
        let proc = PathBuf::from(text_or(&proc_field, "/proc")?);
        if !proc.exists() {
            warnings
                .push(proc_field.remark(format_args!("{} does not exist here", proc.display())));
        }
        let excluded = root.field("net")?.field("excludeInterfaceRegexp")?;
        let excluded_interfaces = Some(read_pattern(&excluded)?)
            .filter(|pattern| !pattern.is_empty())
            .map(|pattern| Regex::new(&pattern).map_err(|error| excluded.remark(error)));
        let known = root.field("osFeature")?.field("knownModulesConfigPath")?;
        let known = file.with_file_name(text_or(&known, "guestosconfig/known-modules.json")?);
        Ok(Self {
            interval: root
                .field("invokeInterval")?
                .interval()?
                .unwrap_or(Duration::from_mins(1)),
            proc,
            wanted: read_wanted(root, warnings)?,
            whole_disks: disk.field("includeRootBlk")?.flag()? == Some(true),
            mounted_disks: disk.field("includeAllAttachedBlk")?.flag()? == Some(true),
            known_modules: read_known_modules(&known).unwrap_or_default(),
            excluded_interfaces: excluded_interfaces.transpose()?,
        })
    }

    pub(super) fn wants(&self, section: &str) -> bool {
        self.wanted.iter().any(|wanted| wanted.section == section)
    }
}

fn text_or(field: &Json, default: &str) -> Result<String, String> {
    let text = field.text()?;
    Ok(if text.is_empty() {
        default.to_owned()
    } else {
        text
    })
}

fn read_wanted(root: &Json, warnings: &mut Vec<String>) -> Result<Vec<Wanted>, String> {
    let mut all: Vec<Wanted> = Vec::new();
    for (section, entries) in SECTIONS {
        let configs = root.field(section)?.field("metricsConfigs")?;
        for entry in entries {
            let field = configs.entry(entry.0)?.field("displayName")?;
            let name = exposed_name(&field.text()?);
            let is_ours = ["problem_counter", "problem_gauge"].contains(&&*name)
                || name.starts_with("nodevigil_");
            if is_ours || all.iter().any(|other| other.name == name) {
                warnings.push(field.remark(format_args!(
                    "the name {name} is taken, so this metric is left out"
                )));
            } else if !name.is_empty() {
                all.push(Wanted {
                    section,
                    entry: *entry,
                    name,
                });
            }
        }
    }
    Ok(all)
}

fn read_known_modules(file: &Path) -> Result<Vec<String>, String> {
    let text = config::read(file)?;
    let modules = Json::parse(file, &text.text)?.items()?;
    modules
        .iter()
        .map(|module| module.field("moduleName")?.text())
        .collect()
}

/// What OpenCensus makes of a display name.
fn exposed_name(display_name: &str) -> String {
    let mut name = String::new();
    let mut previous = None;
    for character in display_name[..display_name.floor_char_boundary(100)].chars() {
        if previous.replace(character) != Some('-') || character != '-' {
            name.push(if character.is_ascii_alphanumeric() {
                character
            } else {
                '_'
            });
        }
    }
    match name.bytes().next() {
        Some(b'_') => format!("key{name}"),
        Some(b'0'..=b'9') => format!("key_{name}"),
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_display_name_becomes_a_metric_name() {
        let names = ["cpu/load_1m", "a--b..c", "1m", "/x", ""].map(exposed_name);
        assert_eq!(names, ["cpu_load_1m", "a_b__c", "key_1m", "key_x", ""]);
        assert_eq!(exposed_name(&"a".repeat(200)).len(), 100);
    }
}
