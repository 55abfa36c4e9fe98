//! How the agent itself is doing, as `/status` shows it.

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        silence::{Silence, SilenceView},
        text::one_line,
    },
    pods::SourceStats,
    state::State,
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentView {
    pub version: String,
    /// Why the config on disk is not the one in use.
    pub config_error: Option<String>,
    pub detectors: Vec<Detector>,
    pub pod_sources: Vec<PodSource>,
    /// What the kubelet ignores in the manifests.
    #[serde(default)]
    pub manifest_warnings: Vec<String>,
    #[serde(default)]
    pub pools: Vec<String>,
    #[serde(default)]
    pub silences: Vec<SilenceView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Detector {
    pub name: String,
    /// Why it cannot look.
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PodSource {
    pub source: String,
    pub ready: bool,
    /// Whether it has failed since it gave its pods.
    #[serde(default)]
    pub stale: bool,
    pub pods: usize,
    pub error: Option<String>,
}

impl AgentView {
    pub fn of(state: &State) -> Self {
        let detector = |(name, error): (&str, Option<&str>)| Detector {
            name: name.to_owned(),
            error: error.map(one_line),
        };
        let source = |stats: SourceStats| PodSource {
            source: stats.source.to_owned(),
            ready: stats.is_up(),
            stale: stats.ready && !stats.is_up(),
            pods: stats.pods,
            error: stats.error,
        };
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            config_error: state.reloads.error.clone(),
            detectors: state
                .problems
                .detectors()
                .into_iter()
                .map(detector)
                .collect(),
            pod_sources: state.pods.stats().into_iter().map(source).collect(),
            manifest_warnings: state.pods.warnings(),
            pools: state.plan.settings.laid_pools.clone().unwrap_or_default(),
            silences: state
                .problems
                .silences
                .live
                .iter()
                .map(Silence::view)
                .collect(),
        }
    }
}
