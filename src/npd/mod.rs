//! Stands in for node-problem-detector: its flags and files become a plan for the one engine.

pub mod flags;
pub mod go_regex;
pub mod health;
mod json;
pub mod log_counter;
mod logs;
mod monitor;
pub mod pflag;
mod plugins;
pub mod report;
pub mod server_uri;
pub mod stats;

use std::path::Path;

use self::{
    flags::{Files, Kind},
    json::Json,
};
use crate::{
    config,
    model::{plan::Fragment, text::fingerprint, totals::Totals},
    plan::Refusal,
};

/// What node-problem-detector's files ask for.
#[derive(Debug, Default)]
pub struct Monitors {
    pub fragment: Fragment,
    /// Of all the files.
    pub hash: u64,
    pub stats: Vec<stats::Settings>,
    /// What loads, and will not do what its author meant.
    pub warnings: Vec<String>,
}

impl Monitors {
    pub fn load(files: &Files) -> Result<Self, Refusal> {
        let mut monitors = Self {
            warnings: files.warnings.clone(),
            ..Self::default()
        };
        let (mut names, mut mistakes) = (Vec::new(), Vec::new());
        for (kind, path) in &files.paths {
            let text = config::read(path).map_err(Refusal::Unreadable)?;
            let stem = format!("npd/{}", path.file_stem().unwrap_or_default().display());
            let mut name = stem.clone();
            for twin in 2.. {
                if !names.contains(&name) {
                    break;
                }
                name = format!("{stem}-{twin}");
            }
            mistakes.extend(monitors.add(*kind, &name, path, &text.text).err());
            names.push(name);
            if let Err(cause) = Totals::of(&monitors.fragment).check() {
                mistakes.push(format!("{}: {cause}", path.display()));
                break;
            }
        }
        if mistakes.is_empty() {
            Ok(monitors)
        } else {
            Err(Refusal::Mistakes(mistakes.join("\n")))
        }
    }

    fn add(&mut self, kind: Kind, name: &str, path: &Path, text: &str) -> Result<(), String> {
        let (root, warnings) = (Json::parse(path, text)?, &mut self.warnings);
        let totals = Totals::of(&self.fragment);
        match kind {
            Kind::Log => (self.fragment).extend(logs::read(&root, name, totals, warnings)?),
            Kind::Plugin => self.fragment.extend(plugins::read(&root, name, warnings)?),
            Kind::Stats => self
                .stats
                .push(stats::Settings::read(&root, path, warnings)?),
        }
        self.hash = fingerprint(&[&self.hash.to_string(), text]);
        Ok(())
    }
}
