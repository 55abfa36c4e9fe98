//! The own Node as last seen, by the watch or in the answer to a write.

use std::sync::Arc;

use crate::model::node::Node;

/// What is heard of the Node.
#[derive(Debug)]
pub enum NodeNews {
    /// From a fresh read, which holds even if its version is older, as after a restore of etcd.
    Read(Option<Node>),
    Changed(Node),
    Deleted(Node),
    Lost,
}

#[derive(Debug, Default)]
pub struct NodeCache {
    pub node: Option<Arc<Node>>,
}

impl NodeCache {
    /// Returns whether the news was taken. The watch and the answer to a write can overtake each other.
    pub fn hear(&mut self, news: NodeNews) -> bool {
        self.node = match news {
            NodeNews::Lost => return false,
            NodeNews::Changed(node) | NodeNews::Deleted(node) if self.is_past(&node) => {
                return false;
            }
            NodeNews::Read(node) => node.map(Arc::new),
            NodeNews::Changed(node) => Some(Arc::new(node)),
            NodeNews::Deleted(_) => None,
        };
        true
    }

    /// What the answer to a write on `before` is worth: all, unless the Node has been seen since.
    pub fn news_of(&self, before: &Arc<Node>, after: Option<Node>) -> Option<NodeNews> {
        match (&self.node, after) {
            (Some(cached), after) if Arc::ptr_eq(cached, before) => Some(NodeNews::Read(after)),
            (Some(_), Some(after)) => Some(NodeNews::Changed(after)),
            // Whatever has deleted or replaced the Node meanwhile also tells of its successor.
            _ => None,
        }
    }

    fn is_past(&self, node: &Node) -> bool {
        let version = |node: &Node| node.metadata.resource_version.parse::<u64>().ok();
        let cached = self.node.as_deref().and_then(version);
        (cached.zip(version(node))).is_some_and(|(had, got)| got <= had)
    }
}
