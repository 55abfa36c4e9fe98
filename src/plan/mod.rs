//! Loads the plan from its sources: node-problem-detector's monitors, the built-in detectors and
//! the config file. The agent, its reloads and every command come through [`Loader`].

mod assemble;

use std::path::{Path, PathBuf};

use self::assemble::{Loaded, SourceId, assemble};
use crate::{
    config::{self, ConfigFile, Context, Text},
    model::plan::{Fragment, NodeLabels, Plan, Settings},
};

#[derive(Clone, Debug, Default)]
pub struct Loader {
    pub file: Option<PathBuf>,
    /// Whether the file holds the chart's values, with the config among them.
    pub is_values: bool,
    pub has_gpu: bool,
    pub labels: NodeLabels,
    /// With a hash of their files. With no config file they run alone.
    pub monitors: Option<(Fragment, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Unreadable(String),
    /// A line for each, as `file:line: path: cause`.
    #[error("{0}")]
    Mistakes(String),
}

impl Loader {
    /// Nothing if no file is named.
    pub fn read(&self) -> Option<Result<Text, String>> {
        self.file.as_deref().map(config::read)
    }

    /// For a command, which has no use for a plan with a source missing.
    pub fn load(&self) -> Result<Plan, Refusal> {
        self.load_whole(self.read().as_ref())
    }

    pub fn load_whole(&self, text: Option<&Result<Text, String>>) -> Result<Plan, Refusal> {
        let (plan, refusals) = self.load_what_works(text, None);
        refusals.into_iter().next().map_or(Ok(plan), Err)
    }

    /// A refused file gives way to `last_good`. With none, it is pending.
    pub fn load_what_works(
        &self,
        text: Option<&Result<Text, String>>,
        last_good: Option<&Text>,
    ) -> (Plan, Vec<Refusal>) {
        self.load_sources(text, last_good, false)
    }

    /// For a config that has loaded before under other labels.
    pub fn load_again(&self, text: &str) -> Result<Plan, Refusal> {
        let (plan, refusals) = self.load_sources(Some(&Ok(text.into())), None, true);
        refusals.into_iter().next().map_or(Ok(plan), Err)
    }

    fn load_sources(
        &self,
        text: Option<&Result<Text, String>>,
        last_good: Option<&Text>,
        is_known_good: bool,
    ) -> (Plan, Vec<Refusal>) {
        let monitors = self.monitors.as_ref().map(|(fragment, _)| fragment);
        let mut sources =
            Vec::from_iter(monitors.map(|it| (SourceId::Monitors, Loaded::Ready(it.clone()))));
        if let (None, Some((_, config_hash))) = (text, &self.monitors) {
            return assemble(
                Settings {
                    config_hash: *config_hash,
                    ..Settings::default()
                },
                sources,
            );
        }
        let no_monitors = Fragment::default();
        let context = Context {
            is_values: self.is_values,
            has_gpu: self.has_gpu,
            labels: &self.labels,
            is_known_good,
            monitors: monitors.unwrap_or(&no_monitors),
        };
        let parse = |text| {
            config::parse(
                text,
                self.file.as_deref().unwrap_or(Path::new("")),
                &context,
            )
        };
        let parsed = match text {
            None => Ok(config::defaults(&context)),
            Some(Ok(text)) => parse(text).map_err(Refusal::Mistakes),
            Some(Err(cause)) => Err(Refusal::Unreadable(cause.clone())),
        };
        let (settings, builtin, own) = match parsed
            .map_err(|refusal| (refusal, last_good.and_then(|text| parse(text).ok())))
        {
            Ok(ConfigFile {
                settings,
                builtin,
                own,
            }) => (settings, builtin, Loaded::Ready(own)),
            Err((refusal, Some(last))) => (
                last.settings,
                last.builtin,
                Loaded::Refused {
                    last_good: last.own,
                    refusal,
                },
            ),
            Err((refusal, None)) => {
                let defaults = config::defaults(&context);
                (
                    defaults.settings,
                    defaults.builtin,
                    Loaded::Pending(refusal),
                )
            }
        };
        sources.extend([
            (SourceId::Builtin, Loaded::Ready(builtin)),
            (SourceId::ConfigFile, own),
        ]);
        assemble(settings, sources)
    }
}

/// The plan of a config file `c.yaml` with this text.
#[cfg(any(test, feature = "internals"))]
pub fn of_text(text: impl Into<Text>) -> Result<Plan, String> {
    let loader = Loader {
        file: Some("c.yaml".into()),
        ..Loader::default()
    };
    (loader.load_whole(Some(&Ok(text.into())))).map_err(|refusal| refusal.to_string())
}
