//! The node's uptime and operating system, and the kernel's features.

use std::path::Path;

use anyhow::Result;
use nix::sys::utsname::uname;

use super::{Places, Sample, read};
use crate::host::Host;

pub fn uptime(sample: &mut Sample, places: &Places) -> Result<()> {
    let (kernel, os) = (
        uname()?.release().to_string_lossy().into_owned(),
        os_version(places),
    );
    let labels = [("kernel_version", &*kernel), ("os_version", &*os)];
    sample.add(
        "host/uptime",
        &labels,
        crate::host::time_since_boot().as_secs() as f64,
    );
    Ok(())
}

/// The node's, where the agent can see its files, and else the image's.
fn os_version(places: &Places) -> String {
    let is_given = places
        .host
        .resolve("/")
        .is_ok_and(|root| root != Path::new("/"));
    let of_init = (!is_given).then(|| Host::new(places.proc.join("1/root")));
    let mut roots = of_init.iter().chain([&places.host]);
    let Some(text) = roots.find_map(|root| root.read("/etc/os-release").ok()) else {
        return "unknown".to_owned();
    };
    let value = |key: &str| {
        let found = text
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        found.unwrap_or_default().trim().trim_matches(['"', '\''])
    };
    match value("ID") {
        "cos" => format!("cos {}-{}", value("VERSION"), value("BUILD_ID")),
        id => format!("{id} {}", value("VERSION")),
    }
}

fn add_feature(sample: &mut Sample, feature: &str, text: &str, value: i32) {
    sample.add(
        "system/os_feature",
        &[("os_feature", feature), ("value", text)],
        value.into(),
    );
}

pub fn command_line(sample: &mut Sample, _: &Places) -> Result<()> {
    let text = read(&sample.settings.proc.join("cmdline"))?;
    let number = |key: &str| {
        let last = text
            .split_whitespace()
            .rev()
            .find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        last.and_then(|value| value.trim_matches(['"', '\'']).parse().ok())
            .unwrap_or(0)
    };
    let integrity = number("module.sig_enforce") == 1 && number("loadpin.enabled") == 1;
    add_feature(sample, "KTD", "", number("csm.enabled"));
    add_feature(
        sample,
        "UnifiedCgroupHierarchy",
        "",
        number("systemd.unified_cgroup_hierarchy"),
    );
    add_feature(sample, "KernelModuleIntegrity", "", integrity.into());
    Ok(())
}

/// By hand, since procfs drops a module's taints.
pub fn modules(sample: &mut Sample, _: &Places) -> Result<()> {
    let text = read(&sample.settings.proc.join("modules"))?;
    let (mut has_gpu, mut unknown) = (false, Vec::new());
    for line in text.lines() {
        let mut words = line.split_whitespace();
        let (name, taints) = (
            words.next().unwrap_or_default(),
            words.nth(5).unwrap_or_default(),
        );
        if name.contains("nvidia") {
            has_gpu = true;
        } else if taints.contains(['O', 'P'])
            && !sample
                .settings
                .known_modules
                .iter()
                .any(|known| known == name)
        {
            unknown.push(name);
        }
    }
    add_feature(sample, "GPUSupport", "", has_gpu.into());
    add_feature(
        sample,
        "UnknownModules",
        &unknown.join(","),
        (!unknown.is_empty()).into(),
    );
    Ok(())
}
