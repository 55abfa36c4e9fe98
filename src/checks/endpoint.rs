//! What the kubelet and runtime checks remember of where to ask.

use super::sight::Sight;
use crate::host::kubelet::Kubelet;

#[derive(Debug, Default)]
pub struct Endpoint {
    setup: Option<Kubelet>,
    last_answered: bool,
    pub ever_answered: bool,
}

impl Endpoint {
    /// The kubelet's setup. It is looked up again only while the endpoint does not answer.
    pub async fn setup(&mut self, sight: &mut Sight) -> Result<Kubelet, String> {
        if let Some(setup) = self.setup.as_ref().filter(|_| self.last_answered) {
            return Ok(setup.clone());
        }
        let found = sight.blocking("the kubelet's config", |host| Ok(Kubelet::discover(host)));
        let setup = match (found.await, self.setup.take()) {
            (Ok(new), Some(old)) if self.knows_better(&old, &new) => old,
            (Ok(setup), _) | (Err(_), Some(setup)) => setup,
            (Err(cause), None) => return Err(cause),
        };
        Ok(self.setup.insert(setup).clone())
    }

    /// A kubelet that stops takes its flags with it, and one that has worked stays expected.
    fn knows_better(&self, old: &Kubelet, new: &Kubelet) -> bool {
        (old.running && !new.running) || (self.ever_answered && !new.configured)
    }

    pub fn note(&mut self, answered: bool) {
        self.last_answered = answered;
        self.ever_answered |= answered;
    }
}
