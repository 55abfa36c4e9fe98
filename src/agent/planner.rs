//! Keeps the plan in step with the config file and with the Node's labels.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use crate::{
    config::{self, Text},
    host::{self, wait::StopHandle},
    model::{
        input::{Input, Inputs},
        node::Node,
        plan::{NodeLabels, Plan},
    },
    plan::{Loader, Refusal},
};

/// What a plan can do with the cluster at hand.
#[derive(Clone, Copy)]
pub struct Reach {
    pub reads: bool,
    pub taints: bool,
}

impl Reach {
    pub fn is_shadow(self) -> bool {
        self.reads && !self.taints
    }

    fn fit(self, mut plan: Plan) -> Arc<Plan> {
        plan.settings.pods.api &= self.reads;
        for gate in &mut plan.gates {
            gate.dry_run |= self.is_shadow();
        }
        plan.settings.readiness_rules.take_if(|_| !self.reads);
        if let Some(rules) = &mut plan.settings.readiness_rules {
            rules.dry_run = self.is_shadow();
        }
        Arc::new(plan)
    }
}

#[derive(Clone)]
pub struct Planner {
    loader: Arc<Loader>,
    reach: Reach,
    /// Shared with the thread that watches the file.
    labels: Arc<Mutex<NodeLabels>>,
}

impl Planner {
    pub fn new(loader: Loader, reach: Reach, labels: NodeLabels) -> Self {
        let (loader, labels) = (loader.into(), Arc::new(labels.into()));
        Self {
            loader,
            reach,
            labels,
        }
    }

    fn loader(&self) -> Loader {
        Loader {
            labels: host::lock(&self.labels).clone(),
            ..Loader::clone(&self.loader)
        }
    }

    /// The first plan, and what keeps the config file watched.
    pub fn start(
        &self,
        last_good: Option<&Text>,
        inputs: Inputs,
    ) -> Result<(Arc<Plan>, Vec<Refusal>, Option<StopHandle>)> {
        let (text, planner) = (self.loader.read(), self.clone());
        let (plan, refusals) = self.loader().load_what_works(text.as_ref(), last_good);
        // This runs on the watch's own thread, so compiling many patterns holds nothing up.
        let reload = move |text: &_| {
            let plan = planner.loader().load_whole(Some(text));
            let plan = plan.map(|plan| planner.reach.fit(plan));
            let _ = inputs.blocking_send(Input::Reloaded(plan.map_err(|it| it.to_string())));
        };
        let file = self.loader.file.as_ref();
        let watch = (file.zip(text)).map(|(file, text)| config::watch::start(file, text, reload));
        let watch = watch.transpose().context("cannot watch the config")?;
        Ok((self.reach.fit(plan), refusals, watch))
    }

    /// Returns whether its labels are new.
    pub fn see(&self, node: &Node) -> bool {
        let mut labels = host::lock(&self.labels);
        let is_new =
            !matches!(&*labels, NodeLabels::Known(known) if *known == node.metadata.labels);
        if is_new {
            *labels = NodeLabels::Known(node.metadata.labels.clone());
        }
        is_new
    }

    /// The plan's config with other pools, if the labels now choose others.
    pub fn refit(&self, plan: &Plan) -> Option<Result<Arc<Plan>, String>> {
        let settings = &plan.settings;
        let chosen = host::lock(&self.labels).choose(&settings.pools);
        if settings.pools.is_empty() || chosen == settings.laid_pools {
            return None;
        }
        let plan = self.loader().load_again(&settings.config_text);
        Some(
            plan.map(|it| self.reach.fit(it))
                .map_err(|it| it.to_string()),
        )
    }
}
